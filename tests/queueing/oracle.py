"""Kueue's cohort arithmetic, from the specs and from scratch on every call."""

import math


class Tree:
    """`usage` is by (ClusterQueue, flavor, resource). Queues and cohorts must not share names."""

    def __init__(self, queues, cohorts, usage):
        self._specs = queues | cohorts
        self._usage = usage

    def parent(self, name):
        spec = self._specs.get(name, {})
        return spec.get("cohortName") or spec.get("parentName")

    def path(self, name):
        return [name, *self.path(self.parent(name))] if name else []

    def _children(self, name):
        return [other for other in self._specs if self.parent(other) == name]

    def field(self, name, pair, field, default):
        for group in self._specs.get(name, {}).get("resourceGroups", ()):
            for flavor in group["flavors"]:
                for resource in flavor["resources"]:
                    if (flavor["name"], resource["name"]) == pair:
                        return resource.get(field, default)
        return default

    def total(self, name, pair):
        lent = sum(self.total(child, pair) - self.kept(child, pair) for child in self._children(name))
        return self.field(name, pair, "nominalQuota", 0) + lent

    def kept(self, name, pair):
        return max(0, self.total(name, pair) - self.field(name, pair, "lendingLimit", math.inf))

    def used(self, name, pair):
        below = (max(0, self.used(child, pair) - self.kept(child, pair)) for child in self._children(name))
        return self._usage.get((name, *pair), 0) + sum(below)

    def borrows(self, name, pair):
        return self.used(name, pair) > self.total(name, pair)

    def within_limits(self, name, pair):
        limit = self.field(name, pair, "borrowingLimit", math.inf) if self.parent(name) else 0
        return self.used(name, pair) <= self.total(name, pair) + limit

    def share(self, name, pairs):
        """Return whether the share is infinite, and its figure."""
        idle, weight = Tree(self._specs, {}, {}), self._specs[name].get("fairSharing", {}).get("weight", 1)
        largest = 0
        for resource in {resource for _, resource in pairs} if self.parent(name) else ():
            own = [pair for pair in pairs if pair[1] == resource]
            borrowed = sum(max(0, self.used(name, pair) - self.total(name, pair)) for pair in own)
            if lendable := sum(idle.available(self.parent(name), pair) for pair in own):
                largest = max(largest, 1000 * borrowed / lendable)
        return (False, largest / weight) if weight else (largest > 0, largest)

    def sides(self, ours, theirs):
        """Return the two children of the lowest cohort that two queues share."""
        pairs = zip(reversed(self.path(ours)), reversed(self.path(theirs)), strict=False)
        return next(pair for pair in pairs if pair[0] != pair[1])

    def available(self, name, pair):
        total, used, kept = self.total(name, pair), self.used(name, pair), self.kept(name, pair)
        if not self.parent(name):
            return total - used
        cap = total - kept - max(0, used - kept) + self.field(name, pair, "borrowingLimit", math.inf)
        return max(0, kept - used) + max(0, min(cap, self.available(self.parent(name), pair)))

"""The objects of the kinds that have Workloads, and those that they create or are built from."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

from extender.jobs.framework.kind import Kind, Reference, Related
from extender.jobs.framework.metadata import controller_of
from extender.jobs.framework.scope import Scope
from extender.kube.informer import Informer
from extender.kube.informers import Informers
from extender.sync.kinds import informer_of
from extender.values.grouping import Grouping
from extender.values.objects import Json, Key, key_of

_MAX_CHILDREN = 8  # of one kind, that a decision reads. No operator runs more than two at once.


class Owners(Related):
    """Watches these objects, and knows how they relate to each other.

    `on_change` is called for each change of an object, with the object. `on_related` is called with the
    objects whose jobs must be looked at again because of another's change.
    """

    def __init__(
        self,
        informers: Informers,
        scope: Scope,
        on_change: Callable[[Kind, Key, Json | None], None],
        on_related: Callable[[list[Reference]], None],
    ) -> None:
        self._scope = scope
        self._on_change = on_change
        self._on_related = on_related
        self._known_parents: set[Reference] = set()
        # By the child's kind, so that a parent's few RayClusters are found among its many Jobs.
        self._children: dict[str, Grouping[Key, Reference]] = {}
        self._referrers: Grouping[Reference, Reference] = Grouping()
        self.informers: dict[str, Informer] = {}
        for kind in scope.watched_kinds.values():
            if kind.load or kind.is_custom:
                self._children[kind.name] = Grouping()
                self.informers[kind.name] = informer_of(informers, kind)
                self.informers[kind.name].subscribe(partial(self._on_object, kind))

    def find(self, reference: Reference) -> Json | None:
        informer = self.informers.get(reference.kind)
        return informer.get(reference.key) if informer else None

    def children(self, kind: str, parent: Json) -> list[Json]:
        parent_kind = self._scope.kind_of(parent)
        if kind not in self._children or parent_kind is None:
            return []
        keys = self._children[kind].members_of(Reference(parent_kind.name, key_of(parent)))
        found = filter(None, map(self.informers[kind].get, islice(keys, _MAX_CHILDREN)))
        return [each for each in found if (controller_of(each) or {}).get("uid") == parent["metadata"]["uid"]]

    def _on_object(self, kind: Kind, key: Key, obj: Json | None) -> None:
        own = Reference(kind.name, key)
        parent = self._parent_of(obj) if obj else None
        former_parent = self._children[kind.name].move(key, parent)
        self._referrers.move(own, kind.reference(obj) if obj else None)
        self._on_change(kind, key, obj)

        related = list(self._referrers.members_of(own))
        if kind.is_custom:  # A Job only links pods to their ancestor, whose decisions do not read it.
            parents = [each for each in {parent, former_parent} if each is not None]
            related += [each for each in parents if kind in self._scope.watched_kinds[each.kind].uses]
        if obj is None:
            self._known_parents.discard(own)
        elif kind.is_custom and own not in self._known_parents:
            # Its descendants may have been seen first, and could not tell whether they are queued.
            self._known_parents.add(own)
            related += self._descendants(own)
        if related:
            self._on_related(related)

    def _parent_of(self, obj: Json) -> Reference | None:
        if (parent := self._scope.covering_parent(obj)) is None or not parent[0].is_custom:
            return None
        kind, reference = parent
        return Reference(kind.name, Key(key_of(obj).namespace, reference["name"]))

    def _descendants(self, ancestor: Reference) -> Iterator[Reference]:
        seen, unvisited = {ancestor}, [ancestor]
        while unvisited:
            parent = unvisited.pop()
            for kind, children in self._children.items():
                found = {Reference(kind, key) for key in children.members_of(parent)} - seen
                seen |= found
                unvisited += found & self._known_parents
                yield from found

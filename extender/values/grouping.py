"""A many-to-one relation that can be looked up from either side."""

from collections.abc import Collection
from typing import Generic, TypeVar

Member = TypeVar("Member")
Group = TypeVar("Group")


class Grouping(Generic[Member, Group]):
    """Puts each member in at most one group, and remembers the order in which a group's members joined."""

    def __init__(self) -> None:
        self._group_of: dict[Member, Group] = {}
        self._members_of: dict[Group, dict[Member, None]] = {}

    def group_of(self, member: Member) -> Group | None:
        return self._group_of.get(member)

    def members_of(self, group: Group) -> Collection[Member]:
        return self._members_of.get(group, {}).keys()

    def members(self) -> Collection[Member]:
        return self._group_of.keys()

    def groups(self) -> Collection[Group]:
        """Return the groups that have a member."""
        return self._members_of.keys()

    def move(self, member: Member, group: Group | None) -> Group | None:
        """Put the member in this group, or in none. Return the group that it was in before."""
        before = self._group_of.get(member)
        if before == group:
            return before
        if before is not None:
            del self._group_of[member], self._members_of[before][member]
            if not self._members_of[before]:
                del self._members_of[before]
        if group is not None:
            self._group_of[member] = group
            self._members_of.setdefault(group, {})[member] = None
        return before

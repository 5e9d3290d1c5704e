"""The node annotations through which a scheduler and a device plugin take turns."""

from collections.abc import Mapping
from typing import NamedTuple

from extender.devices import keys


class NodeLock(NamedTuple):
    """One kind of lock. To the code that takes it, its value is always `time,namespace,name`."""

    key: str
    expiry_seconds: float  # HAMi's, for a pod that the kubelet never admits
    # Set if the lock holds only a time. We then write the whole value here, where the plugin leaves it be.
    owner_key: str = ""

    @property
    def names_its_pod(self) -> bool:
        """Whether the plugin learns its pod from the lock. If not, it must find exactly one that waits."""
        return not self.owner_key

    def read(self, annotations: Mapping[str, str]) -> str:
        """Return the value on a node: empty if it is unlocked, and only a time if the pod is not known."""
        value = annotations.get(self.key, "")
        with_owner = annotations.get(self.owner_key, "")
        return with_owner if value and with_owner.startswith(f"{value},") else value

    def patch(self, value: str | None) -> dict[str, str | None]:
        """Return the annotations that set the lock to a value or, for None, clear it."""
        if self.names_its_pod:
            return {self.key: value}
        return {self.key: value and value.partition(",")[0], self.owner_key: value}


COMMON_LOCK = NodeLock(keys.NODE_LOCK, expiry_seconds=300)

"""Warning the pods of an object that names a queue, but whose kind we do not queue.

We may not read such an object, since rights to every kind would include Secrets. So a webhook tells us of
it. Only the replica that is called learns of it, and that one writes the events whether or not it leads.
"""

from functools import partial
from itertools import islice
from typing import NamedTuple

from extender.jobs.framework.metadata import controller_of
from extender.jobs.framework.scope import MAX_ANCESTORS, Scope
from extender.kube.events import Recorder
from extender.kube.informers import Informers
from extender.kube.resources import PODS
from extender.queueing import keys
from extender.sync.kinds import informer_of
from extender.values.grouping import Grouping
from extender.values.objects import Json, Key, annotations_of, labels_of

REASON = "UnknownJobKind"

_MAX_OBJECTS = 10_000  # Beyond it, those that were reported longest ago are forgotten.
_MAX_WARNED_AT_ONCE = 100  # of the descendants that an object has when it is reported
# Their pods are many, and lead to no owner that we could follow.
_ENDS_OF_CHAINS = ("DaemonSet", "Node", "ReplicaSet")


class _Child(NamedTuple):
    key: Key
    uid: str
    is_pod: bool


class UnknownKinds:
    """Follows the controllers of unqueued pods upwards, to any object that has been reported."""

    def __init__(self, informers: Informers, scope: Scope, recorder: Recorder) -> None:
        self._recorder = recorder
        self._messages: dict[str, str] = {}  # by the UID of the object
        self._children: dict[tuple[str, Key], _Child] = {}  # by kind and key
        self._controllers: Grouping[_Child, str] = Grouping()  # by UID
        self._by_uid: dict[str, _Child] = {}
        informers.of(PODS).subscribe(self._on_pod)
        for kind in scope.watched_kinds.values():
            if kind.load:
                informer_of(informers, kind).subscribe(partial(self._on_object, kind.name))

    def report(self, uid: str, message: str) -> None:
        """Warn the pods that the object has, and those that it will have."""
        is_new = self._messages.pop(uid, None) is None
        self._messages[uid] = message
        if len(self._messages) > _MAX_OBJECTS:
            del self._messages[next(iter(self._messages))]
        if is_new:
            self._warn_descendants(uid, message)

    def _on_pod(self, key: Key, pod: Json | None) -> None:
        is_queued = pod is not None and (
            keys.WORKLOAD in annotations_of(pod) or keys.MANAGED in labels_of(pod)
        )
        self._on_object(PODS.kind, key, None if is_queued else pod)

    def _on_object(self, kind: str, key: Key, obj: Json | None) -> None:
        owner = controller_of(obj) if obj else None
        if obj is None or owner is None or owner["kind"] in _ENDS_OF_CHAINS:
            if gone := self._children.pop((kind, key), None):
                self._controllers.move(gone, None)
                del self._by_uid[gone.uid]
            return
        child = _Child(key, obj["metadata"]["uid"], kind == PODS.kind)
        self._children[kind, key] = self._by_uid[child.uid] = child
        is_new = self._controllers.move(child, owner["uid"]) is None
        if is_new and self._messages and (message := self._message_from_above(child)):
            self._warn(child, message)
            self._warn_descendants(child.uid, message)

    def _message_from_above(self, child: _Child | None) -> str:
        for _ in range(MAX_ANCESTORS):
            if child is None or (controller := self._controllers.group_of(child)) is None:
                break
            if controller in self._messages:
                return self._messages[controller]
            child = self._by_uid.get(controller)
        return ""

    def _warn_descendants(self, uid: str, message: str) -> None:
        unvisited, left = [uid], _MAX_WARNED_AT_ONCE
        while unvisited and left:
            for child in islice(self._controllers.members_of(unvisited.pop()), left):
                left -= 1
                unvisited.append(child.uid)
                self._warn(child, message)

    def _warn(self, child: _Child, message: str) -> None:
        if child.is_pod:
            self._recorder.record(PODS, child.key, child.uid, REASON, message, warning=True)

"""A custom job in the real job cache, with the API server's part played by plain code."""

from contextlib import nullcontext
from copy import deepcopy
from itertools import count

from extender.config.kinds import KindSection
from extender.controllers.jobs.cache import JobCache
from extender.controllers.jobs.feeder import Feeder
from extender.jobs.framework.flavors import read_flavor
from extender.jobs.framework.metadata import reference_to
from extender.jobs.framework.reconciler import ReconcileContext, next_action
from extender.jobs.framework.scope import JobKey, Scope
from extender.kube.informers import Informers
from extender.queueing.settings import QueueingSettings
from extender.values.objects import key_of
from extender.values.timestamps import format_time
from tests.jobs.objects import FLAVORS, NOW, NoClasses, patched, stored
from tests.kinds.objects import DECLARED

SETTINGS = QueueingSettings(declared_kinds=(KindSection.model_validate(DECLARED).row(),))
SCOPE = Scope(SETTINGS, "ours")
READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}


def kind_of(obj):
    return SCOPE.kind_of(obj)


class Cluster:
    """Has one job, as the webhook leaves it, and other objects. `step` wraps each piece of our own work."""

    def __init__(self, job, *others, step=nullcontext, suspend=True):
        self.cache = JobCache(Informers(None), SCOPE, Feeder(lambda _: None))
        self.objects = {}
        self.events = []
        self._step = step
        self._versions = count(1)
        job, self.kind = deepcopy(job), kind_of(job)
        if suspend:
            self.kind.suspend(job)
        for obj in (job, *others):
            self.put(obj)
        self.key = JobKey(self.kind.name, key_of(self.stored_job), 0 if self.kind.groups else None)

    @property
    def stored_job(self):
        return self.all(self.kind.name)[0]

    @property
    def workload(self):
        (workload,) = self.all("Workload")
        return workload

    def all(self, kind):
        return [deepcopy(obj) for (each, _), obj in self.objects.items() if each == kind]

    def put(self, obj, kind=None):
        kind = kind or (kind_of(obj).name if "." in obj["apiVersion"].partition("/")[0] else obj["kind"])
        obj = stored(deepcopy(obj), resourceVersion=str(next(self._versions)))
        if kind.startswith("Cluster"):
            del obj["metadata"]["namespace"]
        self.objects[kind, key_of(obj).name] = obj
        with self._step():
            self.cache.informer(kind).observe(obj)

    def put_workload(self, workload):
        self.put(workload, "Workload")

    def remove(self, kind, name):
        obj = self.objects.pop((kind, name))
        obj["metadata"]["resourceVersion"] = str(next(self._versions))
        with self._step():
            self.cache.informer(kind)._apply({"type": "DELETED", "object": obj})

    def add_child(self, obj, owner=None):
        owner = owner or self.stored_job
        reference = reference_to(owner["apiVersion"], owner["kind"], owner) | {"controller": True}
        self.put(obj | {"metadata": obj["metadata"] | {"ownerReferences": [reference]}})

    def add_pod(self, name, template, status=READY):
        metadata = template.get("metadata", {}) | {"name": name}
        self.add_child(template | {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "status": status})

    def job(self):
        return self.cache.objects_of(self.key).job

    def settle(self):
        """Carry out actions until there is no more to write. Return the writes."""
        flavors, made = {name: read_flavor(spec) for name, spec in FLAVORS.items()}, []
        for _ in range(20):
            with self._step():
                job, pods, workloads = self.cache.objects_of(self.key)
                queued = job is not None and self.cache.is_queued(job)
                remain = self.cache.have_pods_remaining(self.key, pods, NOW)
                context = ReconcileContext(SETTINGS, NoClasses(), flavors, NOW, queued, 7, 0, remain)
                action = next_action(job, workloads, context)
            if action and action.event:
                self.events.append(action.event.reason)
            if action is None or not action.writes:
                return made
            writes = iter(action.writes)
            while write := self._next(writes):
                made.append(write)
                self._carry_out(write)
        raise AssertionError(f"the writes do not end: {made[-2:]}")

    def _next(self, writes):
        with self._step():
            return next(writes, None)

    def _carry_out(self, write):
        before = self.objects.get((write.kind, write.key.name))
        if write.verb in ("create", "replace"):
            self.put(write.body, write.kind)
        elif write.verb == "patch":
            self.put(patched(before, write), write.kind)
        elif write.kind == "Pod":
            self.put(stored(before, deletionTimestamp=format_time(NOW + 30)), write.kind)
        else:
            self.remove(write.kind, write.key.name)

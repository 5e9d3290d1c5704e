"""Turning the objects of a manifest into the Workloads that they would get, by dry runs alone."""

import time
from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy

from extender.answers.errors import QuestionError
from extender.answers.explanation import Cause, Explanation, Fact
from extender.answers.fits.proposed import as_answer
from extender.answers.wording import sentence
from extender.api.questions import ManifestQuestion, QuestionSpec
from extender.inspection.sources import Source
from extender.jobs.framework import workload_writes
from extender.jobs.framework.group_keys import group_of
from extender.jobs.framework.job import Job, named_priority_class
from extender.jobs.framework.kind import JobParts, Kind, NothingRelated, Reference
from extender.jobs.framework.metadata import mark
from extender.jobs.framework.pod_index import PodIndex
from extender.jobs.framework.pods import read_pod
from extender.jobs.framework.registry import KUBERNETES_KINDS
from extender.jobs.framework.scope import Scope
from extender.jobs.kinds import deployment
from extender.jobs.kinds import pod as plain_pod
from extender.jobs.kinds.pod_group import PodGroup
from extender.kube.client import Client
from extender.kube.errors import ApiError, ConflictError, UncertainError
from extender.kube.resources import PODS
from extender.queueing import keys
from extender.queueing.model.real_pods import pod_for_dry_run
from extender.sync.kinds import resource_of
from extender.values.objects import Json, Key
from extender.values.timestamps import format_time

_KEPT_METADATA = ("name", "generateName", "namespace", "labels", "annotations")
_NOTES = {
    deployment.KIND.kind: "its replicas are admitted one by one",
    "LeaderWorkerSet": "this is for one of its groups, which are admitted one by one",
}


class _RefusedError(Exception):
    """The object could not be created, or would get no Workload."""


class _OneRelated(NothingRelated):
    def __init__(self, obj: Json | None) -> None:
        self._obj = obj

    def find(self, reference: Reference) -> Json | None:
        return self._obj


class Proposals:
    """Judges each job of a manifest by itself."""

    def __init__(self, client: Client, scope: Scope, source: Source) -> None:
        self._client = client
        self._scope = scope
        self._source = source

    async def judge(self, objects: Sequence[Json], namespace: str, queue: str) -> Json:
        """Judge the objects that make pods. `namespace` is for those without one, and `queue` for all."""
        jobs: dict[object, tuple[Kind, list[Json]]] = {}
        passed_over = []
        for position, written in enumerate(objects):
            if (kind := self._kind_of(written)) is None:
                passed_over.append(f"{written.get('apiVersion')} {written.get('kind')}")
            else:
                obj = _as_new(written, namespace, queue)
                group = group_of(obj) if kind is plain_pod.KIND else ""
                identity = Key(obj["metadata"]["namespace"], group) if group else position
                jobs.setdefault(identity, (kind, []))[1].append(obj)
        if not jobs:
            raise QuestionError("the manifest has no pod, and no job of a kind that vgpu-extender queues")
        answers = [await self._judge_job(kind, members) for kind, members in jobs.values()]
        return {"jobs": answers, "passedOver": sorted(set(passed_over))}

    def _kind_of(self, obj: Json) -> Kind | None:
        custom = [kind for kind in self._scope.kinds.values() if kind.is_custom]
        identity = obj.get("apiVersion"), obj.get("kind")
        return next((k for k in (*KUBERNETES_KINDS, *custom) if (k.api_version, k.kind) == identity), None)

    async def _judge_job(self, kind: Kind, members: list[Json]) -> Json:
        metadata = members[0]["metadata"]
        name = group_of(members[0]) or metadata.get("name") or metadata.get("generateName", "")
        subject = {"kind": kind.kind, "namespace": metadata["namespace"], "name": name}
        notes = [_NOTES[kind.kind]] if kind.kind in _NOTES else []
        try:
            created = [await self._as_created(kind, each, notes) for each in members]
            question = await self._question(kind, created)
        except _RefusedError as error:
            return subject | as_answer(Explanation(Cause.BLOCKED, sentence(str(error))))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise QuestionError(f"{kind.kind} {name} is malformed: {error!r}") from error
        answer = await self._source.ask(metadata["namespace"], QuestionSpec(fitsManifest=question))
        answer["facts"] += [Fact("Note", note)._asdict() for note in dict.fromkeys(notes)]
        return subject | answer

    async def _as_created(self, kind: Kind, obj: Json, notes: list[str]) -> Json:
        """Return the object as the API server and its webhooks would store it."""
        resource, created = resource_of(kind), None
        try:
            created = await self._client.create(resource, obj, dryRun="All")
        except ConflictError:
            notes.append("an object of this name exists; this is for one more beside it")
            renamed = obj["metadata"] | {"name": None, "generateName": f"{obj['metadata']['name']:.30}-"}
            return await self._as_created(kind, obj | {"metadata": renamed}, notes)
        except ApiError as error:
            if not isinstance(error, UncertainError) and "cannot create resource" not in str(error):
                raise _RefusedError(f"would be refused: {error}") from error
            notes.append(f"it is judged as written, since its dry run failed: {error}")
        return _as_stored(kind, created or deepcopy(obj))

    async def _question(self, kind: Kind, objects: list[Json]) -> ManifestQuestion:
        job = await self._load(kind, objects)
        if not (pod_sets := job.pod_sets()):
            raise _RefusedError(
                f"would get no Workload: {job.user_error(None) or job.why_incomplete() or 'it has no pods'}"
            )
        workload = workload_writes.create(job, pod_sets, None, 0, 0, ()).body
        if kind is deployment.KIND:
            workload["spec"]["podSets"][0] |= {"count": objects[0]["spec"].get("replicas", 1), "minCount": 1}
        templates = [each.template for each in pod_sets]
        namespace = job.metadata.key.namespace
        real_pods = (
            templates
            if kind is plain_pod.KIND
            else [await self._real_pod(each, namespace) for each in templates]
        )
        priority_class = named_priority_class(job, pod_sets)
        return ManifestQuestion.model_validate(
            {
                "workload": workload,
                "realPods": real_pods,
                "priorityClass": priority_class and priority_class._asdict(),
            }
        )

    async def _load(self, kind: Kind, objects: list[Json]) -> Job:
        obj = objects[0]
        if kind.load is not None:
            reference, related = kind.reference(obj), None
            if reference is not None:
                resource = resource_of(self._scope.watched_kinds[reference.kind])
                related = await self._client.find(resource, reference.key)
            return kind.load(JobParts(obj, PodIndex(), _OneRelated(related), 0 if kind.groups else None))
        if kind is deployment.KIND:
            template = obj["spec"]["template"]
            objects = [
                _as_stored(plain_pod.KIND, template | {"metadata": obj["metadata"] | template["metadata"]})
            ]
        pods = PodIndex(read_pod(each, vendor_annotations=self._scope.vendor_annotations) for each in objects)
        return PodGroup(pods) if group_of(objects[0]) else plain_pod.SinglePod(pods)

    async def _real_pod(self, template: Json, namespace: str) -> Json:
        """Return what LimitRanges and webhooks make of a template, or nothing if the dry run fails."""
        pod = pod_for_dry_run(template)
        pod["metadata"] |= {"namespace": namespace, "generateName": "fits-"}
        with suppress(ApiError):
            created = await self._client.create(PODS, pod, dryRun="All")
            return {"metadata": _only_kept(created["metadata"]), "spec": created["spec"]}
        return {}


def _only_kept(metadata: Json) -> Json:
    return {name: value for name, value in metadata.items() if name in _KEPT_METADATA and value}


def _as_new(written: Json, namespace: str, queue: str) -> Json:
    """Copy an object without what only a stored one has, since it may come from `kubectl get`."""
    metadata = written.get("metadata") or {}
    parts = (
        [metadata, *(metadata.get(part) or {} for part in ("labels", "annotations"))]
        if isinstance(metadata, dict)
        else [None]
    )
    if not all(isinstance(part, dict) for part in parts):
        raise QuestionError(f"a {written['kind']} has metadata, labels or annotations that are no mapping")
    obj = {name: deepcopy(value) for name, value in written.items() if name != "status"}
    obj["metadata"] = {"namespace": namespace} | _only_kept(deepcopy(metadata))
    if queue:
        mark(obj, "labels", keys.QUEUE_NAME, queue)
    return obj


def _as_stored(kind: Kind, obj: Json) -> Json:
    """Fill in what a dry run leaves out, and hold the object back as our webhook does."""
    identity = {
        "name": "unnamed",
        "uid": "uid",
        "resourceVersion": "0",
        "creationTimestamp": format_time(time.time()),
    }
    obj["metadata"] = identity | {name: value for name, value in obj["metadata"].items() if value}
    kind.suspend(obj)
    return obj

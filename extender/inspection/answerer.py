"""Answering a question from an engine: the leader's for a tenant, or a command's own for an operator."""

from dataclasses import replace

from extender.answers.errors import QuestionError
from extender.answers.explain.unplaced_pods import judge_unplaced
from extender.answers.explain.waiting_workloads import judge_waiting
from extender.answers.explanation import Cause, Explanation, Fact
from extender.answers.filters import Filters
from extender.answers.fits.largest import largest_in_queues
from extender.answers.fits.proposed import judge_proposed, proposed_workload
from extender.answers.status.whole import status_of
from extender.answers.view import View
from extender.answers.wording import sentence
from extender.api.questions import ExplainQuestion, ManifestQuestion, PriorityClassName, QuestionSpec
from extender.devices.requests import uncounted_request, unsupported_request
from extender.devices.slices import RequestError
from extender.jobs.framework.priority import WORKLOAD_CLASS
from extender.kube.client import Client
from extender.kube.pacing import run_paced
from extender.kube.resources import PODS, PRIORITY_CLASSES, WORKLOAD_PRIORITY_CLASSES
from extender.placement.ledger.entries import Preemptor
from extender.queueing.model.templates import TemplateReader
from extender.sync.cluster import Cluster
from extender.sync.pods import read_pending_pod
from extender.sync.queues import QueueSync
from extender.values.objects import Json, Key
from extender.values.selectors import NodeRulesError, parse_node_rules


class Answerer:
    """Reads from the API server the little that a question needs beside the engine, and changes nothing."""

    def __init__(self, client: Client, cluster: Cluster, sync: QueueSync | None) -> None:
        self._client = client
        self._cluster = cluster
        self._sync = sync

    async def answer(self, namespace: str, question: QuestionSpec, *, for_tenant: bool) -> Json:
        """Answer, or raise `QuestionError`. A tenant's answer names nothing of other namespaces."""
        view = self._view(namespace if for_tenant else None)
        if (asked := question.status) is not None:
            filters = Filters(asked.node, asked.queue, asked.model, namespace)
            written_reason = self._sync.reason_written_on if self._sync else lambda _: ""
            return await run_paced(status_of(view, written_reason, filters))
        if question.explain is not None:
            return (await self._explain(view, namespace, question.explain)).as_json()
        if question.fits_queue is not None:
            queues = await run_paced(largest_in_queues(view, namespace, question.fits_queue.local_queue))
            return {"namespace": namespace, "localQueues": queues}
        if question.fits_manifest is not None:
            return await self._fits(view, namespace, question.fits_manifest)
        raise QuestionError("the Question asks nothing that this release knows")

    def _view(self, tenant: str | None) -> View:
        cluster = self._cluster
        templates = (
            self._sync.templates if self._sync else TemplateReader(cluster.devices, cluster.mode.as_written)
        )
        pods = {pod.uid: pod for pod in cluster.pods.values()}
        return View(cluster.engine, cluster.engine.new_judge(), templates, pods, tenant)

    async def _explain(self, view: View, namespace: str, question: ExplainQuestion) -> Explanation:
        old_replicas: list[Preemptor] = [
            pod.pod_set.workload if pod.pod_set else pod.uid
            for pod in map(view.pods.get, question.old_replicas)
            if pod is not None and pod.key.namespace == namespace
        ]
        if question.pod:
            if (obj := await self._client.find(PODS, Key(namespace, question.pod))) is None:
                raise QuestionError(f"pod {question.pod} is gone")
            if question.one_more:
                obj["metadata"]["uid"] = ""
            return await self._explain_pod(view, obj, old_replicas)
        entry = view.queues.entries.get(Key(namespace, question.workload))
        if entry is None or not entry.workload.waiting:
            raise QuestionError(f"Workload {question.workload} has only just begun or ceased to wait")
        judgement = await run_paced(judge_waiting(view, entry.workload, old_replicas))
        if entry.assumption or entry.workload.admission:  # Its own holds would have seemed to be in its way.
            return Explanation(Cause.STARTING, "Is being admitted just now.")
        return judgement.explanation

    async def _explain_pod(self, view: View, obj: Json, old_replicas: list[Preemptor]) -> Explanation:
        cluster, written = self._cluster, self._cluster.mode.as_written(obj)
        spec = written["spec"]
        try:
            pod, rules = read_pending_pod(written, cluster.devices), parse_node_rules(spec)
        except (RequestError, NodeRulesError) as error:
            return Explanation(Cause.BLOCKED, sentence(f"its request is invalid: {error}"))
        if (scheduler := spec.get("schedulerName")) not in cluster.profiles and spec is obj["spec"]:
            return Explanation(
                Cause.UNKNOWN, f"Waits for the scheduler {scheduler}, not for {cluster.profiles[0]}."
            )
        if reason := unsupported_request(spec, cluster.devices) or uncounted_request(spec, pod.request):
            return Explanation(Cause.BLOCKED, sentence(f"cannot be served: {reason}"))
        explanation = await run_paced(judge_unplaced(view, pod, rules, old_replicas))
        if not view.engine.placer.checker.volumes.are_known:
            explanation.facts.append(Fact("Note", "volumes were not checked"))
        return explanation

    async def _fits(self, view: View, namespace: str, question: ManifestQuestion) -> Json:
        real_pods = [each.model_dump() for each in question.real_pods]
        try:
            workload = proposed_workload(view, namespace, question.workload.model_dump(), real_pods)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise QuestionError(f"the Question's workload is malformed: {error!r:.200}") from error
        if workload.queue.name and self._sync is None:
            raise QuestionError("it names a queue, but vgpu-extender runs with queueing off")
        priority = await self._priority(question.priority_class)
        return await run_paced(judge_proposed(view, replace(workload, priority=priority)))

    async def _priority(self, source: PriorityClassName | None) -> int:
        if source is None:
            return 0
        resource = WORKLOAD_PRIORITY_CLASSES if source.kind == WORKLOAD_CLASS else PRIORITY_CLASSES
        if not source.name or (found := await self._client.find(resource, Key("", source.name))) is None:
            raise QuestionError(f"there is no {resource.kind} {source.name}")
        return int(found.get("value", 0))

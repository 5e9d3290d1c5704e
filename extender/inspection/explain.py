"""Where a pod or a job stands. Its own namespace tells most, and a source is asked only why it waits."""

from extender.answers.errors import QuestionError
from extender.answers.explanation import Cause, Explanation, Fact
from extender.answers.wording import continuing, counted, describe_instance, nodes_named, sentence, some
from extender.api.questions import MAX_OLD_REPLICAS, ExplainQuestion, QuestionSpec
from extender.config.settings import Settings
from extender.inspection import recorded
from extender.inspection.sources import NoAnswerError, Source, open_source
from extender.inspection.subjects import Subject, Target, find_subject, is_waiting, readable
from extender.jobs.framework.metadata import is_deleting, queue_of
from extender.jobs.framework.scope import Scope
from extender.kube.client import Client
from extender.kube.resources import DEPLOYMENTS, PODS, WORKLOADS
from extender.modes import mode_for
from extender.queueing import keys
from extender.queueing.model.status import ConditionType, WorkloadStatus
from extender.queueing.model.status_json import read_status
from extender.sync.pods import read_pod
from extender.values.conditions import find_condition, is_true
from extender.values.objects import Json, key_of
from extender.values.paths import value_at

__all__ = ["Target", "explain"]

_PODS_SHOWN = 5
_ENDS = ("Complete", "Failed", "Finished")


async def explain(
    client: Client, settings: Settings, target: Target, source: Source | None = None
) -> Explanation:
    """Explain the target. Without a `source`, one is opened if the answer needs it."""
    subject = await find_subject(client, target, Scope(settings.queueing, ""))
    explanation = await _Explainer(client, settings, subject, source).run()
    explanation.subject = {"kind": subject.obj["kind"], **key_of(subject.obj)._asdict()}
    return explanation


class _Explainer:
    def __init__(self, client: Client, settings: Settings, subject: Subject, source: Source | None) -> None:
        self._client = client
        self._settings = settings
        self._subject = subject
        self._source = source
        self._namespace = key_of(subject.obj).namespace
        self._status = read_status(subject.workload) if subject.workload else WorkloadStatus()
        self._bound = [pod for pod in subject.pods if pod["spec"].get("nodeName")]
        self._unbound = [pod for pod in subject.pods if not pod["spec"].get("nodeName")]

    async def run(self) -> Explanation:
        explanation = self._ended() or await self._in_its_queue() or await self._past_any_queue()
        preemption = await self._preemption()
        if preemption is not None and explanation.cause is not Cause.ENDED:
            explanation.summary = (
                f"Was preempted by {preemption.by_whom()}; {continuing(explanation.summary)}"
            )
        history = recorded.history(self._status, preemption)
        explanation.facts = [*self._standing(), *history, *explanation.facts, *self._whereabouts()]
        return explanation

    def _ended(self) -> Explanation | None:
        obj, kind = self._subject.obj, self._subject.kind
        status = obj.get("status") or {}
        if kind is not None and kind.has_ended(obj):
            return Explanation(Cause.ENDED, "Has ended.")
        if how := next((word for word in _ENDS if is_true(obj, word)), None):
            return Explanation(Cause.ENDED, f"Has ended ({how}).")
        if status.get("phase") in ("Succeeded", "Failed"):
            return Explanation(
                Cause.ENDED, sentence(f"has ended ({status['phase']}) {status.get('message', '')}".strip())
            )
        return None

    async def _in_its_queue(self) -> Explanation | None:
        """Explain work whose Workload is not admitted. None: it is, or there is none."""
        workload, status = self._subject.workload, self._status
        if workload is None or status.is_true(ConditionType.FINISHED):
            return None
        if not is_waiting(workload):
            if status.is_true(ConditionType.EVICTED):
                return Explanation(Cause.BLOCKED, "Is being stopped, and then waits in its queue again.")
            return None if status.is_true(ConditionType.ADMITTED) else recorded.why_not_admitted(status)
        if not_queued := recorded.why_not_queued(status, is_active=workload["spec"].get("active", True)):
            return not_queued
        written = status.message(ConditionType.QUOTA_RESERVED) or "it has not been tried yet"
        explanation = await self._ask(ExplainQuestion(workload=key_of(workload).name), written)
        if status.reason(ConditionType.QUOTA_RESERVED) in ("SetAside", "SearchLimit"):
            explanation.facts.append(Fact("Set aside", written))
        elif explanation.cause is Cause.STARTING:
            explanation.help.append("If it goes on waiting, an operator should run `vgpu-extender doctor`.")
        return explanation

    async def _past_any_queue(self) -> Explanation:
        if self._unbound:
            return await self._unplaced(self._unbound[0])
        if not self._bound:
            return self._without_pods()
        if (missing := self._count_missing_pods()) > 0:
            question = ExplainQuestion(pod=key_of(self._bound[0]).name, oneMore=True)
            explanation = await self._ask(question, "its controller has yet to create a pod")
            lacks = f"Lacks {counted(missing, 'pod')}"
            explanation.summary = f"{lacks}; {continuing(explanation.summary)}"
            return explanation
        where = nodes_named(pod["spec"]["nodeName"] for pod in self._bound)
        if self._status.is_true(ConditionType.SCALE_UP_PENDING):
            return Explanation(Cause.RUNNING, f"Runs on {where}, and waits to grow.")
        if all(pod["status"]["phase"] == "Pending" for pod in self._bound):
            return Explanation(Cause.STARTING, f"Has its place on {where}, where the kubelet is starting it.")
        return Explanation(Cause.RUNNING, f"Runs on {where}.")

    def _count_missing_pods(self) -> int:
        """Count the admitted pods that do not exist, if a bound one can stand for them."""
        admission = self._status.admission
        if admission is None or len(admission.assignments) > 1 or admission.has_topology:
            return 0
        needed = admission.assignments[0].pods - sum(self._status.reclaimable_pods.values())
        staying = sum(not is_deleting(pod) for pod in self._bound)
        return 0 if self._subject.obj["kind"] == PODS.kind else needed - staying

    async def _unplaced(self, pod: Json) -> Explanation:
        name, warning = key_of(pod).name, self._subject.warning
        own_gates = (*mode_for(self._settings).gates, keys.TOPOLOGY_GATE)
        all_gates = [gate["name"] for gate in pod["spec"].get("schedulingGates") or ()]
        gates = [gate for gate in all_gates if gate not in own_gates]
        if gates and self._status.is_true(ConditionType.SCALE_UP_PENDING):
            cause = self._status.message(ConditionType.SCALE_UP_PENDING)
            return Explanation(Cause.UNKNOWN, sentence(f"waits to grow: {cause}"))
        if gates:
            facts = [Fact("Warning", warning)] if warning else []
            return Explanation(
                Cause.BLOCKED, f"Is held back by the scheduling gate {some(gates)}.", facts=facts
            )
        written = (find_condition(pod, "PodScheduled") or {}).get("message")
        written = (warning or written) if all_gates else written
        written = written or f"none: is the scheduler {pod['spec']['schedulerName']} running?"
        explanation = await self._ask(ExplainQuestion(pod=name), written)
        explanation.facts.append(Fact("Last attempt", written))
        return explanation

    def _without_pods(self) -> Explanation:
        obj, kind, warning = self._subject.obj, self._subject.kind, self._subject.warning
        warning = (find_condition(obj, "ReplicaFailure") or {}).get("message") or warning
        facts = [Fact("Warning", warning)] if warning else []
        if self._status.is_true(ConditionType.FINISHED):
            return Explanation(Cause.ENDED, "Its Workload has finished.", facts=facts)
        if obj.get("spec", {}).get("replicas") == 0:
            return Explanation(Cause.BLOCKED, "Is scaled to zero.")
        if self._subject.workload is not None:
            return Explanation(Cause.STARTING, "Is admitted, but has no pod that you can read.", facts=facts)
        if queue_of(obj) and kind is not None and kind.runs_unmarked(obj):
            return Explanation(Cause.RUNNING, "Was started without a Workload, and runs outside its queue.")
        if (queue := queue_of(obj)) and obj["kind"] != DEPLOYMENTS.kind:
            summary = f"Names LocalQueue {queue}, but has no Workload that you can read"
            return Explanation(Cause.UNKNOWN, sentence(f"{summary}: {warning}" if warning else summary))
        if value_at(obj, (kind and kind.suspend_path) or ("spec", "suspend")):
            return Explanation(
                Cause.BLOCKED, "Is suspended, and in no queue.", [f"Add the label {keys.QUEUE_NAME}."]
            )
        return Explanation(
            Cause.UNKNOWN, sentence(f"has no pod: {warning}" if warning else "has no pod that you can read")
        )

    async def _ask(self, question: ExplainQuestion, written: str) -> Explanation:
        """Have the source judge it. If that cannot, give what the leader last wrote on the object."""
        question.old_replicas = self._subject.old_replicas[:MAX_OLD_REPLICAS]
        try:
            source = await self._open_source()
            return Explanation.from_json(await source.ask(self._namespace, QuestionSpec(explain=question)))
        except (NoAnswerError, QuestionError) as error:
            note = Fact("Note", f"this is what namespace {self._namespace} records, since {error}")
            return Explanation(Cause.UNKNOWN, sentence(f"waits: {written}"), facts=[note])

    async def _open_source(self) -> Source:
        self._source = self._source or await open_source(self._client, self._settings, self._namespace)
        return self._source

    async def _preemption(self) -> recorded.Preemption | None:
        """Read the Workload's preemption, and look for the preemptor wherever the reader may."""
        if (preemption := recorded.read_preemption(self._status)) is None:
            return None
        for each in await readable(self._client, WORKLOADS, self._namespace):
            if each["metadata"]["uid"] == preemption.preemptor_uid:
                return preemption._replace(preemptor=key_of(each))
        source = await self._open_source()
        return preemption._replace(preemptor=source.workload_with_uid(preemption.preemptor_uid))

    def _standing(self) -> list[Fact]:
        workload, status = self._subject.workload, self._status
        if workload is None:
            return []
        facts = [Fact("Workload", key_of(workload).name)]
        if status.admission is not None:
            how = "admitted by" if status.is_true(ConditionType.ADMITTED) else "has quota in"
            facts.append(Fact("State", f"{how} ClusterQueue {status.admission.cluster_queue}"))
        elif is_waiting(workload):
            facts.append(Fact("State", f"waiting in LocalQueue {workload['spec'].get('queueName', '')}"))
        return facts

    def _whereabouts(self) -> list[Fact]:
        facts = [Fact("Placed", self._describe_place(pod)) for pod in self._bound[:_PODS_SHOWN]]
        if len(self._bound) > _PODS_SHOWN:
            facts.append(Fact("Placed", f"and {counted(len(self._bound) - _PODS_SHOWN, 'more pod')}"))
        if self._unbound:
            names = some(key_of(each).name for each in self._unbound)
            facts.append(Fact("Unplaced", f"{counted(len(self._unbound), 'pod')}: {names}"))
        return facts

    def _describe_place(self, obj: Json) -> str:
        pod = read_pod(key_of(obj), obj, self._settings.devices, self._settings.profiles)
        by_size: dict[tuple[str, str], list[str]] = {}
        for use in pod.booking.usage if pod.booking else ():
            instances = f" as {some(map(describe_instance, use.instances))}" if use.instances else ""
            by_size.setdefault((f"{use.memory_mib} MiB and {use.cores} cores", instances), []).append(
                use.uuid
            )
        cards = ""
        for (size, instances), uuids in by_size.items():
            which = uuids[0] if len(uuids) == 1 else f"each of {len(uuids)} cards"
            cards += f"; {size} of {which}{instances}"
        return f"{pod.key.name} on node {pod.node} ({obj['status']['phase']}{cards})"

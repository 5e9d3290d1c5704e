"""An engine as one reader may see it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from extender.answers.wording import counted, some
from extender.engine import Engine
from extender.placement.ledger.entries import Preemptor
from extender.queueing.admission.judge import Judge
from extender.queueing.manager import QueueManager
from extender.queueing.model.templates import TemplateReader
from extender.queueing.model.workloads import object_key
from extender.sync.pods import Pod
from extender.values.objects import Key


@dataclass(frozen=True)
class View:
    """All that an answer is made from. Names of pods and Workloads reach an answer only through it."""

    engine: Engine
    judge: Judge  # of its own, since the admission cycle's may be paused in the middle of an attempt
    templates: TemplateReader
    pods: Mapping[str, Pod]  # by UID
    tenant: str | None = None  # the one namespace whose names the reader may learn. None: all.

    @property
    def queues(self) -> QueueManager:
        return self.engine.queues

    def may_see(self, namespace: str) -> bool:
        return self.tenant in (None, namespace)

    def key_of(self, work: Preemptor) -> Key | None:
        """Return the key of a Workload or a pod. A booking of anything else has none."""
        if isinstance(work, Key):
            return object_key(work)
        return self.pods[work].key if work in self.pods else None

    def name(self, works: Iterable[Preemptor]) -> str:
        """List Workloads and pods in running text. Those that the reader may not see are only counted."""
        names: dict[str, None] = {}
        hidden = set()
        for work in works:
            key = self.key_of(work)
            if key is not None and self.may_see(key.namespace):
                names[f"{'Workload' if isinstance(work, Key) else 'pod'} {key}"] = None
            else:
                hidden.add(key or work)
        if not hidden:
            return some(names)
        if self.tenant is None:
            others = counted(len(hidden), "other booking")
        else:
            others = (
                "a job of another namespace"
                if len(hidden) == 1
                else f"{len(hidden)} jobs of other namespaces"
            )
        return f"{some(names)} and {others}" if names else others

"""Making it visible that our own code failed on an object."""

import logging

from prometheus_client import CollectorRegistry, Counter

from extender.kube.events import Recorder
from extender.kube.resources import Resource
from extender.values.bus import Bus, SetAside

log = logging.getLogger(__name__)


def report_set_aside(bus: Bus, recorder: Recorder, registry: CollectorRegistry) -> None:
    """Give each object that is set aside a line in the log, a Warning event and a count."""
    counter = Counter(
        "vgpu_extender_set_aside",
        "Times that an object was set aside, because judging it raised an exception.",
        ["kind"],
        registry=registry,
    )
    for kind in ("Workload", "Pod"):
        counter.labels(kind)  # A series that starts at 0 lets an alert see its first increase.

    def report(notice: SetAside) -> None:
        log.error("%s %s is set aside", notice.kind, notice.key, exc_info=notice.error)
        counter.labels(notice.kind).inc()
        message = f"vgpu-extender failed on it ({type(notice.error).__name__}); its log has the details"
        resource = Resource(notice.api_version, notice.kind, "")
        recorder.record(resource, notice.key, notice.uid, "SetAside", message, warning=True)

    bus.subscribe(SetAside, report)

"""What earlier releases stored is taken over as it is. Each folder has what that release wrote.

`objects.jsonl` is a cluster of two nodes with running Jobs, a pod group, a StatefulSet and an unqueued pod.
The Job `held` is admitted but has no pod bound yet, and the Job `preempted` waits again.
"""

from pathlib import Path

import orjson
import pytest
import yaml

from extender.config.settings import ConfigPaths, load_settings
from extender.controllers.jobs.cache import JobCache
from extender.controllers.jobs.feeder import Feeder
from extender.devices.settings import DeviceSettings
from extender.jobs.framework.flavors import read_flavor
from extender.jobs.framework.reconciler import ReconcileContext, next_action
from extender.jobs.framework.scope import Scope
from extender.kube.informers import Informers
from extender.modes import engine_for, watch_cluster
from extender.placement.ledger.entries import BookingState
from extender.queueing.lifecycle import next_status
from extender.queueing.model.phases import Phase
from extender.queueing.model.status_json import read_status
from extender.replay.recording import TraceWriter
from extender.replay.sources import load
from extender.sync.queues import QueueSync
from extender.values.objects import annotations_of, key_of
from extender.values.steps import run_to_end
from extender.values.timestamps import parse_time
from tests.jobs.objects import NoClasses
from tests.replay.commands import results

RELEASES = [path.parent for path in sorted(Path(__file__).parent.glob("*/objects.jsonl"))]


class Upgraded:
    """The engine and the job cache, with a release's objects put straight into their informers."""

    def __init__(self, folder):
        self.objects = [orjson.loads(line) for line in (folder / "objects.jsonl").read_bytes().splitlines()]
        self.now = max(parse_time(obj["metadata"]["creationTimestamp"]) for obj in self.objects) + 60
        self.settings, informers = load_settings(ConfigPaths()), Informers(None)
        self.engine = engine_for(self.settings)
        sync = QueueSync(
            informers, watch_cluster(informers, self.engine, self.settings), self.settings.queueing
        )
        self.scope = Scope(self.settings.queueing, "kube-system")
        self.jobs = JobCache(informers, self.scope, Feeder(lambda _: None))
        for obj in self.objects:
            for informer in informers:
                if informer.resource.kind == obj["kind"]:
                    informer.observe(orjson.loads(orjson.dumps(obj)))
        run_to_end(self.engine.take_over(sync.held_cards_of))
        while run_to_end(self.engine.cycle.run_round()):
            pass

    def of_kind(self, kind):
        return [obj for obj in self.objects if obj["kind"] == kind]

    def slices(self, state):
        """List the ledger's slices in one state, in HAMi's format."""
        uses = [
            use for e in self.engine.ledger.entries.values() if e.state is state for use in e.booking.usage
        ]
        return sorted(f"{use.uuid},NVIDIA,{use.memory_mib},{use.cores}:;" for use in uses)


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def folder(request):
    return request.param


def test_pods_keep_their_cards_and_admitted_work_its_holds(folder):
    cluster = Upgraded(folder)
    given = [annotations_of(pod).get("hami.io/vgpu-devices-allocated") for pod in cluster.of_kind("Pod")]
    assert cluster.slices(BookingState.BOUND) == sorted(filter(None, given))
    (held,) = (each for each in cluster.of_kind("Workload") if key_of(each).name.startswith("job-held"))
    recorded = [each["devices"]["NVIDIA"] for each in held["status"]["heldCards"]]
    assert cluster.slices(BookingState.HELD) == sorted(recorded)


def test_no_admitted_workload_and_no_job_needs_a_write(folder):
    cluster = Upgraded(folder)
    queueing, queues = cluster.settings.queueing, cluster.engine.queues
    context = ReconcileContext(
        queueing, NoClasses(), {"any": read_flavor({})}, cluster.now, queued=True, arrival=0
    )
    phases = []
    for workload in cluster.of_kind("Workload"):
        key, stored = key_of(workload), read_status(workload)
        phases.append(queues.entries[key].phase)
        if stored.admission:
            assert (
                next_status(queues, key, stored, queueing.wait_for_pods_ready, cluster.now).status == stored
            )
        objects = cluster.jobs.objects_of(cluster.scope.job_of_workload(workload))
        assert objects.job is not None
        action = next_action(objects.job, objects.workloads, context)
        assert action is None or not list(action.writes), key
    assert (phases.count(Phase.ADMITTED), phases.count(Phase.PENDING)) == (5, 1)


def test_a_recorded_trace_opens_whole(folder):
    scenario = load((folder / "trace.jsonl",) * 2, DeviceSettings(), timed=True)
    assert (scenario.capacity, len(scenario.pods), scenario.warnings) == (8, 9, [])


def test_a_recorded_trace_replays_as_its_cluster_ran_and_so_do_its_workloads(folder, tmp_path):
    cluster, lines = Upgraded(folder), []
    kinds = ("ResourceFlavor", "ClusterQueue", "LocalQueue", "WorkloadPriorityClass")
    queues = tmp_path / "queues.yaml"
    queues.write_text(yaml.dump_all(obj for kind in kinds for obj in cluster.of_kind(kind)))
    writer = TraceWriter(lines.append, DeviceSettings(), cluster.now)
    for node in cluster.of_kind("Node"):
        writer.node(key_of(node).name, node)
    for kind, write in (("Workload", writer.workload), ("Pod", writer.pod)):
        for obj in cluster.of_kind(kind):
            write(str(key_of(obj)), obj, cluster.now)
    (tmp_path / "trace.jsonl").write_bytes(b"".join(lines))
    # Five whole cards, and slices of 3,000, 4,000, 4,000 and 2,000 MiB, on eight cards of 15,360.
    allocated = pytest.approx(100 * (5 + 13_000 / 15_360) / 8, abs=1e-3)
    for trace, waiting in ((folder, 0), (tmp_path, 3)):  # Only its Workload shows the Job `preempted`.
        (result,) = results("--trace", trace / "trace.jsonl", "--queues", queues)
        assert (result["placed"], result["refused"], result["allocatedPercent"]) == (9, waiting, allocated)

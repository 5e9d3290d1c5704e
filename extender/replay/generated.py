"""A made-up trace, unlike Alibaba's on purpose: slices in MiB, mixed nodes and 16-card nodes."""

import random

from extender.devices.vendors.protocol import Vendor
from extender.replay.objects import node_object, pod_object
from extender.replay.trace import Trace, TracePod

_WHERE = "the generated trace"
_T4, _L4, _A100 = ("T4", 15360), ("L4", 23034), ("A100", 81920)
# Weight, cpus, GiB and cards.
_NODES = (
    (5, 48, 192, [_T4] * 4),
    (6, 96, 512, [_L4] * 8),
    (4, 128, 1024, [_A100] * 8),
    (1, 64, 384, [_T4, _T4, _L4, _L4]),
    (1, 192, 1024, [_L4] * 16),
)
# Weight, queue, cards, MiB (0: whole), cores, cpus for each card, model.
_PODS = (
    (14, "notebooks", 1, 3000, 10, 2, ""),
    (12, "notebooks", 1, 6000, 25, 3, ""),
    (10, "serving", 1, 9000, 30, 4, ""),
    (6, "serving", 1, 5000, 45, 6, "T4,L4"),
    (8, "serving", 1, 14000, 50, 6, ""),
    (5, "serving", 1, 36000, 40, 8, ""),
    (3, "training", 2, 11000, 50, 4, ""),
    (16, "training", 1, 0, 100, 10, ""),
    (3, "training", 1, 0, 100, 14, "A100"),
    (3, "training", 2, 0, 100, 10, ""),
    (2, "training", 4, 0, 100, 10, ""),
    (1, "training", 8, 0, 100, 8, ""),
    (10, "notebooks", 0, 0, 0, 6, ""),
)
_MEAN_GAP_SECONDS = 10


def generate(vendor: Vendor, node_count: int = 60) -> Trace:
    """Make up a trace, always the same one.

    Its pods together ask for about three times the cluster, and fill it when they are replayed over time.
    """
    rng = random.Random(0)
    trace = Trace()
    for number, (_, cpus, gib, cards) in enumerate(rng.choices(_NODES, [n[0] for n in _NODES], k=node_count)):
        name = f"node-{number:03}"
        trace.nodes[name] = node_object(vendor, name, cpus * 1000, gib * 1024, cards), _WHERE
    now = 0.0
    for number, shape in enumerate(rng.choices(_PODS, [p[0] for p in _PODS], k=node_count * 35)):
        _, queue, count, mib, cores, cpus, model = shape
        limits = {vendor.count_resource: count} if count else {}
        if mib:
            limits |= {vendor.memory_resource: mib // vendor.memory_factor, vendor.cores_resource: cores}
        cpu_milli = max(1, count) * cpus * rng.choice((500, 1000, 1000, 1500))
        annotations = {vendor.use_type_annotation: model} if model else {}
        obj = pod_object(
            f"pod-{number:04}", cpu_milli, cpu_milli * rng.choice((2, 4, 6)), limits, annotations, queue
        )
        now += round(rng.expovariate(1 / _MEAN_GAP_SECONDS))
        seconds = rng.randrange(60, _MEAN_GAP_SECONDS * node_count * 23)
        trace.pods.append(TracePod(obj, _WHERE, now, now, now + seconds))
    return trace

"""Random nodes and pods for the oracle, and the Kubernetes objects through which the product sees them."""

from extender.devices.inventory import read_node
from extender.devices.settings import DeviceSettings
from extender.engine import Engine
from extender.placement.settings import PlacementSettings
from extender.queueing.settings import QueueingSettings
from extender.sandbox.description import NodeGroup
from extender.sandbox.nodes import node_object
from extender.sync.pods import read_pending_pod
from tests import harness
from tests.placement.oracle import Card, Container, Node, Pod

DEVICES = DeviceSettings()
VENDOR = DEVICES.vendors[0]
QUOTA = {"memory": 40000, "cores": 300}  # of the namespace `limited`
CARD_STATES = [(True, False), (False, False), (True, True)]  # healthy and cordoned
MODELS = {"Tesla T4": 15360, "NVIDIA A10": 23028, "NVIDIA A100": 40960}
POLICIES = [
    PlacementSettings(),
    PlacementSettings("binpack", ("binpack",)),
    PlacementSettings("spread", ("topology-aware", "spread")),
]


def random_node(rng, name):
    if rng.random() < 0.2:
        cards = [Card(f"GPU-{name}-{n}", "Tesla T4", 15360, slots=1) for n in range(rng.randint(1, 3))]
        return Node(name, cards, plain=True)
    cores, slots = rng.choice([100, 100, 100, 200, 0]), rng.choice([2, 3, 10])
    models = rng.choices(list(MODELS), [4, 1, 1], k=rng.randint(1, 4))
    return Node(
        name,
        [Card(f"GPU-{name}-{n}", m, MODELS[m], cores, slots, rng.randrange(2)) for n, m in enumerate(models)],
    )


def random_pod(rng, name, nodes):
    phases = rng.choices(["init", "sidecar"], k=rng.choice([0, 0, 1, 2])) + ["app"] * rng.choice([1, 1, 2])
    whole = rng.random() < 0.2
    containers = [_random_container(rng, phase, whole) for phase in phases]
    if len(containers) > 1 and rng.random() < 0.3:
        plain = rng.randrange(len(containers))
        containers[plain] = Container(phases[plain], count=0)
    uuids = [card.uuid for node in nodes if not node.plain for card in node.cards]
    return Pod(
        name,
        containers,
        namespace=rng.choice(["free", "free", "limited"]),
        use_models=rng.sample(list(MODELS), rng.choice([0, 0, 0, 1, 2])),
        nouse_uuids=rng.sample(uuids, min(len(uuids), rng.choice([0, 0, 0, 2]))),
        numa_bind=rng.random() < 0.2,
        mutex=rng.random() < 0.1,
    )


def _random_container(rng, phase, whole):
    count = rng.choice([1, 1, 1, 2])
    if whole:
        return Container(phase, count)
    cores = rng.choice([None, None, 20, 50, 50, 100])
    if rng.random() < 0.3:
        return Container(phase, count, percentage=rng.choice([25, 50, 100]), cores=cores)
    return Container(phase, count, memory=rng.choice([1000, 4000, 7680, 12000, 20000]), cores=cores)


def node_record(node):
    return read_node(node_object(node_group(node)), DEVICES)


def node_group(node):
    cards = [
        {
            "model": c.model,
            "memory": c.memory,
            "cores": c.cores,
            "slots": c.slots,
            "numa": c.numa,
            "health": c.healthy,
        }
        for c in node.cards
    ]
    cordon = {"hami.io/device-cordon": ",".join(card.uuid for card in node.cards if card.cordoned)}
    kind = "nvidia" if node.plain else "hami"
    return NodeGroup(name=node.name, kind=kind, cards=cards, cpu=node.cpu, annotations=cordon)


def pod_object(pod):
    containers = [
        harness.container(
            f"c{n}",
            gpu=c.count or None,
            gpumem=c.memory,
            gpumem_percentage=c.percentage,
            gpucores=c.cores,
            cpu=pod.cpu if n == 0 else None,
            sidecar=c.phase == "sidecar",
        )
        for n, c in enumerate(pod.containers)
    ]
    annotations = {
        "nvidia.com/use-gputype": ",".join(pod.use_models),
        "nvidia.com/nouse-gpuuuid": ",".join(pod.nouse_uuids),
        "nvidia.com/numa-bind": str(pod.numa_bind),
        "hami.io/gpu-scheduler-policy": "mutex" if pod.mutex else "",
    }
    first_app = sum(c.phase != "app" for c in pod.containers)
    obj = harness.pod(
        pod.name, init=containers[:first_app], containers=containers[first_app:], annotations=annotations
    )
    obj["metadata"] |= {
        "namespace": pod.namespace,
        "uid": pod.name,
        "resourceVersion": "1",
        "creationTimestamp": "2026-01-01T00:00:00Z",
    }
    return obj


def pending(pod):
    return read_pending_pod(pod_object(pod), DEVICES)


def engine_for(nodes, policy=POLICIES[0], read=node_record):
    engine = Engine(policy, QueueingSettings(), lambda: 0)
    for node in nodes:
        engine.ledger.set_node(read(node))
    return engine


def assignment_of(node, pod, placement):
    """The product's choice, in the oracle's terms."""
    given = {each.position: each.slices for each in placement.allocation}
    assignment = []
    for position, container in enumerate(pod.containers):
        sizes = {uuid: (memory, cores) for uuid, memory, cores, _ in given.get(position, ())}
        cards = tuple(card for card in node.cards if card.uuid in sizes)
        assert sizes == {card.uuid: container.size_on(card) for card in cards}
        assignment.append(cards)
    return tuple(assignment)

"""Seeded random clusters and pods, and the engine that has been told of one."""

import numpy as np

from extender.devices.inventory import read_node
from extender.placement.constraints.volumes import read_storage_class, read_volume, read_volume_claim
from extender.placement.search.pod_sets import PodSet
from extender.queueing.model.templates import TemplateReader
from extender.sandbox.description import NodeGroup
from extender.sandbox.nodes import node_object
from extender.sync.pods import read_pod
from extender.values.objects import Key, key_of
from extender.values.steps import run_to_end
from tests import harness
from tests.placement.cases import DEVICES, engine_for
from tests.placement.constraints import objects
from tests.placement.constraints.objects import HOST
from tests.placement.constraints.oracle import REQUIRED, ZONE, Scene

APPS = ("web", "db", "cache")
ZONES = ("east", "west", "north")
TAINT = {"key": "reserved", "effect": "NoSchedule"}
_NOW = "2026-01-01T00:00:00Z"


def random_scene(rng, namespaces=("ours", "theirs"), *, nodes=6, residents=6, prefix=""):
    """`prefix` begins the names of all that has no namespace."""
    scene = Scene({name: {"team": team} for name, team in zip(namespaces, ("red", "blue"), strict=True)})
    for number in range(nodes):
        labels = {ZONE: rng.choice(ZONES), "rack": rng.choice("12"), "pool": rng.choice("aab")}
        labels = {key: value for key, value in labels.items() if rng.random() < 0.9}
        taints = [TAINT] if rng.random() < 0.15 else []
        group = NodeGroup(
            name=f"{prefix}n{number}", cards=[{}] * rng.randint(1, 3), labels=labels, taints=taints
        )
        scene.nodes[group.names[0]] = node_object(group)
    _add_storage(rng, scene, namespaces[0], prefix)
    for number in range(residents):
        scene = with_resident(rng, scene, f"{prefix}r{number}")
    return scene


def with_resident(rng, scene, name):
    pod = random_pod(rng, scene, name, often=0.2)
    if rng.random() < 0.15:
        pod["metadata"]["deletionTimestamp"] = _NOW
    return scene.with_pod(pod, rng.choice(list(scene.nodes)))


def random_pod(rng, scene, name, often=0.3, **resources):
    """`often` is the chance of each kind of constraint."""
    labels = {"app": rng.choice(APPS)} | ({"revision": rng.choice("12")} if rng.random() < 0.7 else {})
    pod = harness.pod(name, labels=labels, **resources)
    pod["metadata"]["namespace"] = rng.choices(list(scene.namespaces), [4, 1])[0]
    spec = pod["spec"]
    for kind in ("podAffinity", "podAntiAffinity"):
        if rng.random() < often:
            terms = [_random_term(rng, scene, labels) for _ in range(rng.choice([1, 1, 1, 2]))]
            spec.setdefault("affinity", {})[kind] = {REQUIRED: terms}
    if rng.random() < often:
        keys = rng.sample([ZONE, HOST, "rack"], rng.choice([1, 1, 2]))
        spec["topologySpreadConstraints"] = [_random_spread(rng, key, labels) for key in keys]
    if rng.random() < often:
        _add_port(rng, spec)
    if rng.random() < often / 2:
        spec |= objects.mounting(rng.choice([name for _, name in scene.claims] + ["absent"]))
    if rng.random() < 0.2:
        spec["nodeSelector"] = {"pool": "a"}
    if rng.random() < 0.3:
        spec["tolerations"] = [TAINT | {"operator": "Exists"}]
    return pod


def _random_selector(rng, labels):
    app = rng.choice([labels["app"], rng.choice(APPS)])
    expression = rng.choice(
        [
            {"key": "app", "operator": "In", "values": rng.sample(APPS, 2)},
            {"key": "app", "operator": "NotIn", "values": [app]},
            {"key": "app", "operator": rng.choice(["Exists", "DoesNotExist"])},
        ]
    )
    selectors = [{"matchLabels": {"app": app}}, {"matchExpressions": [expression]}, {}, None]
    selector = rng.choices(selectors, [12, 5, 1, 1])[0]
    if selector is None:
        return {}
    return {"labelSelector": selector} | ({"matchLabelKeys": ["revision"]} if rng.random() < 0.2 else {})


def _random_term(rng, scene, labels):
    term = {"topologyKey": rng.choice([HOST, HOST, ZONE, ZONE, "rack"])} | _random_selector(rng, labels)
    if "matchLabelKeys" in term and rng.random() < 0.5:
        term["mismatchLabelKeys"] = term.pop("matchLabelKeys")
    if rng.random() < 0.2:
        term["namespaces"] = [rng.choice(list(scene.namespaces))]
    if rng.random() < 0.2:
        term["namespaceSelector"] = rng.choice([{}, {"matchLabels": {"team": rng.choice(["red", "blue"])}}])
    return term


def _random_spread(rng, key, labels):
    spread = {"topologyKey": key, "maxSkew": rng.choice([1, 1, 2]), **_random_selector(rng, labels)}
    if rng.random() < 0.1:
        return spread | {"whenUnsatisfiable": "ScheduleAnyway"}
    options = {
        "minDomains": rng.randint(2, 4),
        "nodeAffinityPolicy": rng.choice(["Honor", "Ignore"]),
        "nodeTaintsPolicy": rng.choice(["Honor", "Ignore"]),
    }
    chosen = {name: value for name, value in options.items() if rng.random() < 0.35}
    return spread | chosen | {"whenUnsatisfiable": "DoNotSchedule"}


def _add_port(rng, spec):
    number = rng.choice([80, 80, 81])
    port = {"containerPort": number} | rng.choice([{}, {}, {"protocol": "UDP"}])
    kind = rng.choice(["app", "app", "network", "sidecar", "init"])
    if kind == "network":
        spec["hostNetwork"] = True
    else:
        port |= {"hostPort": number} | rng.choice([{}, {"hostIP": "127.0.0.1"}, {"hostIP": "127.0.0.2"}])
    if kind in ("sidecar", "init"):
        spec["initContainers"] = [harness.container("first", sidecar=kind == "sidecar") | {"ports": [port]}]
    else:
        spec["containers"][0]["ports"] = [port]


def _add_storage(rng, scene, namespace, prefix):
    node, zones = rng.choice(list(scene.nodes)), rng.sample(ZONES, 2)
    classes = [
        objects.storage_class(f"{prefix}now", "Immediate"),
        objects.storage_class(f"{prefix}later", zones=rng.choice([(), zones[:1], zones])),
    ]
    volumes = [
        objects.volume(f"{prefix}local", namespace, "local", values=[node]),
        objects.volume(f"{prefix}zonal", namespace, "zonal", key=ZONE, values=zones[:1]),
        objects.volume(f"{prefix}labelled", namespace, "labelled", labels={ZONE: "__".join(zones)}),
        objects.volume(f"{prefix}single", namespace, "single"),
    ]
    selected = {"volume.kubernetes.io/selected-node": node}
    claims = [
        *(objects.claim(name, prefix + name) for name in ("local", "zonal", "labelled", "orphan")),
        objects.claim("single", f"{prefix}single", mode="ReadWriteOncePod"),
        objects.claim("immediate", storage_class=f"{prefix}now"),
        objects.claim("waiting", storage_class=f"{prefix}later"),
        objects.claim("selected", storage_class=f"{prefix}later", annotations=selected),
        objects.claim("deleted", storage_class=f"{prefix}later"),
    ]
    claims[-1]["metadata"]["deletionTimestamp"] = _NOW
    scene.classes = {each["metadata"]["name"]: each for each in classes}
    scene.volumes = {each["metadata"]["name"]: each for each in volumes}
    scene.claims = {(namespace, each["metadata"]["name"]): each for each in claims}


def engine_of(scene):
    engine = engine_for([])
    for name, labels in scene.namespaces.items():
        engine.ledger.namespaces.set(name, labels)
    for node in scene.nodes.values():
        engine.ledger.set_node(read_node(node, DEVICES))
    volumes = engine.placer.checker.volumes
    volumes.are_known = True
    volumes.claims = {Key(*key): read_volume_claim(each) for key, each in scene.claims.items()}
    volumes.volumes = {name: read_volume(each) for name, each in scene.volumes.items()}
    volumes.classes = {name: read_storage_class(each) for name, each in scene.classes.items()}
    for pod in scene.pods:
        show(engine, pod)
    return engine


def record_of(pod):
    stored = {"uid": pod["metadata"]["name"], "resourceVersion": "1", "creationTimestamp": _NOW}
    return read_pod(key_of(pod), pod | {"metadata": pod["metadata"] | stored}, DEVICES, ("ours",))


def show(engine, pod):
    record = record_of(pod)
    engine.pods.bound(record.uid, record.booking, None, record.leaving_until)


def pod_set_of(placer, template, pods=1):
    read = TemplateReader(DEVICES).read(template, template["metadata"]["namespace"])
    assert not read.problem
    allowed = placer.eligibility.nodes(read.rules)
    return PodSet(template["metadata"]["name"], read.request, pods, allowed, read.rules)


def allowed_by(placer, template):
    """The nodes on which we would let the pod run, room aside."""
    pod_set = pod_set_of(placer, template)
    rows = pod_set.allowed & run_to_end(placer.checker.open_rows(pod_set.request, pod_set.rules))
    return {placer.ledger.node_at(row).name for row in np.flatnonzero(rows)}

"""Our verdict on each node against the real kube-scheduler's, on seeded random clusters and pods.

A kube-scheduler of the test's own has an extender that notes the nodes that it is offered and refuses all.
CONSTRAINT_CLUSTERS=100 in the environment tries more clusters.
"""

import json
import os
import random
from collections import Counter
from copy import deepcopy
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from extender.kube.resources import (
    CSI_DRIVERS,
    CSI_STORAGE_CAPACITIES,
    NODES,
    PERSISTENT_VOLUME_CLAIMS,
    PERSISTENT_VOLUMES,
    PODS,
    STORAGE_CLASSES,
)
from extender.sandbox.keys import ADMITTED, LINGER
from extender.sandbox.processes import HOST
from extender.values.conditions import find_condition
from extender.values.objects import Key, key_of
from tests.harness import until
from tests.placement.constraints import unbound
from tests.placement.constraints.scenes import allowed_by, engine_of, random_pod, random_scene
from tests.placement.constraints.storage import make_available, remove_storage

CLUSTERS = int(os.environ.get("CONSTRAINT_CLUSTERS", "3"))
PODS_PER_CLUSTER = 40


@pytest.fixture
def offered(api):
    """By the pod's UID, the nodes that the scheduler `observed` last offered it."""
    found = {}

    class Extender(BaseHTTPRequestHandler):
        def do_POST(self):
            call = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            found[call["Pod"]["metadata"]["uid"]] = set(call["NodeNames"])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"NodeNames": []}')

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((HOST, 0), Extender) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://{HOST}:{server.server_port}"
        extender = {"urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": True}
        try:
            api.add_scheduler({"profiles": [{"schedulerName": "observed"}], "extenders": [extender]})
            yield found
        finally:
            server.shutdown()
            remove_storage(api)


def create(api, resource, obj, **metadata):
    """Create an object, and begin to delete it if it has a deletionTimestamp."""
    obj = deepcopy(obj)
    obj["metadata"] |= metadata
    is_deleted = obj["metadata"].pop("deletionTimestamp", None)
    stored = api.create(resource, obj)
    if is_deleted:
        api.delete(resource, key_of(stored))


def build(api, scene):
    for node in scene.nodes.values():
        labels, taints = node["metadata"]["labels"], node["spec"].get("taints") or []
        api.add_node(node["metadata"]["name"], 0, labels=labels, taints=taints)
    for each in scene.classes.values():
        create(api, STORAGE_CLASSES, each)
    for each in scene.volumes.values():
        create(api, PERSISTENT_VOLUMES, each)
    for (namespace, _), each in scene.claims.items():
        create(api, PERSISTENT_VOLUME_CLAIMS, each, namespace=namespace)
    for pod in scene.pods:
        create(api, PODS, pod, annotations={ADMITTED: "true", LINGER: "true"})


def ask(api, offered, template):
    """Return the nodes that kube-scheduler would let a new pod run on."""
    pod = api.create(template | {"spec": template["spec"] | {"schedulerName": "observed"}})
    until(lambda: find_condition(api.get(PODS, key_of(pod)), "PodScheduled"))
    api.delete(PODS, key_of(pod), gracePeriodSeconds=0)
    return offered.get(pod["metadata"]["uid"], set())


def test_we_allow_the_very_nodes_that_kube_scheduler_offers(api, offered):
    namespaces = [api.add_namespace({"team": team}) for team in ("red", "blue")]
    verdicts = Counter()
    for seed in range(CLUSTERS):
        rng = random.Random(seed)
        scene = random_scene(rng, namespaces, residents=8, prefix=f"s{seed}-")
        build(api, scene)
        stored = [pod for namespace in namespaces for pod in api.items(PODS, namespace)]
        assert len(stored) == len(scene.pods)
        placer = engine_of(replace(scene, pods=stored)).placer
        for number in range(PODS_PER_CLUSTER):
            template = random_pod(rng, scene, f"new-{number}")
            ours = allowed_by(placer, template)
            assert ours == scene.allowed(template), (seed, template)

            def agrees(template=template, ours=ours):
                verdicts["asked"] += 1
                assert ask(api, offered, template) == ours, template
                return True

            until(agrees, 5)  # Its watches of nodes and volumes may lag behind that of pods.
            verdicts["no node" if not ours else "all nodes" if len(ours) == len(scene.nodes) else "some"] += 1
        for pod in stored:
            api.delete(PODS, key_of(pod), gracePeriodSeconds=0)
        for name in scene.nodes:
            api.delete(NODES, Key("", name))
        remove_storage(api)
    print(dict(verdicts))
    assert min(verdicts["no node"], verdicts["some"]) > 5 * CLUSTERS


def test_kube_scheduler_agrees_on_free_volumes_storage_capacity_and_disks(api, offered):
    scene = unbound.unbound_scene(api.namespace)
    api.create(CSI_DRIVERS, unbound.DRIVER)
    for each in unbound.CAPACITIES:
        create(api, CSI_STORAGE_CAPACITIES, each, namespace=api.namespace)
    build(api, scene)
    for name in scene.volumes:
        make_available(api, name)
    for number, (spec, nodes) in enumerate(unbound.CASES):

        def agrees(spec=spec, nodes=nodes, number=number):
            assert ask(api, offered, unbound.pod_in(api.namespace, f"new-{number}", spec)) == set(
                nodes.split()
            )
            return True

        until(agrees, 5)

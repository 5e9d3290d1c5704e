"""A pod's way from the webhook to its Binding's annotations, and back into the ledger, with no cluster."""

import asyncio
import copy

import numpy as np
import orjson

from extender.devices import keys
from extender.devices.handover import handover_annotations
from extender.devices.inventory import read_node
from extender.engine import Engine
from extender.placement.wording import describe_refusal
from extender.sandbox.description import NodeGroup
from extender.sandbox.nodes import node_object
from extender.sync.mode import DevicePluginMode
from extender.sync.pods import read_pending_pod, read_pod
from extender.values.objects import key_of
from extender.webhooks.pods import PodHook
from extender.webhooks.review import Review
from tests.harness import pod
from tests.harness.device_config import settings_with

NOW = 1_800_000_000
SETTINGS = settings_with()
_COMMON = (keys.NODE, keys.TIME, keys.BIND_PHASE, keys.BIND_TIME)


class RefusedError(Exception):
    """Filter has passed no node. The message has its reasons."""


def raw_node(name, resources, annotations=None, allocatable=None):
    """Build a Node from what its plugin reports. An annotation that is not text becomes JSON."""
    texts = {k: v if isinstance(v, str) else orjson.dumps(v).decode() for k, v in (annotations or {}).items()}
    capacity = {key: str(amount) for key, amount in ({"pods": 110} | resources).items()}
    status = {"capacity": capacity, "allocatable": capacity | (allocatable or {})}
    return {"metadata": {"name": name, "annotations": texts}, "status": status}


def simulated_node(name, cards=1, **fields):
    """Build a Node as the sandbox does. `cards` is a count, or a list as in its description."""
    return node_object(
        NodeGroup(name=name, cards=[{"count": cards}] if isinstance(cards, int) else cards, **fields)
    )


class Rig:
    def __init__(self, *nodes, settings=SETTINGS):
        self.settings, self.devices = settings, settings.devices
        self.engine = Engine(settings.placement, settings.queueing, lambda: NOW)
        self.hook = PodHook(settings, DevicePluginMode(), placer=self.engine.placer)
        self.count = 0
        for node in nodes:
            self.engine.ledger.set_node(read_node(node, self.devices))

    def admit(self, **template):
        """Return the pod as the webhook leaves it, which must be final and ask for what it did before."""
        self.count += 1
        obj = pod(f"p{self.count}", **template)
        obj["metadata"] |= {"namespace": "ns", "uid": f"p{self.count}", "resourceVersion": "1"}
        obj["metadata"]["creationTimestamp"] = "2026-01-01T00:00:00Z"
        written, admitted = copy.deepcopy(obj), self._mutated(obj)
        assert self._mutated(admitted) == admitted
        assert (
            read_pending_pod(admitted, self.devices).request
            == read_pending_pod(written, self.devices).request
        )
        return admitted

    def bind(self, **template):
        """Admit and bind a pod, and return the annotations that its vendors were written."""
        obj = self.admit(**template)
        pending, ledger = read_pending_pod(obj, self.devices), self.engine.ledger
        decision = self.engine.scheduler.filter(pending, np.array(list(ledger.rows.values())), NOW)
        if decision.placement is None:
            raise RefusedError("; ".join(describe_refusal(refusal) for refusal, _ in decision.refusals))
        booking, allocation = decision.placement
        written = handover_annotations(
            ledger.node(booking.node), allocation, pending.request.container_count, NOW
        )
        assert self.adopt(obj, booking.node, written).booking == booking
        return {key: value for key, value in written.items() if key not in _COMMON}

    def adopt(self, obj, node, annotations, leaving_until=0):
        """Book a pod that is bound with these annotations, as after a restart, and return its record."""
        obj["spec"]["nodeName"] = node
        obj["metadata"]["annotations"] |= annotations
        record = read_pod(key_of(obj), obj, self.devices, self.settings.profiles)
        self.engine.pods.bound(record.uid, record.booking, None, leaving_until)
        return record

    def end(self, number):
        """End the pod that was admitted as the `number`th, counting from 1."""
        self.engine.pods.release(f"p{number}")

    def _mutated(self, obj):
        review = Review("CREATE", "Pod", "ns", {}, copy.deepcopy(obj), None)
        asyncio.run(self.hook.mutate(review))
        return review.object


def limits_of(obj):
    return obj["spec"]["containers"][0]["resources"]["limits"]


def pair(name, text):
    """Return HAMi's two allocation annotations."""
    return {f"hami.io/{name}-devices-to-allocate": text, f"hami.io/{name}-devices-allocated": text}

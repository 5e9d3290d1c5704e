"""A ledger and a placer, driven as the server drives them."""

from collections import Counter
from dataclasses import replace
from typing import Any

from extender.devices.cards import Card, CardKind, Node
from extender.devices.requests import PodRequest, read_request
from extender.devices.settings import DeviceSettings
from extender.devices.vendors.nvidia import NVIDIA
from extender.engine import Engine
from extender.placement.ledger.bookings import Booking
from extender.placement.settings import PlacementSettings
from extender.queueing.settings import QueueingSettings
from extender.values.selectors import NodeRules
from tests.harness.builders import pod

T4 = CardKind(NVIDIA, "NVIDIA-T4", 16000)
A100 = replace(T4, type="NVIDIA-A100", memory_mib=80000)


def ask(**options: Any) -> PodRequest:
    built = pod("pod", **options)
    return read_request(built["spec"], built["metadata"]["annotations"], DeviceSettings())


class Cluster:
    def __init__(self, **settings: Any) -> None:
        self.engine = Engine(PlacementSettings(**settings), QueueingSettings(), lambda: 0)
        self.ledger, self.placer = self.engine.ledger, self.engine.placer

    def add(self, name: str, *kinds: CardKind, cpus: int = 64, gib: int = 256) -> None:
        cards = tuple(Card(f"{name}{index}", index, kind) for index, kind in enumerate(kinds))
        allocatable = Counter({"cpu": cpus * 1000, "memory": gib << 30, "pods": 110})
        for kind in kinds:
            allocatable[kind.vendor.count_resource] += kind.slots
        self.ledger.set_node(Node(name, cards, dict(allocatable)))

    def teach(self, *requests: PodRequest, times: int = 50) -> None:
        for request in requests * times:
            self.placer.learn(request)
        self.rebuild_tables()

    def rebuild_tables(self) -> int:
        return sum(1 for _ in self.placer.rebuild_tables())

    def put(self, node: str, request: PodRequest) -> None:
        """Book a pod on the first card of the node, among those idle, whatever the policy."""
        spread = replace(request, preferences=replace(request.preferences, gpu_policies=("spread",)))
        self.book(self.placer.place_on(self.ledger.rows[node], spread).booking)

    def where(self, request: PodRequest) -> str | None:
        """The cards that the pod would get, or its node if it asks for none."""
        placement = self.placer.place(request, NodeRules())
        return placement and (
            " ".join(sorted(use.uuid for use in placement.booking.usage)) or placement.booking.node
        )

    def run(self, request: PodRequest) -> str | None:
        where = self.where(request)
        if where:
            self.book(self.placer.place(request, NodeRules()).booking)
        return where

    def book(self, booking: Booking) -> None:
        self.engine.pods.bound(str(self.ledger.revision), booking, None)

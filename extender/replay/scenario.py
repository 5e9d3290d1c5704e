"""A trace decoded into the core's own records, and measured in cards."""

import random
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import orjson

from extender.consolidation.pods import MOVABLE
from extender.devices.cards import Node
from extender.devices.fit import empty_room, has_room, kind_is_eligible
from extender.devices.inventory import read_node
from extender.devices.requests import PodRequest, read_request, unsupported_request
from extender.devices.settings import DeviceSettings
from extender.devices.slices import SliceRequest
from extender.placement.search.greedy import steady_slices
from extender.queueing.keys import QUEUE_NAME
from extender.replay.trace import Trace, TraceError, TracePod
from extender.values.objects import Key, annotations_of, labels_of
from extender.values.selectors import NodeRules, parse_node_rules

SIZES = ("cpu only", "under half a card", "half a card or more", "one card", "several cards")
MAX_SHUFFLED_PODS = 2_000_000  # for all seeds together
MAX_PODS_PER_CARD = 1000  # Smaller pods run out of slots long before they add up to any load.


@dataclass(frozen=True)
class Pod:
    """A pod of the trace, with its request and node rules decoded."""

    name: str
    source: TracePod
    request: PodRequest
    rules: NodeRules
    cards: float  # how many it asks for, as `Scenario` measures them

    @property
    def arrival(self) -> float:
        return self.source.arrival or 0

    @property
    def priority(self) -> int:
        return int(self.source.obj["spec"].get("priority") or 0)

    @property
    def is_movable(self) -> bool:
        """Whether consolidation may move it."""
        if (stated := annotations_of(self.source.obj).get(MOVABLE)) is not None:
            return stated == "true"
        return self.is_serving

    @property
    def is_serving(self) -> bool:
        """Whether it is a Deployment's. A recording does not tell that from any other ReplicaSet's."""
        owners = self.source.obj["metadata"].get("ownerReferences") or ()
        return any(owner.get("kind") == "ReplicaSet" for owner in owners)

    @property
    def queue_name(self) -> str:
        return labels_of(self.source.obj).get(QUEUE_NAME, "")

    @property
    def queue(self) -> str:
        """The pod's LocalQueue, as reports show it."""
        namespace = self.source.obj["metadata"].get("namespace") or ""
        return str(Key(namespace, self.queue_name)) if self.queue_name else "(none)"

    @property
    def size(self) -> str:
        """The entry of `SIZES` under which reports count the pod."""
        cpu_only, under_half, half_or_more, one_card, several_cards = SIZES
        count = sum(wanted.count for wanted in steady_slices(self.request))
        if count != 1:
            return several_cards if count else cpu_only
        if self.cards >= 1:
            return one_card
        return half_or_more if self.cards >= 0.5 else under_half


class Scenario:
    """The nodes and pods of a trace, decoded, with each pod's demand measured in cards.

    A slice counts as its share of a card's memory, or of its cores if the trace asks for more of those. It is
    the share of the mean card that could serve it. The share of the card that it really gets would reward a
    policy for putting slices on small cards.
    """

    def __init__(self, trace: Trace, devices: DeviceSettings) -> None:
        self.trace = trace
        self.devices = devices
        self.warnings = list(trace.warnings)
        self.nodes = [self._node(name) for name in trace.nodes]
        self._kinds = Counter(
            card.kind for node in self.nodes for card in node.cards if not card.kind.unusable
        )
        self._by_name = {node.name: node for node in self.nodes}
        self.capacity = self._kinds.total()
        if not self.capacity:
            raise TraceError("\n".join(["the nodes have no usable cards", *self.warnings[:3]]))
        known: dict[bytes, tuple[PodRequest, NodeRules]] = {}
        pods = self._readable_pods(known)
        read = [self._pod(pod, known) for pod in pods]
        counts = Counter(request for request, _ in read)
        demands = {measure: {r: self._demand(r, measure) for r in counts} for measure in ("memory", "cores")}
        totals = {measure: sum(n * cards[r] for r, n in counts.items()) for measure, cards in demands.items()}
        self.measure = "cores" if totals["cores"] > totals["memory"] * 1.0001 else "memory"
        self.pods = [
            Pod(pod.name, pod, request, rules, demands[self.measure][request])
            for pod, (request, rules) in zip(pods, read, strict=True)
        ]

    def node(self, name: str) -> Node:
        return self._by_name[name]

    def check_load(self, load: float, seed_count: int = 1) -> None:
        """Raise a `TraceError` if it would take too many pods to reach `load`% of the cards."""
        demands = [pod.cards for pod in self.pods if pod.cards]
        if not demands:
            raise TraceError("no pod asks for a card, so no load can be reached; use --fill")
        repeats = self.capacity * load / 100 / sum(demands)  # how often the trace is needed
        pods_per_card = len(demands) / sum(demands)
        if repeats > 1 and pods_per_card > MAX_PODS_PER_CARD:
            raise TraceError(
                f"it takes {pods_per_card:,.0f} of these pods to fill a card, and --load copies pods only "
                f"if it takes at most {MAX_PODS_PER_CARD:,}; use --fill"
            )
        if (needed := seed_count * repeats * len(self.pods)) > MAX_SHUFFLED_PODS:
            raise TraceError(
                f"a load of {load:g}% needs about {needed:,.0f} pods over all seeds, and the limit is "
                f"{MAX_SHUFFLED_PODS:,}; lower --load, give fewer seeds, or use --fill"
            )

    def shuffled(self, load: float, seed: int) -> tuple[list[Node], list[Pod]]:
        """Shuffle the nodes and pods, and cut or pad the pods with random copies to `load`% of the cards.

        This is the protocol of Weng et al.
        """
        self.check_load(load)
        rng = random.Random(seed)
        nodes, pods = rng.sample(self.nodes, len(self.nodes)), rng.sample(self.pods, len(self.pods))
        room = self.capacity * load / 100 + 1e-6
        for position in range(MAX_SHUFFLED_PODS):
            if position == len(pods):
                drawn = rng.choice(self.pods)
                pods.append(replace(drawn, name=f"{drawn.name}-copy-{position}"))
            room -= pods[position].cards
            if room < 0:
                return nodes, pods[: max(position, 1)]
        raise TraceError(
            f"a load of {load:g}% needs over {MAX_SHUFFLED_PODS:,} pods; lower --load, or use --fill"
        )

    def _node(self, name: str) -> Node:
        obj, where = self.trace.nodes[name]
        with blaming(where):
            node = read_node(obj, self.devices)
        self.warnings += [f"{where}: {name}: {problem}" for _, problem in node.problems]
        return node

    def _readable_pods(self, known: dict[bytes, tuple[PodRequest, NodeRules]]) -> list[TracePod]:
        """Leave out the Workloads whose templates cannot be decoded. No API server has checked those."""
        unreadable = set()
        for pod in self.trace.pods:
            if pod.workload is not None and pod.workload not in unreadable:
                try:
                    self._pod(pod, known)
                except TraceError as error:
                    unreadable.add(pod.workload)
                    self.warnings.append(f"{error}; its Workload is left out")
        pods = [pod for pod in self.trace.pods if pod.workload not in unreadable]
        if not pods:
            raise TraceError("\n".join(["the trace has no pods", *self.warnings[-3:]]))
        return pods

    def _pod(
        self, pod: TracePod, known: dict[bytes, tuple[PodRequest, NodeRules]]
    ) -> tuple[PodRequest, NodeRules]:
        """Decode a pod. Equal pods are decoded once, and kept in `known`."""
        spec, annotations = pod.obj["spec"], annotations_of(pod.obj)
        key = orjson.dumps([spec, annotations])
        if key not in known:
            warnings: list[str] = []
            with blaming(pod.where):
                request = read_request(spec, annotations, self.devices, warnings, is_queued=False)
                decoded = request, parse_node_rules(spec)
                int(spec.get("priority") or 0)
                hash(decoded)  # Fails here, where the line is known, if a list stands in for a value.
            known[key] = decoded
            if unsupported := unsupported_request(spec, self.devices):
                warnings.append(unsupported)
            self.warnings += [f"{pod.where}: {warning}" for warning in warnings]
        return known[key]

    def _demand(self, request: PodRequest, measure: str) -> float:
        return sum(wanted.count * self._share(wanted, measure) for wanted in steady_slices(request))

    def _share(self, wanted: SliceRequest, measure: str) -> float:
        """Work out what fraction of a card one slice counts for, in memory or in cores."""
        if wanted.whole:
            return 1
        if measure == "memory" and not wanted.memory_mib:
            return wanted.percentage / 100

        serving = {
            kind: count
            for kind, count in self._kinds.items()
            if kind_is_eligible(kind, wanted) and has_room(kind, empty_room(kind), wanted)
        }
        if not serving:
            return wanted.cores / wanted.vendor.cores_per_card if measure == "cores" else 1
        total = sum(
            count * (kind.cores if measure == "cores" else kind.memory_mib) for kind, count in serving.items()
        )
        amount = wanted.cores if measure == "cores" else wanted.memory_mib
        return amount * sum(serving.values()) / max(total, 1)


@contextmanager
def blaming(where: str) -> Iterator[None]:
    """Turn an error in decoding an object into a `TraceError` that names its line.

    The core trusts the API server's validation, which an edited trace has not been through.
    """
    try:
        yield
    except ValueError as error:
        raise TraceError(f"{where}: {error}") from error
    except (TypeError, KeyError, AttributeError) as error:
        raise TraceError(
            f"{where}: not a valid Kubernetes object ({type(error).__name__}: {error})"
        ) from error

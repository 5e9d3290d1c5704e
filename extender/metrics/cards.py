"""HAMi's gauges, and what is held or stranded. The ledger may change between any two pieces."""

from collections import Counter
from collections.abc import Iterator
from math import isfinite

import numpy as np

from extender.devices.requests import PodRequest
from extender.metrics.exposition import Sample, gauge, labels
from extender.placement.ledger.bookings import rooms_left
from extender.placement.search.counting import counted_slices
from extender.sync.cluster import Cluster
from extender.sync.pods import Pod
from extender.values.quantities import MIB

_ZONE = labels(zone="vGPU")
_REQUESTS_TRIED = 64


def card_gauges(cluster: Cluster) -> Iterator[str]:
    """Yield HAMi's gauges for each card, and the memory that is kept for pods that are not bound yet."""
    ledger = cluster.engine.ledger
    # Labels; the card's MiB and cores; the MiB, cores and slots in use. The collector skips plain tuples.
    cards: list[tuple[str, int, int, int, int, int]] = []
    held_mib = 0
    for node in filter(None, list(ledger.nodes)):
        firm = []
        for entry in ledger.entries_on(node.name).values():
            if entry.state.is_firm:
                firm.append(entry.booking)
            else:
                held_mib += sum(use.memory_mib for use in entry.booking.usage)
        for card, room in zip(node.cards, rooms_left(node, firm), strict=True):
            kind = card.kind
            text = labels(
                node=node.name, device_uuid=card.uuid, device_index=card.index, device_type=kind.type
            )
            used = kind.memory_mib - room.memory_mib, kind.cores - room.cores, kind.slots - room.slots
            cards.append((f"{text},{_ZONE}", kind.memory_mib, kind.cores, *used))
        yield ""
    yield from gauge(
        "hami_gpu_memory_limit_bytes", "A card's memory.", ((text, size * MIB) for text, size, *_ in cards)
    )
    yield from gauge(
        "hami_gpu_core_limit_ratio",
        "A card's cores, in percent.",
        ((text, cores) for text, _, cores, *_ in cards),
    )
    yield from gauge(
        "hami_gpu_memory_allocated_bytes",
        "A card's memory that pods were given.",
        ((f'{text},device_cores="{cores}"', used * MIB) for text, _, cores, used, *_ in cards),
    )
    yield from gauge(
        "hami_gpu_core_allocated_ratio",
        "A card's cores that pods were given, in percent.",
        ((text, used) for text, *_, used, _ in cards),
    )
    yield from gauge(
        "hami_gpu_shared_count", "Containers on a card.", ((text, slots) for text, *_, slots in cards)
    )
    yield from gauge(
        "hami_node_gpu_overview",
        "A card's memory that pods were given, in bytes, with its size in the labels.",
        (
            (f'{text},device_cores="{cores}",device_memory_limit="{size}"', used * MIB)
            for text, size, cores, used, *_ in cards
        ),
    )
    yield from gauge(
        "hami_node_gpu_memory_allocated_ratio",
        "The share of a card's memory that pods were given, from 0 to 1.",
        ((text, used / max(size, 1)) for text, size, _, used, *_ in cards),
    )
    yield from gauge(
        "vgpu_extender_held_memory_bytes",
        "Card memory kept for pods that are not bound yet.",
        [("", held_mib * MIB)],
    )


def pod_gauges(cluster: Cluster) -> Iterator[str]:
    slices: list[tuple[str, int, int]] = []
    instances: list[Sample] = []
    for pod in list(cluster.pods.values()):
        if pod.booking and any(use.instances for use in pod.booking.usage):
            instances += _instance_samples(cluster, pod)
        for use in pod.booking.usage if pod.booking else ():
            # As in HAMi 2.10, a pod's containers are added up under index 0.
            text = labels(namespace=pod.key.namespace, node=pod.node, pod=pod.key.name, device_uuid=use.uuid)
            slices.append((f'{text},container_index="0",{_ZONE}', use.memory_mib, use.cores))
        yield ""
    yield from gauge(
        "hami_vgpu_memory_allocated_bytes",
        "A pod's memory on a card.",
        ((text, memory_mib * MIB) for text, memory_mib, _ in slices),
    )
    yield from gauge(
        "hami_vgpu_core_allocated_ratio",
        "A pod's cores on a card, in percent.",
        ((text, cores) for text, _, cores in slices),
    )
    yield from gauge("hami_node_gpu_mig_instance_info", "A MIG instance that a pod has.", instances)


def _instance_samples(cluster: Cluster, pod: Pod) -> Iterator[Sample]:
    """Describe a pod's MIG instances. Only HAMi 2.10's plugin reports their ids."""
    node = cluster.engine.ledger.node(pod.node)
    cards = {card.uuid: card for card in node.cards} if node else {}
    records = {(record.uuid, record.instance): record for record in pod.mig_records}
    for use in pod.booking.usage if pod.booking else ():
        card = cards.get(use.uuid)
        if card is None or card.kind.geometry is None:
            continue
        for instance in use.instances:
            profile, record = card.kind.geometry.profile_of(instance), records.get((use.uuid, instance))
            text = labels(
                node=pod.node,
                device_uuid=use.uuid,
                device_index=card.index,
                mig_uuid=record.mig_uuid if record else "",
                profile=profile.name if profile else instance.profile,
                gpu_instance_id=record.gpu_instance_id if record else "",
                compute_instance_id=record.compute_instance_id if record else "",
                placement_start=instance.start,
                placement_size=instance.size,
            )
            yield f"{text},{_ZONE}", 1


def quota_gauges(cluster: Cluster) -> Iterator[str]:
    quotas = cluster.engine.placer.quotas
    uses: list[Sample] = []
    limits: list[Sample] = []
    for namespace in quotas.namespaces():
        for vendor in cluster.devices.vendors:
            names = vendor.memory_resource, vendor.cores_resource
            for name, used in zip(names, cluster.engine.ledger.namespace_use(namespace, vendor), strict=True):
                if isfinite(limit := quotas.limit(namespace, name)):
                    text = f"{labels(namespace=namespace, quota_name=name)},{_ZONE}"
                    uses.append((f'{text},limit="{limit}"', used))
                    limits.append((text, limit))
        yield ""
    yield from gauge("hami_resource_quota_used", "A namespace's use of its ResourceQuota.", uses)
    yield from gauge("hami_resource_quota_limit", "A namespace's ResourceQuota, in MiB or cores.", limits)


def stranded_gauge(cluster: Cluster) -> Iterator[str]:
    """Yield the free memory of the cards that none of the commonest requests of today's pods could use."""
    requests: Counter[PodRequest] = Counter()
    for pod in list(cluster.pods.values()):
        if pod.request is not None and pod.request.slices:
            requests[pod.request] += 1
        yield ""
    ledger = cluster.engine.ledger
    # Without any request there is nothing to judge by.
    with_room = np.full(ledger.cards.kind.shape, not requests)
    with_host = with_room.copy()
    for request, _ in requests.most_common(_REQUESTS_TRIED):
        yield ""
        if ledger.cards.kind.shape != with_room.shape:
            return  # Nodes were added meanwhile. The next scrape has the figure again.
        for wanted in counted_slices(request):
            fitting = cluster.engine.placer.eligibility.cards(wanted) & ledger.cards.with_room(wanted)
            with_room |= fitting
            with_host |= fitting & ledger.hosts_with_room(request.host)
    free = np.maximum(ledger.cards.free_memory_mib, 0)
    causes = {"card": ~with_room, "host": with_room & ~with_host}
    yield from gauge(
        "vgpu_extender_stranded_memory_bytes",
        "Free card memory that no current request can use, for lack of room on the card or on its host.",
        [(labels(cause=cause), int(free[mask].sum()) * MIB) for cause, mask in causes.items()],
    )

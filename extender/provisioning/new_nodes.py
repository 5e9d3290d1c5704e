"""Packing pods onto nodes that do not exist yet, by the rules that will apply once they do."""

from collections.abc import Iterable
from typing import NamedTuple

from extender.devices.requests import PodRequest
from extender.placement.ledger.bookings import Booking, combined, host_left, placement_on, rooms_left
from extender.placement.search.containers import allocations
from extender.provisioning.node_shapes import NodeShape
from extender.values.steps import Steps

_NOTHING = Booking("")


class Batch(NamedTuple):
    """New nodes that are filled alike. One is filled for all of them, so a large gang costs little."""

    shape: NodeShape
    copies: int
    booked: Booking = _NOTHING  # on each
    opened_for: str = ""  # a pod set of the demand that is being judged. Empty if they are on order already.


class Packed(NamedTuple):
    batches: list[Batch]
    own_pods: int  # those on nodes that are not on order yet


def first_that_holds(shapes: Iterable[NodeShape], request: PodRequest) -> Steps[NodeShape | None]:
    for shape in shapes:
        pods, _ = yield from _fill(shape, _NOTHING, request, 1)
        if pods:
            return shape
    return None


def pack(batches: Iterable[Batch], request: PodRequest, pods: int) -> Steps[Packed]:
    """Put up to this many equal pods onto the batches, in their order, splitting each where it fills up."""
    after, own_pods = [], 0
    for batch in batches:
        untouched = batch.copies
        while pods and untouched:
            on_each, booked = yield from _fill(batch.shape, batch.booked, request, pods)
            if not on_each:
                break
            copies = min(untouched, pods // on_each)
            after.append(batch._replace(copies=copies, booked=booked))
            own_pods += copies * on_each if batch.opened_for else 0
            pods -= copies * on_each
            untouched -= copies
        is_needless = batch.opened_for and batch.booked is _NOTHING
        if untouched and not is_needless:
            after.append(batch._replace(copies=untouched))
    return Packed(after, own_pods)


def _fill(shape: NodeShape, booked: Booking, request: PodRequest, most: int) -> Steps[tuple[int, Booking]]:
    """Add pods to one node until it is full. Return their number, and all that is booked then."""
    node = shape.node
    for pods in range(most):
        yield 1 + len(node.cards) // 8
        left = host_left(node, [booked])
        if any(left.get(resource, amount) < amount for resource, amount in request.host):
            return pods, booked
        allocation = next(allocations(node, rooms_left(node, [booked]), request), None)
        if allocation is None:
            return pods, booked
        booked = combined([booked, placement_on(node, request, allocation, "").booking])
    return most, booked

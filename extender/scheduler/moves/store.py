"""The ConfigMap in which the leader stores its moves and rests, for the next leader to go on with.

They cannot be annotations: a moved pod is deleted, and a tenant could forge one to have cards held.
"""

import logging
from collections.abc import Mapping

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from extender.consolidation.consolidator import Consolidator, MovePlan
from extender.consolidation.limits import History
from extender.consolidation.moves import Move
from extender.consolidation.waiting import WaitingWork
from extender.devices.allocations import CardUse
from extender.devices.instances import Instance
from extender.devices.settings import DeviceSettings
from extender.devices.vendors.protocol import Vendor
from extender.kube.client import Client
from extender.kube.resources import CONFIG_MAPS
from extender.placement.ledger.bookings import Booking
from extender.placement.ledger.entries import PodSetKey
from extender.queueing.model.status import Admission, PodSetAssignment
from extender.values.objects import Json, Key

log = logging.getLogger(__name__)

NAME = "vgpu-extender-moves"
_FIELD = "moves.json"


class _Stored(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True)


class _Place(_Stored):
    node: str
    host: dict[str, int]
    cards: list[tuple[str, str, int, int, int]]  # the vendor's count resource, UUID, slots, MiB and cores
    instances: dict[str, list[Instance]] | None = None  # by UUID, each a profile, start, size and layout
    whole_cards: dict[str, int]  # by count resource, those that a vendor's own plugin will choose


class _Quota(_Stored):
    cluster_queue: str
    pod_set: str
    flavors: dict[str, str]
    usage: dict[str, int]


class _Move(_Stored):
    namespace: str
    name: str
    uid: str
    controller: str
    old_node: str
    place: _Place
    quota: _Quota | None = None
    pod_set: tuple[str, str] | None = None  # the names of the Workload and of its pod set
    planned_at: float = 0


class _Plan(_Stored):
    namespace: str
    name: str
    uid: str
    is_workload: bool
    deadline: float
    moves: list[_Move]


class _State(_Stored):
    plans: list[_Plan] = []
    moved_at: list[float] = []
    rests: dict[str, float] = {}
    failures: dict[str, int] = {}


class MoveStore:
    """Reads the ConfigMap at a takeover, and writes it whenever what it should hold has changed."""

    def __init__(self, client: Client, namespace: str, devices: DeviceSettings) -> None:
        self._client = client
        self._key = Key(namespace, NAME)
        self._vendors = {vendor.count_resource: vendor for vendor in devices.vendors}
        self._stored: Json | None = None  # None if we do not know what is stored, or if nothing is
        self._text = ""

    async def load(self) -> tuple[list[MovePlan], History]:
        """Return what the last leader stored. What cannot be read is reported, and is as good as nothing."""
        self._stored = await self._client.find(CONFIG_MAPS, self._key)
        self._text = ((self._stored or {}).get("data") or {}).get(_FIELD) or _encode(_State())
        try:
            state = _State.model_validate_json(self._text)
            plans = [_read_plan(plan, self._vendors) for plan in state.plans]
        except (ValidationError, KeyError) as error:
            log.warning("cannot read ConfigMap %s, so its moves are not followed up: %r", self._key, error)
            return [], History()
        return plans, History(state.moved_at, state.rests, state.failures)

    async def save(self, consolidator: Consolidator) -> None:
        text = _encode(_state_of(consolidator))
        if text == self._text:
            return
        # If the write fails, the next one first finds out what has become of the object.
        stored, self._stored, self._text = self._stored, None, ""
        stored = stored or await self._client.find(CONFIG_MAPS, self._key)
        if stored is None:
            created = {"metadata": self._key._asdict(), "data": {_FIELD: text}}
            self._stored = await self._client.create(CONFIG_MAPS, created)
        else:
            self._stored = await self._client.replace(CONFIG_MAPS, stored | {"data": {_FIELD: text}})
        self._text = text


def _encode(state: _State) -> str:
    return state.model_dump_json(by_alias=True, exclude_none=True)


def _state_of(consolidator: Consolidator) -> _State:
    history, plans = consolidator.limits.history, []
    for plan in consolidator.plans:
        work, moves = plan.work, filter(consolidator.new_places.is_held, plan.moves)
        plans.append(
            _Plan(
                namespace=work.key.namespace,
                name=work.key.name,
                uid=work.uid,
                is_workload=work.is_workload,
                deadline=plan.deadline,
                moves=[_write_move(move) for move in moves],
            )
        )
    return _State(plans=plans, moved_at=history.moved_at, rests=history.rests, failures=history.failures)


def _write_move(move: Move) -> _Move:
    booking, quota = move.place, None
    if move.admission is not None:
        (own,) = move.admission.assignments
        quota = _Quota(
            cluster_queue=move.admission.cluster_queue,
            pod_set=own.pod_set,
            flavors=dict(own.flavors),
            usage=dict(own.usage),
        )
    place = _Place(
        node=booking.node,
        host=dict(booking.host),
        cards=[
            (use.vendor.count_resource, use.uuid, use.slots, use.memory_mib, use.cores)
            for use in booking.usage
        ],
        instances={use.uuid: list(use.instances) for use in booking.usage if use.instances} or None,
        whole_cards={vendor.count_resource: count for vendor, count in booking.unnamed},
    )
    return _Move(
        namespace=move.pod.namespace,
        name=move.pod.name,
        uid=move.uid,
        controller=move.controller,
        old_node=move.old_node,
        place=place,
        quota=quota,
        pod_set=(move.pod_set.workload.name, move.pod_set.pod_set) if move.pod_set else None,
        planned_at=move.planned_at,
    )


def _read_plan(plan: _Plan, vendors: Mapping[str, Vendor]) -> MovePlan:
    work = WaitingWork(Key(plan.namespace, plan.name), plan.uid, plan.is_workload)
    return MovePlan(work, [_read_move(move, vendors) for move in plan.moves], plan.deadline)


def _read_move(move: _Move, vendors: Mapping[str, Vendor]) -> Move:
    place, quota, admission = move.place, move.quota, None
    instances = place.instances or {}
    usage = tuple(CardUse(vendors[use[0]], *use[1:], tuple(instances.get(use[1], ()))) for use in place.cards)
    unnamed = tuple((vendors[resource], count) for resource, count in place.whole_cards.items())
    booking = Booking(place.node, move.namespace, tuple(place.host.items()), usage, unnamed)
    if quota is not None:
        admission = Admission(
            quota.cluster_queue, (PodSetAssignment(quota.pod_set, 1, quota.flavors, quota.usage),)
        )
    pod, pod_set = Key(move.namespace, move.name), None
    if move.pod_set is not None:
        workload, name = move.pod_set
        pod_set = PodSetKey(Key(move.namespace, workload), name)
    return Move(pod, move.uid, move.controller, move.old_node, booking, admission, pod_set, move.planned_at)

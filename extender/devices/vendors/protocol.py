"""What a vendor is: names and units, and the few things that its device plugin wants done in its own way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Protocol

from extender.devices.locks import NodeLock
from extender.values.objects import Json

if TYPE_CHECKING:  # Each of these has a `Vendor`.
    from extender.devices.allocations import Allocation, Asking, Handover
    from extender.devices.cards import Card
    from extender.devices.registration import NodeReport
    from extender.devices.slices import SliceRequest, WrittenRequest


class Additions(NamedTuple):
    """What the pod webhook writes for one container, so that its plugin finds what it expects."""

    resources: Mapping[str, int]
    variables: Mapping[str, str] = {}
    pod_annotations: Mapping[str, str] = {}


class Behaviour(Protocol):
    """All that a vendor does. Whether a slice fits a card is no part of it: `devices.fit` has that rule."""

    @property
    def lock(self) -> NodeLock | None:
        """The node lock that its plugin expects to be taken for a pod."""

    def read_cards(self, vendor: "Vendor", node: "NodeReport") -> "list[Card]":
        """Read a node's inventory, or raise a `RegistrationError`."""

    def round(
        self, vendor: "Vendor", containers: "Sequence[WrittenRequest]", annotations: Mapping[str, str]
    ) -> "list[SliceRequest]":
        """Turn what a pod's containers write into what the plugin will give, or raise a `RequestError`.

        It must return the same once the `additions` have been made, since they come after admission.
        """

    def additions(self, wanted: "SliceRequest", container: Json) -> Additions:
        """Say what a container still lacks for being given this."""

    def write_allocation(self, vendor: "Vendor", handover: "Handover") -> dict[str, str]:
        """Build the pod annotations from which the plugin learns a pod's cards."""

    def read_allocation(self, vendor: "Vendor", pod: Json, asking: "Asking") -> "Allocation":
        """Read them back from a bound pod, or raise an `AllocationError`."""

    def awaits_plugin(self, vendor: "Vendor", pod: Json) -> bool:
        """Whether the plugin may still look for this bound pod, and so needs the lock left as it is."""


class Sharing(Enum):
    """How the containers of one pod may lie on a node's cards."""

    FREELY = auto()
    EQUAL_SIZES = auto()  # Two may share a card only if their slices are equal.
    ONE_CARD = auto()  # All must be on the same card.


class Sweep(NamedTuple):
    """How a plugin frees what it made for a pod that has finished, but has not been deleted."""

    annotation: str  # It writes this on the pods that it has made something for.
    seconds: float  # the longest that it takes


class Variables(NamedTuple):
    """The environment variables through which HAMi's configuration reaches a vendor's containers."""

    priority: str = ""
    core_policy: str = ""
    visible_devices: str = ""
    no_devices: str = ""  # the value of `visible_devices` that hides all cards
    shared_with: str = ""  # how the resources begin of all the vendors that go by `visible_devices`


@dataclass(frozen=True, eq=False, repr=False)
class Vendor:
    """One maker's cards as HAMi presents them. An empty name means that the vendor has no such thing.

    Vendors are compared by identity, since the configuration makes each only once.
    """

    type_name: str  # what HAMi calls the vendor in allocation annotations
    noun: str  # what messages call a card
    behaviour: Behaviour

    count_resource: str
    memory_resource: str = ""
    cores_resource: str = ""
    percentage_resource: str = ""
    priority_resource: str = ""
    plain_resource: str = ""  # what the vendor's own plugin, which cannot slice, advertises

    # On nodes.
    register_annotation: str = ""
    score_annotation: str = ""
    node_mode_annotation: str = ""
    # On pods, written by us.
    to_allocate_annotation: str = ""
    allocated_annotation: str = ""
    handover_annotations: tuple[str, ...] = ()  # whatever else we and the plugin tell each other
    # On pods, written by their authors.
    use_type_annotation: str = ""
    nouse_type_annotation: str = ""
    use_uuid_annotation: str = ""
    nouse_uuid_annotation: str = ""
    numa_bind_annotation: str = ""
    mode_annotation: str = ""

    memory_factor: int = 1  # the MiB in one unit of `memory_resource`
    cores_per_card: int = 100  # A container that asks for so many has a card of that size to itself.
    default_count: int = 0
    default_memory_mib: int = 0
    default_cores: int = 0
    exclusive_default: bool = False  # a container that asks for all the memory gets all the cores too

    sharing: Sharing = Sharing.FREELY
    module_size: int = 1  # Several cards come only as whole groups of this many.
    advertises_count: bool = True  # If not, the kubelet counts units of memory and cores instead.
    plugin_chooses_cards: bool = False  # It serves a pod with no allocation too, from the idle cards.
    unlocks_early: bool = False  # Its plugin clears the node lock once it has served one container.
    sweep: Sweep | None = None
    consumes_allocated: bool = False  # Its plugin may empty that annotation, and leave `to_allocate` whole.
    is_further: bool = False  # Only HAMi's file brings it in, so a cluster may well use it without us.
    routes_whole_cards: bool = True  # If not, see `DeviceSettings.unrouted_resources`.

    variables: Variables = field(default_factory=Variables)
    overwrite_env: bool = False
    core_policy: str = "default"
    runtime_class_name: str = ""

    def __repr__(self) -> str:
        return self.type_name

    def module_of(self, index: int) -> int:
        """Number, from 1, the module of the card with this index. It is 0 if the vendor has no modules."""
        return index // self.module_size + 1 if self.module_size > 1 else 0

    @cached_property
    def sizing_resources(self) -> tuple[str, ...]:
        """The resources that give the size of a slice."""
        return tuple(filter(None, (self.memory_resource, self.percentage_resource, self.cores_resource)))

    @cached_property
    def resources(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.count_resource, *self.sizing_resources, self.priority_resource)))

    @cached_property
    def kubelet_resources(self) -> tuple[str, ...]:
        """The resources for which the kubelet calls the plugin."""
        return (self.count_resource,) if self.advertises_count else self.sizing_resources

    @cached_property
    def filter_annotations(self) -> tuple[str, ...]:
        """The annotations with which a pod chooses among the cards."""
        types = self.use_type_annotation, self.nouse_type_annotation
        uuids = self.use_uuid_annotation, self.nouse_uuid_annotation
        return tuple(filter(None, (*types, *uuids, self.mode_annotation, self.numa_bind_annotation)))

    @cached_property
    def node_annotations(self) -> tuple[str, ...]:
        """The annotations in which a node describes the cards."""
        keys = self.register_annotation, self.score_annotation, self.node_mode_annotation
        return tuple(filter(None, keys))

    @cached_property
    def allocation_annotations(self) -> tuple[str, ...]:
        """The annotations that only a scheduler or the plugin may write on a pod."""
        keys = self.to_allocate_annotation, self.allocated_annotation, *self.handover_annotations
        return tuple(filter(None, keys))

    @property
    def sets_variables_everywhere(self) -> bool:
        """Whether the configuration reaches the containers of pods without cards too."""
        return self.overwrite_env or self.core_policy in ("force", "disable")

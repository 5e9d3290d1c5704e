"""PersistentVolumeClaims, their volumes and their classes, and the nodes to which they tie a pod."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from itertools import islice
from typing import NamedTuple

from extender.placement.constraints.supply import ANY_NODE, Capacity, Offer, Supply, read_offer
from extender.placement.constraints.unmet import Constraint, Unmet
from extender.values.objects import Json, Key, annotations_of, labels_of
from extender.values.selectors import AffinityTerm, NodeRules, Requirement, parse_selector
from extender.values.storage import EphemeralVolume, VolumeRequest, read_volume_request

MAX_OFFERS = 5000  # With more free volumes or capacities in one class, any node is taken to have one.

_BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_NOT_BY_HAND = ("pv.kubernetes.io/bound-by-controller", "pv.kubernetes.io/provisioned-by")
_DEFAULT_CLASS = (
    "storageclass.kubernetes.io/is-default-class",
    "storageclass.beta.kubernetes.io/is-default-class",
)
_SUPPLIES_KEPT = 32
_VISITS_PER_UNIT_OF_WORK = 100
_NO_PROVISIONER = "kubernetes.io/no-provisioner"
# The labels that tie a volume to zones or regions, and those that a node may have in their place.
_ZONE_LABELS = {
    "topology.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region": "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region": "topology.kubernetes.io/region",
}
_IN_NO_ZONE = AffinityTerm(tuple(Requirement(key, "DoesNotExist") for key in _ZONE_LABELS), ())


class VolumeClaim(NamedTuple):
    volume: str = ""
    is_bound: bool = False
    request: VolumeRequest | None = None  # None once it is bound
    selected_node: str = ""  # where kube-scheduler has asked for its volume to be made
    for_one_pod: bool = False  # ReadWriteOncePod
    is_deleted: bool = False
    is_lost: bool = False


class Volume(NamedTuple):
    claim: Key | None  # that it is bound to or reserved for. Its name is empty once it is released.
    nodes: tuple[tuple[Constraint, NodeRules], ...]  # A node must meet them all.
    offer: Offer | None = None  # if it is free
    is_reserved_by_hand: bool = False


class StorageClass(NamedTuple):
    waits_for_consumer: bool
    nodes: NodeRules | None  # on which it can make volumes, if not on all
    provisioner: str = ""
    default_since: str = ""  # If it is marked as the default, when it was created.


class Tie(NamedTuple):
    """The nodes to which a claim limits its pods, and what to say of the others."""

    unmet: Unmet
    nodes: NodeRules | None  # None: no node will do.


class _Unbound:
    """The offers of one revision, arranged for the claims that look for a volume."""

    def __init__(self, volumes: "Volumes") -> None:
        self.revision = volumes.revision
        self.free: dict[str, list[Offer]] = defaultdict(list)  # by class
        self.reserved: set[Key] = set()  # the claims that a volume names
        self.reserved_by_hand: dict[str, list[Key]] = defaultdict(list)  # the same in part, by namespace
        self._supplies: dict[Hashable, Supply] = {}
        for claim, _, offer, by_hand in volumes.volumes.values():
            if offer is not None:
                self.free[offer.storage_class].append(offer)
            elif claim is not None:
                self.reserved.add(claim)
                if by_hand:
                    self.reserved_by_hand[claim.namespace].append(claim)

    def supply(self, key: Hashable, count: Callable[[], Supply]) -> Supply:
        """Return what was counted for the key, and forget the one that has been unused for longest."""
        supply = self._supplies[key] = self._supplies.pop(key) if key in self._supplies else count()
        if len(self._supplies) > _SUPPLIES_KEPT:
            del self._supplies[next(iter(self._supplies))]
        return supply


class Volumes:
    """What is known of the cluster's storage. A placer and its simulations share one."""

    def __init__(self) -> None:
        self.are_known = False  # If not, volumes are not checked.
        self.claims: dict[Key, VolumeClaim] = {}
        self.volumes: dict[str, Volume] = {}
        self.classes: dict[str, StorageClass] = {}
        self.capacities: dict[Key, Capacity] = {}
        self.reports_capacity: dict[str, bool] = {}  # by CSIDriver
        self.revision = 0  # Whoever changes one of the above adds to it.
        self._unbound: _Unbound | None = None
        self._visited = 0

    def take_work(self) -> int:
        """Return the work that going through volumes has taken since the last call, for `Steps`."""
        visited, self._visited = self._visited, 0
        return visited // _VISITS_PER_UNIT_OF_WORK

    def for_one_pod(self, namespace: str, names: Iterable[str]) -> list[Key]:
        """List those of a pod's claims that no two pods may use at once."""
        keys = [Key(namespace, name) for name in names]
        return [key for key in keys if key in self.claims and self.claims[key].for_one_pod]

    def ties(self, key: Key) -> list[Tie]:
        """Work out where a pod with this claim may run."""

        def nowhere(constraint: Constraint) -> list[Tie]:
            return [Tie(Unmet(constraint, key.name), None)]

        claim = self.claims.get(key)
        if claim is None:
            return nowhere(Constraint.VOLUME_CLAIM_MISSING) if self.are_known else []
        if claim.is_deleted:
            return nowhere(Constraint.VOLUME_CLAIM_DELETED)
        if claim.is_lost or (claim.is_bound and claim.volume not in self.volumes):
            return nowhere(Constraint.VOLUME_MISSING) if self.are_known else []
        if claim.is_bound:
            return [Tie(Unmet(why, key.name), nodes) for why, nodes in self.volumes[claim.volume].nodes]
        storage_class = self.classes.get(claim.request.storage_class or "") if claim.request else None
        if claim.request is None or storage_class is None or not storage_class.waits_for_consumer:
            return nowhere(Constraint.VOLUME_CLAIM_UNBOUND) if self.are_known else []
        if claim.volume and not claim.selected_node:  # Whoever named the volume has not waited for a pod.
            return nowhere(Constraint.VOLUME_CLAIM_UNBOUND)
        unmet = Unmet(Constraint.VOLUME_PROVISIONING, key.name)
        if not claim.selected_node:
            if key in self._offers().reserved:  # It is about to be bound.
                return []
            return self._ties_of_unbound(unmet, claim.request, self._free(claim.request))
        named = Requirement("metadata.name", "In", (claim.selected_node,))
        ties = [Tie(unmet, storage_class.nodes)] if storage_class.nodes else []
        return [*ties, Tie(unmet, NodeRules(terms=(AffinityTerm((), (named,)),)))]

    def ephemeral_ties(self, namespace: str, volume: EphemeralVolume) -> tuple[list[Tie], Supply | None]:
        """Work out where a pod's new claim could be served, and by which volumes if none can be made."""
        request = self._with_class(volume.request)
        storage_class = self.classes.get(request.storage_class or "")
        if storage_class is None or not storage_class.waits_for_consumer:
            return [], None
        by_hand = self._offers().reserved_by_hand.get(namespace, ())
        if any(claim.name.endswith(f"-{volume.name}") for claim in by_hand):
            return [], None  # It may be meant for one of these pods.
        unmet, supply = Unmet(Constraint.VOLUME_PROVISIONING, volume.name), self._free(request)
        is_finite = self.are_known and storage_class.provisioner == _NO_PROVISIONER and not supply.is_unknown
        return self._ties_of_unbound(unmet, request, supply), supply if is_finite else None

    def finite_supply(self, key: Key) -> Supply | None:
        """Return the free volumes of which an unbound claim needs one. Equal claims get the same object."""
        claim = self.claims[key]
        if not self.are_known or claim.request is None or claim.selected_node:
            return None
        storage_class = self.classes.get(claim.request.storage_class or "")
        if (
            storage_class is None
            or storage_class.provisioner != _NO_PROVISIONER
            or key in self._offers().reserved
        ):
            return None
        supply = self._free(claim.request)
        return None if supply.is_unknown else supply

    def _with_class(self, request: VolumeRequest) -> VolumeRequest:
        """Give a request that names no class the default one. Of several, Kubernetes takes the newest."""
        if request.storage_class is not None:
            return request
        marked = sorted(name for name, each in self.classes.items() if each.default_since)
        newest = max(marked, key=lambda name: self.classes[name].default_since, default="")
        return request._replace(storage_class=newest)

    def _ties_of_unbound(self, unmet: Unmet, request: VolumeRequest, existing: Supply) -> list[Tie]:
        """A node must reach one of the `existing` volumes, or else the class must be able to make one."""
        if not self.are_known:
            return []
        storage_class = self.classes[request.storage_class or ""]
        conditions: list[tuple[AffinityTerm, ...]] = []
        if storage_class.provisioner == _NO_PROVISIONER:
            conditions.append(())
        if storage_class.nodes:
            conditions.append(storage_class.nodes.terms)
        if self.reports_capacity.get(storage_class.provisioner):
            conditions.append(self._with_capacity(request).terms)
        alternatives = [(*terms, *existing.terms) for terms in conditions]
        return [Tie(unmet, NodeRules(terms=terms) if terms else None) for terms in alternatives]

    def _free(self, request: VolumeRequest) -> Supply:
        offers = self._offers().free.get(request.storage_class or "", [])
        if len(offers) > MAX_OFFERS:
            return Supply.unknown()

        def count() -> Supply:
            self._visited += len(offers)
            return Supply(each.reach for each in offers if each.serves(request))

        return self._offers().supply(request, count)

    def _with_capacity(self, request: VolumeRequest) -> Supply:
        def count() -> Supply:
            of_class = (
                each for each in self.capacities.values() if each.storage_class == request.storage_class
            )
            self._visited += len(self.capacities)
            found = list(islice(of_class, MAX_OFFERS + 1))
            if len(found) > MAX_OFFERS:
                return Supply.unknown()
            return Supply(each.reach for each in found if each.largest_volume >= request.size)

        return self._offers().supply((request.storage_class, request.size), count)

    def _offers(self) -> _Unbound:
        if self._unbound is None or self._unbound.revision != self.revision:
            self._unbound = _Unbound(self)
            self._visited += len(self.volumes)
        return self._unbound


def read_volume_claim(obj: Json) -> VolumeClaim:
    spec, annotations = obj["spec"], annotations_of(obj)
    is_bound = bool(spec.get("volumeName")) and _BIND_COMPLETED in annotations
    return VolumeClaim(
        volume=spec.get("volumeName", ""),
        is_bound=is_bound,
        request=None if is_bound else read_volume_request(obj),
        selected_node=annotations.get(_SELECTED_NODE, ""),
        for_one_pod="ReadWriteOncePod" in (spec.get("accessModes") or ()),
        is_deleted="deletionTimestamp" in obj["metadata"],
        is_lost=(obj.get("status") or {}).get("phase") == "Lost",
    )


def read_volume(obj: Json) -> Volume:
    spec, labels = obj["spec"], labels_of(obj)
    nodes = []
    if required := (spec.get("nodeAffinity") or {}).get("required"):
        terms = tuple(map(_volume_term, required["nodeSelectorTerms"]))
        nodes.append((Constraint.VOLUME_NODE_AFFINITY, NodeRules(terms=terms)))
    for key, newer_key in _ZONE_LABELS.items():
        zones = tuple(labels.get(key, "").split("__"))
        if all(zones):
            by_own_key = AffinityTerm((Requirement(key, "In", zones),), ())
            by_newer = AffinityTerm(
                (Requirement(key, "DoesNotExist"), Requirement(newer_key, "In", zones)), ()
            )
            nodes.append((Constraint.VOLUME_ZONE, NodeRules(terms=(by_own_key, by_newer, _IN_NO_ZONE))))
    reference, annotations = spec.get("claimRef"), annotations_of(obj)
    if not reference:
        return Volume(None, tuple(nodes), None if "deletionTimestamp" in obj["metadata"] else read_offer(obj))
    is_released = (obj.get("status") or {}).get("phase") in ("Released", "Failed")
    claim = Key(reference.get("namespace", ""), "" if is_released else reference.get("name", ""))
    by_hand = not is_released and annotations.keys().isdisjoint(_NOT_BY_HAND)
    return Volume(claim, tuple(nodes), None, by_hand)


def _volume_term(term: Json) -> AffinityTerm:
    """Read a term of a volume's node affinity. kube-scheduler compares only the node's labels with it."""
    labels = parse_selector(term)
    return ANY_NODE if term.get("matchFields") and not labels else AffinityTerm(labels, ())


def read_storage_class(obj: Json) -> StorageClass:
    terms = []
    for topology in obj.get("allowedTopologies") or ():
        expressions = topology.get("matchLabelExpressions") or ()
        labels = tuple(Requirement(each["key"], "In", tuple(each["values"])) for each in expressions)
        terms.append(AffinityTerm(labels, ()))
    is_default = any(annotations_of(obj).get(key) == "true" for key in _DEFAULT_CLASS)
    is_limited = terms and obj.get("provisioner") != _NO_PROVISIONER
    return StorageClass(
        waits_for_consumer=obj.get("volumeBindingMode") == "WaitForFirstConsumer",
        nodes=NodeRules(terms=tuple(terms)) if is_limited else None,
        provisioner=obj.get("provisioner", ""),
        default_since=obj["metadata"].get("creationTimestamp", "0") if is_default else "",
    )

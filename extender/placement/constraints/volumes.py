"""PersistentVolumeClaims, their volumes and their classes, and the nodes to which they tie a pod."""

from collections.abc import Iterable
from typing import NamedTuple

from extender.placement.constraints.unmet import Constraint, Unmet
from extender.values.objects import Json, Key, annotations_of, labels_of
from extender.values.selectors import AffinityTerm, NodeRules, Requirement, parse_selector

_BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_BETA_CLASS = "volume.beta.kubernetes.io/storage-class"
_NO_PROVISIONER = "kubernetes.io/no-provisioner"
# The labels that tie a volume to zones or regions, and those that a node may have in their place.
_ZONE_LABELS = {
    "topology.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region": "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region": "topology.kubernetes.io/region",
}
_IN_NO_ZONE = AffinityTerm(tuple(Requirement(key, "DoesNotExist") for key in _ZONE_LABELS), ())
_ANY_NODE = AffinityTerm((), (Requirement("metadata.name", "NotIn"),))


class VolumeClaim(NamedTuple):
    volume: str = ""
    is_bound: bool = False
    storage_class: str = ""
    selected_node: str = ""  # where kube-scheduler has asked for its volume to be made
    for_one_pod: bool = False  # ReadWriteOncePod
    is_deleted: bool = False
    is_lost: bool = False


class Volume(NamedTuple):
    claim_namespace: str
    nodes: tuple[tuple[Constraint, NodeRules], ...]  # A node must meet them all.


class StorageClass(NamedTuple):
    waits_for_consumer: bool
    nodes: NodeRules | None  # on which it can make volumes, if not on all


class Tie(NamedTuple):
    """The nodes to which a claim limits its pods, and what to say of the others."""

    unmet: Unmet
    nodes: NodeRules | None  # None: no node will do.


class Volumes:
    """What is known of the cluster's storage. A placer and its simulations share one."""

    def __init__(self) -> None:
        self.are_known = False  # If not, volumes are not checked.
        self.claims: dict[Key, VolumeClaim] = {}
        self.volumes: dict[str, Volume] = {}
        self.classes: dict[str, StorageClass] = {}
        self.revision = 0  # Whoever changes one of the above adds to it.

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
        storage_class = self.classes.get(claim.storage_class)
        if storage_class is None or not storage_class.waits_for_consumer:
            return nowhere(Constraint.VOLUME_CLAIM_UNBOUND) if self.are_known else []
        if claim.volume and not claim.selected_node:  # Whoever named the volume has not waited for a pod.
            return nowhere(Constraint.VOLUME_CLAIM_UNBOUND)
        unmet = Unmet(Constraint.VOLUME_PROVISIONING, key.name)
        ties = [Tie(unmet, storage_class.nodes)] if storage_class.nodes else []
        if claim.selected_node:
            named = Requirement("metadata.name", "In", (claim.selected_node,))
            ties.append(Tie(unmet, NodeRules(terms=(AffinityTerm((), (named,)),))))
        return ties


def read_volume_claim(obj: Json) -> VolumeClaim:
    spec, annotations = obj["spec"], annotations_of(obj)
    return VolumeClaim(
        volume=spec.get("volumeName", ""),
        is_bound=bool(spec.get("volumeName")) and _BIND_COMPLETED in annotations,
        storage_class=annotations.get(_BETA_CLASS, spec.get("storageClassName") or ""),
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
    return Volume((spec.get("claimRef") or {}).get("namespace", ""), tuple(nodes))


def _volume_term(term: Json) -> AffinityTerm:
    """Read a term of a volume's node affinity. kube-scheduler compares only the node's labels with it."""
    labels = parse_selector(term)
    return _ANY_NODE if term.get("matchFields") and not labels else AffinityTerm(labels, ())


def read_storage_class(obj: Json) -> StorageClass:
    terms = []
    for topology in obj.get("allowedTopologies") or ():
        expressions = topology.get("matchLabelExpressions") or ()
        labels = tuple(Requirement(each["key"], "In", tuple(each["values"])) for each in expressions)
        terms.append(AffinityTerm(labels, ()))
    is_limited = terms and obj.get("provisioner") != _NO_PROVISIONER
    return StorageClass(
        waits_for_consumer=obj.get("volumeBindingMode") == "WaitForFirstConsumer",
        nodes=NodeRules(terms=tuple(terms)) if is_limited else None,
    )

"""Reading a pod's hard constraints: pod affinity, topology spread, host ports and volumes."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any
from weakref import WeakValueDictionary

import orjson

from extender.values.objects import Json, annotations_of, labels_of
from extender.values.pod_rules import (
    ANY_ADDRESS,
    NO_RULES,
    HostPort,
    Labels,
    PodConstraints,
    PodRules,
    PodTerm,
    ReplicaClaims,
    Spread,
)
from extender.values.quota_use import QuotaUse
from extender.values.selectors import Requirement, Selector, parse_selector
from extender.values.storage import DISK_KINDS, EphemeralVolume, read_disks, read_volume_request

REPLICA_CLAIMS = "vgpu-extender/replica-claims"

# Pod affinity, anti-affinity and topology spread count together.
MAX_TERMS = 16
MAX_REQUIREMENTS = 128
MAX_VALUES = 2000
MAX_PORTS = 1024
MAX_VOLUME_CLAIMS = 64
MAX_DISKS = 64
MAX_EPHEMERAL_VOLUMES = 8
MAX_LABELS = 256
MAX_TEXT_LENGTH = 317  # that of a label's key

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_VOLUME_KINDS = DISK_KINDS | {"persistentVolumeClaim", "ephemeral"}
_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")
_TERMS = "pod affinity, anti-affinity and topology spread"
_MAX_SHARED_LABELS = 32  # The table of shared labels outlives their pods, so long lists stay out of it.

_shared_terms: WeakValueDictionary[object, PodTerm] = WeakValueDictionary()
_shared_rules: WeakValueDictionary[object, PodRules] = WeakValueDictionary()


class ConstraintsError(ValueError):
    """A pod's constraints are invalid or past a limit. The message names which."""


def constraint_fields(spec: Json) -> Json:
    """Return the parts of a pod's spec that `read_constraints` reads, or nothing if it has no constraints."""
    return _term_fields(spec) | _port_fields(spec) | _volume_fields(spec, of_template=True)


def read_constraints(pod: Json, namespace: str, quota_use: QuotaUse | None = None) -> PodConstraints:
    """Read a template, or raise a `ConstraintsError`. Its spec may be cut down to `constraint_fields`."""
    labels = labels_of(pod)
    _check_limit(len(labels), MAX_LABELS, "a pod", "labels")
    _check_texts([*labels, *labels.values()], "a label")
    fields, replica_claims = constraint_fields(pod.get("spec") or {}), _replica_claims(pod)
    rules = _rules(fields, namespace, labels, replica_claims) if fields or replica_claims else NO_RULES
    return PodConstraints(namespace, _shared_labels(labels), rules, quota_use)


def read_stored_constraints(pod: Json, namespace: str, quota_use: QuotaUse | None = None) -> PodConstraints:
    """Read a pod that exists. No limit refuses it: whichever part of it is past one is left out."""
    labels, spec = labels_of(pod), pod["spec"]
    if len(labels) > MAX_LABELS:
        labels = dict(islice(labels.items(), MAX_LABELS))
    fields: Json = {}
    for read_part in (_term_fields, _port_fields, _volume_fields):
        try:
            fields |= read_part(spec)
        except ConstraintsError:
            continue
    # The API server has put its matchLabelKeys into its selectors, so its labels of today play no part.
    rules = _rules(fields, namespace, {}, None) if fields else NO_RULES
    return PodConstraints(namespace, _shared_labels(labels), rules, quota_use)


def _term_fields(spec: Json) -> Json:
    """Cut out the required pod affinity and anti-affinity, and the spread that must be kept."""
    affinity, spreads = spec.get("affinity"), spec.get("topologySpreadConstraints") or ()
    if not affinity and not spreads:
        return {}
    fields: Json = {}
    terms = [each for each in spreads if each.get("whenUnsatisfiable") != "ScheduleAnyway"]
    if terms:
        fields["topologySpreadConstraints"] = list(terms)
    for kind in ("podAffinity", "podAntiAffinity"):
        if required := ((affinity or {}).get(kind) or {}).get(_REQUIRED):
            fields.setdefault("affinity", {})[kind] = {_REQUIRED: required}
            terms += required
    _check_terms(terms)
    return fields


def _port_fields(spec: Json) -> Json:
    """Cut out the host ports of the containers that keep running, as those of one container."""
    containers, ports = spec.get("containers") or [], []
    if first := spec.get("initContainers"):
        containers = [each for each in first if each.get("restartPolicy") == "Always"] + containers
    for container in containers:
        for port in container.get("ports") or ():
            # On the host's network every port is a host port, though a template does not say so.
            if number := port.get("hostPort") or (spec.get("hostNetwork") and port.get("containerPort")):
                protocol, address = port.get("protocol") or "TCP", port.get("hostIP") or ANY_ADDRESS
                ports.append({"hostPort": int(number), "protocol": protocol, "hostIP": address})
                if len(ports) > MAX_PORTS:
                    raise ConstraintsError(f"a pod may have at most {MAX_PORTS} host ports")
    if not ports:
        return {}
    _check_texts([port[name] for port in ports for name in ("protocol", "hostIP")], "a host port")
    return {"containers": [{"ports": ports}]}


def _volume_fields(spec: Json, *, of_template: bool = False) -> Json:
    """Cut out the claims, the first few disks and, of a template, the first few ephemeral volumes."""
    volumes = [each for each in spec.get("volumes") or () if not _VOLUME_KINDS.isdisjoint(each)]
    if not volumes:
        return {}
    claims = [each["persistentVolumeClaim"] for each in volumes if each.get("persistentVolumeClaim")]
    _check_limit(len(claims), MAX_VOLUME_CLAIMS, "a pod", "PersistentVolumeClaims")
    names = [claim.get("claimName") for claim in claims]
    _check_texts(names, "a claimName")
    kept = [{"persistentVolumeClaim": {"claimName": name}} for name in names]
    kept += [each for each in volumes if not DISK_KINDS.isdisjoint(each)][:MAX_DISKS]
    if of_template:
        kept += [each for each in volumes if each.get("ephemeral")][:MAX_EPHEMERAL_VOLUMES]
    return {"volumes": kept} if kept else {}


def _ephemeral_volumes(volumes: list[Json]) -> Iterator[EphemeralVolume]:
    for volume in volumes:
        claim = (volume.get("ephemeral") or {}).get("volumeClaimTemplate")
        if claim and not (claim.get("spec") or {}).get("volumeName"):
            yield EphemeralVolume(str(volume.get("name"))[:MAX_TEXT_LENGTH], read_volume_request(claim))


def _replica_claims(pod: Json) -> ReplicaClaims | None:
    text = annotations_of(pod).get(REPLICA_CLAIMS)
    if not text:
        return None
    try:
        given = orjson.loads(text)
        prefixes, start = given["prefixes"][:], int(given.get("start") or 0)
    except (KeyError, TypeError, ValueError) as error:
        raise ConstraintsError(f"{REPLICA_CLAIMS} must be JSON with prefixes and a start") from error
    _check_limit(len(prefixes), MAX_VOLUME_CLAIMS, "a StatefulSet", "volumeClaimTemplates")
    _check_texts(prefixes, f"a prefix in {REPLICA_CLAIMS}")
    return ReplicaClaims(tuple(prefixes), start) if prefixes else None


def _rules(
    fields: Json, namespace: str, labels: Mapping[str, str], replica_claims: ReplicaClaims | None
) -> PodRules:
    """Build the rules from `constraint_fields`. `labels` give the values of any matchLabelKeys."""

    def terms(kind: str) -> tuple[PodTerm, ...]:
        written = fields.get("affinity", {}).get(kind, {}).get(_REQUIRED, ())
        return tuple(_term(each, namespace, labels) for each in written)

    ports = [port for container in fields.get("containers", ()) for port in container["ports"]]
    volumes = fields.get("volumes", [])
    claims = [
        each["persistentVolumeClaim"]["claimName"] for each in volumes if each.get("persistentVolumeClaim")
    ]
    has_others = len(volumes) > len(claims)
    disks = read_disks(volumes) if has_others else None
    parts = (
        terms("podAffinity"),
        terms("podAntiAffinity"),
        tuple(_spread(each, namespace, labels) for each in fields.get("topologySpreadConstraints", ())),
        frozenset(HostPort(port["protocol"], port["hostPort"], port["hostIP"]) for port in ports),
        tuple(dict.fromkeys(claims)),
        replica_claims,
        tuple(_ephemeral_volumes(volumes)) if has_others else (),
        disks if disks and disks.named else None,
    )
    return _shared_rules.setdefault(parts, PodRules(*parts))


def _term(term: Json, namespace: str, labels: Mapping[str, str]) -> PodTerm:
    named, selecting = term.get("namespaces") or (), term.get("namespaceSelector")
    return _shared_term(
        term["topologyKey"],
        _pod_selector(term, labels),
        frozenset(named if named or selecting is not None else [namespace]),
        None if selecting is None else parse_selector(selecting),
    )


def _spread(constraint: Json, namespace: str, labels: Mapping[str, str]) -> Spread:
    return Spread(
        _shared_term(constraint["topologyKey"], _pod_selector(constraint, labels), frozenset([namespace])),
        max_skew=_positive(constraint, "maxSkew"),
        min_domains=_positive(constraint, "minDomains"),
        honours_node_affinity=constraint.get("nodeAffinityPolicy") != "Ignore",
        honours_taints=constraint.get("nodeTaintsPolicy") == "Honor",
    )


def _positive(constraint: Json, name: str) -> int:
    number = 1 if constraint.get(name) is None else constraint[name]
    if not isinstance(number, int) or not 0 < number < 2**31:
        raise ConstraintsError(f"the {name} of a topology spread constraint must be a number, 1 or more")
    return number


def _pod_selector(term: Json, labels: Mapping[str, str]) -> Selector | None:
    """Read a term's selector, with its matchLabelKeys and mismatchLabelKeys as the API server adds them."""
    if term.get("labelSelector") is None:
        return None
    added = [
        Requirement(key, operator, (labels[key],))
        for name, operator in (("mismatchLabelKeys", "NotIn"), ("matchLabelKeys", "In"))
        for key in term.get(name) or ()
        if key in labels
    ]
    # A pod from a dry run has them already, with the values that its labels had then.
    replaced = {(each.key, each.operator) for each in added}
    written = parse_selector(term["labelSelector"])
    return (*(each for each in written if (each.key, each.operator) not in replaced), *added)


def _check_terms(terms: Sequence[Json]) -> None:
    """Check the size and the form of terms before anything is built from them."""
    _check_limit(len(terms), MAX_TERMS, _TERMS, "terms")
    selectors = [term.get(name) or {} for term in terms for name in ("labelSelector", "namespaceSelector")]
    equalities = [selector.get("matchLabels") or {} for selector in selectors]
    lists = [selector.get("matchExpressions") or () for selector in selectors]
    keys = [term.get(name) or () for term in terms for name in ("matchLabelKeys", "mismatchLabelKeys")]
    _check_limit(sum(map(len, (*equalities, *lists, *keys))), MAX_REQUIREMENTS, _TERMS, "requirements")
    expressions = [expression for each in lists for expression in each]
    values = [each.get("values") or () for each in expressions]
    values += [term.get("namespaces") or () for term in terms]
    _check_limit(sum(map(len, values)), MAX_VALUES, _TERMS, "values")
    if not all(term.get("topologyKey") for term in terms):
        raise ConstraintsError(f"each term of {_TERMS} needs a topologyKey")
    if not all(each.get("operator") in _OPERATORS for each in expressions):
        raise ConstraintsError(f"the operators of {_TERMS} are {', '.join(_OPERATORS)}")
    texts = [term["topologyKey"] for term in terms] + [each.get("key") for each in expressions]
    for each in (*keys, *values, *equalities, *(equal.values() for equal in equalities)):
        texts += each
    _check_texts(texts, f"a key or value of {_TERMS}")


def _check_texts(texts: Sequence[Any], what: str) -> None:
    if set(map(type, texts)) - {str} or max(map(len, texts), default=0) > MAX_TEXT_LENGTH:
        raise ConstraintsError(f"{what} must be text of at most {MAX_TEXT_LENGTH} characters")


def _check_limit(count: int, most: int, what: str, unit: str) -> None:
    if count > most:
        raise ConstraintsError(f"{what} may have at most {most} {unit}, not {count}")


def _shared_term(
    topology_key: str,
    selector: Selector | None,
    namespaces: frozenset[str],
    selecting: Selector | None = None,
) -> PodTerm:
    parts = topology_key, selector, namespaces, selecting
    return _shared_terms.setdefault(parts, PodTerm(*parts))


def _shared_labels(labels: Mapping[str, str]) -> Labels:
    """Return one object for equal sets of labels. Sets that differ still share the labels that do not."""
    pairs = tuple(labels.items())
    return _shared_set(pairs) if len(pairs) <= _MAX_SHARED_LABELS else tuple(sorted(pairs))


@lru_cache(maxsize=1024)
def _shared_set(pairs: Labels) -> Labels:
    return tuple(map(_shared_label, sorted(pairs)))


@lru_cache(maxsize=8192)
def _shared_label(label: tuple[str, str]) -> tuple[str, str]:
    return label

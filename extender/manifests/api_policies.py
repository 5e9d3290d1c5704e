"""Admission policies for the rules of Kueue's kinds that a CRD cannot express."""

from extender.kube import resources
from extender.manifests.crds import VERSIONS
from extender.manifests.registration import match_constraints, rule
from extender.queueing import keys
from extender.values.objects import Json
from extender.values.quantities import CARDS

_WAS_RESERVED = "has(oldObject.status) && has(oldObject.status.admission)"
_IS_ELASTIC = f"object.metadata.?annotations[?'{keys.ELASTIC_JOB}'].orValue('') == 'true'"


def api_policies() -> list[Json]:
    return [*_arithmetic_policies(), *_size_policies()]


def _arithmetic_policies() -> list[Json]:
    """Build the admission policies for the rules that do arithmetic on many quantities.

    A CRD's rules must fit a worst-case estimate, and before Kubernetes 1.34 that takes each quantity to be as
    long as a whole request. A policy is charged only for the work that it really does.
    """
    return [
        *_policy(
            "lending-limits",
            rule(resources.CLUSTER_QUEUES.api_version, ["clusterqueues"], ["CREATE", "UPDATE"]),
            when="has(object.spec.resourceGroups)",
            check="object.spec.resourceGroups.all(g, g.flavors.all(f, f.resources.all(r, !has(r.lendingLimit)"
            " || !quantity(string(r.lendingLimit)).isGreaterThan(quantity(string(r.nominalQuota))))))",
            message="spec.resourceGroups: lendingLimit must be less than or equal to the nominalQuota",
        ),
        *_policy(
            "resource-usage",
            rule(resources.WORKLOADS.api_version, ["workloads/status"], ["UPDATE"]),
            when=f"has(object.status) && has(object.status.admission) && !({_WAS_RESERVED})",
            # Quantities cannot be divided, and floats are exact only up to 2^53.
            check="object.status.admission.podSetAssignments.all(a,"
            " !has(a.count) || a.count <= 1 || !has(a.resourceUsage) || a.resourceUsage.all(name,"
            " [quantity(string(a.resourceUsage[name])).asApproximateFloat()"
            f" * (name in ['cpu', '{CARDS}'] ? 1000.0 : 1.0)]"
            ".all(amount, amount > 4e15 || int(amount + 0.5) % a.count == 0)))",
            message="status.admission.podSetAssignments: each resourceUsage must be a multiple of the count",
        ),
    ]


def _size_policies() -> list[Json]:
    """Build the policies that let only an elastic Workload grow. A CRD's rules cannot see annotations."""
    assignments = "status.admission.podSetAssignments"
    old_count = "oldObject.spec.podSets.filter(p, p.name == old.name)[0].count"
    old_reclaimable = (
        "oldObject.status.?reclaimablePods.orValue([]).filter(r, r.name == new.name).map(r, r.count)"
    )
    same_size = (
        f"new.?count.orValue({old_count}) == old.?count.orValue({old_count})"
        f" && {_same_amounts('new.?resourceUsage.orValue({})', 'old.?resourceUsage.orValue({})')}"
    )
    return [
        *_policy(
            "workload-size",
            rule(resources.WORKLOADS.api_version, ["workloads"], ["UPDATE"]),
            when=f"object.metadata.generation != oldObject.metadata.generation && {_WAS_RESERVED}",
            # What a shrinking Workload has given up may be another's by now, so it cannot just grow back.
            check="object.spec.podSets.all(new, oldObject.spec.podSets.all(old,"
            f" new.name != old.name || new.count <= old.count || {_IS_ELASTIC}"
            f" && oldObject.{assignments}.all(a, a.name != new.name"
            f" || a.?count.orValue(0) + ({old_reclaimable} + [0])[0] <= old.count)))",
            message="spec.podSets: only a lower count is allowed while quota is reserved; "
            "an elastic Workload may grow once its admission has followed its last shrinking",
        ),
        *_policy(
            "admission",
            rule(resources.WORKLOADS.api_version, ["workloads/status"], ["UPDATE"]),
            when=f"{_WAS_RESERVED} && has(object.status) && has(object.status.admission)"
            " && object.status.admission != oldObject.status.admission",
            # The topology of an assignment is free to change: it may come late, and nodes get replaced.
            # Go clients leave out empty maps, and respell quantities.
            check=f"object.{assignments}.all(new, oldObject.{assignments}.all(old, new.name != old.name"
            " || new.?flavors.orValue({}) == old.?flavors.orValue({})"
            f" && ({_IS_ELASTIC} || {same_size})))",
            message="status.admission: field is immutable: it can only be set or cleared",
        ),
    ]


def _same_amounts(new: str, old: str) -> str:
    """Write the CEL for whether two maps have equal quantities."""
    return (
        f"size({new}) == size({old}) && {new}.all(name, name in {old}"
        f" && quantity(string({new}[name])).compareTo(quantity(string({old}[name]))) == 0)"
    )


def _policy(name: str, matches: Json, *, when: str, check: str, message: str) -> list[Json]:
    """Build a policy and its binding. It matches both versions, so that the check needs no conversion."""
    name = f"vgpu-extender-{name}"
    specs = {
        "ValidatingAdmissionPolicy": {
            "failurePolicy": "Fail",
            "matchConstraints": match_constraints([matches | {"apiVersions": [*VERSIONS]}]),
            "matchConditions": [{"name": "applies", "expression": when}],
            "validations": [{"expression": check, "message": message}],
        },
        "ValidatingAdmissionPolicyBinding": {"policyName": name, "validationActions": ["Deny"]},
    }
    return [
        {
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": kind,
            "metadata": {"name": name},
            "spec": spec,
        }
        for kind, spec in specs.items()
    ]

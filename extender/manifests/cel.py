"""Pieces of CEL for the guards and the webhooks' conditions. `root` is `object` or `oldObject`."""

import json
from collections.abc import Iterable

from extender.queueing import keys

CREATING = "oldObject == null"
BY_KUBELET = "'system:nodes' in request.userInfo.groups"


def entry(root: str, section: str, key: str) -> str:
    return f"{root}.?metadata.?{section}[?'{key}']"


def untouched(section: str, names: Iterable[str], path: str = "") -> str:
    """Test that these labels or annotations are as they were or, in a new object, absent."""
    now, before = (f"{root}{path}.?metadata.?{section}[?key]" for root in ("object", "oldObject"))
    return f"{json.dumps([*names])}.all(key, {CREATING} ? !{now}.hasValue() : {now} == {before})"


def new_or_changed(parts: Iterable[str]) -> str:
    """Test that the object is new, or that one of these parts of it has changed."""
    changes = (f"object.{part} != oldObject.{part}" for part in parts)
    return f"({' || '.join((CREATING, *changes))})"


def gated(root: str, gate: str = keys.ADMISSION_GATE) -> str:
    return f"{root}.spec.?schedulingGates.orValue([]).exists(gate, gate.name == '{gate}')"


def controllers_of(root: str) -> str:
    return f"{root}.metadata.?ownerReferences.orValue([]).filter(o, o.?controller.orValue(false))"


def sent_by(*controllers: str) -> str:
    """Test that one of these controllers of Kubernetes sent the request.

    They have accounts of their own, unless the controller manager runs them all under its name.
    """
    users = [
        "system:kube-controller-manager",
        *(f"system:serviceaccount:kube-system:{c}" for c in controllers),
    ]
    return f"request.userInfo.username in {json.dumps(users)}"


def has_controller_of_kind(root: str, kinds: Iterable[tuple[str, str]]) -> str:
    """Test that the object's controller has one of these pairs of apiVersion and kind."""
    return f"{controllers_of(root)}.exists(o, [o.apiVersion, o.kind] in {json.dumps([*kinds])})"


def may_admit() -> str:
    """Test that the sender may write the status of the namespace's Workloads, and so could admit anything.

    Whatever their rights, the controllers that only copy tenants' templates do not count.
    """
    copying = sent_by(
        *(
            f"{name}-controller"
            for name in ("cronjob", "daemon-set", "job", "replicaset", "replication", "statefulset")
        )
    )
    status = (
        f"authorizer.group('{keys.GROUP}').resource('workloads').subresource('status')"
        ".namespace(request.namespace)"
    )
    return f"(!({copying}) && ({status}.check('patch').allowed() || {status}.check('update').allowed()))"


def names_queue(root: str) -> str:
    return f"({entry(root, 'labels', keys.QUEUE_NAME)}.orValue('') != '')"


def has_controller_among(root: str, kinds: Iterable[list[str]]) -> str:
    """Test that the object's controller has one of these kinds, each as `kind_terms.identity` lists it."""
    return f"{json.dumps([*kinds])}.exists(k, {_is_controller(root)})"


def by_operator(kinds: Iterable[list[str]], root: str = "object") -> str:
    """Test that the object's controller has one of these kinds, and that its operator is the sender."""
    return f"{json.dumps([*kinds])}.exists(k, {_is_controller(root)} && {operates('k[2]', 'k[3]')})"


def operates(group: str, plural: str) -> str:
    """Test that the sender is the operator of a kind, given the CEL for its group and its resource.

    An operator writes the status of its objects. A tenant may have been given that right too, in its own
    namespace. So the right must hold in all namespaces, or the sender be a ServiceAccount of another one.
    """
    account = "request.userInfo.username.startsWith('system:serviceaccount:"
    is_from_elsewhere = f"{account}') && !{account}' + request.namespace + ':')"
    status = (
        f"authorizer.group({group}).resource({plural}).subresource('status')"
        f".namespace({is_from_elsewhere} ? request.namespace : '')"
    )
    return f"({status}.check('patch').allowed() || {status}.check('update').allowed())"


def _is_controller(root: str) -> str:
    return f"{controllers_of(root)}.exists(o, o.apiVersion == k[0] && o.kind == k[1])"

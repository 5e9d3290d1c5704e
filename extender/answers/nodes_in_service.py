"""Nodes that take no new pods because they are cordoned or not ready. Kubernetes marks both with taints."""

from extender.devices.cards import Node
from extender.placement.ledger.columns import Mask
from extender.placement.ledger.view import LedgerView
from extender.values.selectors import Toleration

_CORDONED = "node.kubernetes.io/unschedulable"
_NOT_READY = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")

OUT_OF_SERVICE_TOLERATIONS = tuple(Toleration(key, "Exists", "", "") for key in (_CORDONED, *_NOT_READY))


def is_cordoned(node: Node) -> bool:
    return any(taint.key == _CORDONED for taint in node.taints)


def is_ready(node: Node) -> bool:
    return not any(taint.key in _NOT_READY for taint in node.taints)


def out_of_service(ledger: LedgerView) -> Mask:
    """Mark the rows that are cordoned or not ready."""
    rows = 0
    for taint, having in ledger.table.with_taint.items():
        if taint.key == _CORDONED or taint.key in _NOT_READY:
            rows |= having
    return ledger.table.mask_of(rows)

"""The index of labels and taints gives the same nodes as checking each node by itself."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from extender.devices.cards import Node
from extender.placement.eligibility import Eligibility
from extender.placement.ledger.ledger import Ledger
from extender.values.bus import Bus
from extender.values.selectors import AffinityTerm, NodeRules, Requirement, Taint, Toleration

NAMES = st.sampled_from(["a", "b", "c", "d"])
KEYS = st.sampled_from(["x", "y"])
VALUES = st.sampled_from(["", "1", "2", "10", "text"])
EFFECTS = ["NoSchedule", "NoExecute"]


def tuples(elements, most):
    return st.lists(elements, max_size=most).map(tuple)


NODES = st.builds(
    Node,
    name=NAMES,
    cards=st.just(()),
    labels=st.dictionaries(KEYS, VALUES),
    taints=tuples(st.builds(Taint, KEYS, VALUES, st.sampled_from(EFFECTS)), 2),
)
OPERATORS = st.sampled_from(["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"])
BY_LABEL = st.builds(Requirement, KEYS, OPERATORS, tuples(VALUES | st.just("-1"), 2))
BY_NAME = st.builds(Requirement, st.just("metadata.name"), st.sampled_from(["In", "NotIn"]), tuples(NAMES, 2))
TOLERATIONS = st.builds(
    Toleration,
    KEYS | st.just(""),
    st.sampled_from(["Equal", "Exists"]),
    VALUES,
    st.sampled_from(["", *EFFECTS]),
)
RULES = st.builds(
    NodeRules,
    selector=tuples(BY_LABEL, 1),
    terms=tuples(st.builds(AffinityTerm, tuples(BY_LABEL, 2), tuples(BY_NAME, 1)), 2),
    tolerations=tuples(TOLERATIONS, 3),
)


def allows(rules, node):
    return rules.selects(node.name, node.labels) and rules.untolerated(node.taints) is None


@pytest.mark.usefixtures("untraced")
@given(
    changes=st.lists(NODES | NAMES, min_size=4, max_size=10),
    all_rules=st.lists(RULES, min_size=3, max_size=3),
)
def test_the_index_follows_nodes_as_they_come_change_and_go(changes, all_rules):
    ledger = Ledger(Bus())
    eligibility = Eligibility(ledger)
    for change in changes:
        if isinstance(change, Node):
            ledger.set_node(change)
        else:
            ledger.remove_node(change)
        for rules in all_rules:
            expected = [node is not None and allows(rules, node) for node in ledger.nodes]
            assert eligibility.nodes(rules).tolist() == expected

"""Quantities, pod totals, selectors and conditions, as Kubernetes defines them."""

from fractions import Fraction

import pytest

from extender.values.conditions import find_condition, set_condition
from extender.values.quantities import QuantityError, format_amount, parse_amount, parse_quantity
from extender.values.requests import pod_requests
from extender.values.selectors import Requirement, Taint, parse_node_rules
from tests.harness import container, pod


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("3k", 3000),
        ("4Gi", 2**32),
        ("1.5Ki", 1536),
        ("250m", Fraction(1, 4)),
        ("1e3", 1000),
        ("1E", 10**18),
        (7, 7),
    ],
)
def test_quantities_are_exact(text, value):
    assert parse_quantity(text) == value


@pytest.mark.parametrize(
    "text", ["", "k", "3K", "1 Gi", "1e999", "9" * 100_000, "1\n", None, True, [1]], ids=repr
)
def test_anything_else_is_not_a_quantity(text):
    with pytest.raises(QuantityError, match="is not a quantity"):
        parse_quantity(text)


@pytest.mark.parametrize(
    ("resource", "text"),
    [
        ("cpu", "1500m"),
        ("cpu", "2"),
        ("memory", "3Gi"),
        ("x/y", "4k"),
        ("x/y", "4096"),
        ("vgpu-extender/cards", "500m"),
        ("vgpu-extender/cards", "24"),
    ],
)
def test_amounts_print_as_they_were_written(resource, text):
    assert format_amount(resource, parse_amount(resource, text)) == text


@pytest.mark.parametrize(
    ("init", "spec", "cpu"),
    [
        ([container(cpu=5)], {}, 5),
        ([container(cpu=1, sidecar=True)], {}, 3),
        ([container(cpu=1, sidecar=True), container(cpu=5)], {}, 6),
        ([container(cpu=5), container(cpu=1, sidecar=True)], {}, 5),
        ([], {"overhead": {"cpu": "1"}, "resources": {"requests": {"cpu": "8"}}}, 9),
    ],
)
def test_a_pod_requests_its_peak(init, spec, cpu):
    assert pod_requests(pod("p", init=init, spec=spec, cpu=2)["spec"]) == {"cpu": cpu}


@pytest.mark.parametrize(
    ("operator", "matching"),
    [
        ("In", ["5"]),
        ("NotIn", ["6", "x", None]),
        ("Exists", ["5", "6", "x"]),
        ("DoesNotExist", [None]),
        ("Gt", ["6"]),
        ("Lt", []),
    ],
)
def test_selector_operators(operator, matching):
    requirement = Requirement("k", operator, ("5",))
    assert [v for v in ("5", "6", "x", None) if requirement.matches({"k": v} if v else {})] == matching


def test_node_rules_need_the_selector_one_term_and_every_taint_tolerated():
    by_name = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{}, by_name]}}
    tolerations = [{"key": "gpu", "operator": "Exists"}]
    rules = parse_node_rules(
        {"nodeSelector": {"z": "1"}, "affinity": {"nodeAffinity": required}, "tolerations": tolerations}
    )
    assert [rules.selects(*node) for node in (("a", {"z": "1"}), ("b", {"z": "1"}), ("a", {}))] == [
        True,
        False,
        False,
    ]
    other = Taint("other", "", "NoSchedule")
    assert rules.untolerated([Taint("gpu", "x", "NoExecute"), other]) == other


def test_a_conditions_time_moves_only_with_its_status():
    obj = {"metadata": {}}
    assert [set_condition(obj, "Ready", True, "R", text, now) for now, text in enumerate("aab")] == [
        True,
        False,
        True,
    ]
    assert find_condition(obj, "Ready")["lastTransitionTime"] == "1970-01-01T00:00:00Z"

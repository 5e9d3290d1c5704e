"""A Go client's respelling of a frozen pod set is undone, and no real edit is."""

from copy import deepcopy

import pytest
import yaml

from extender.values.steps import run_to_end
from extender.webhooks.round_trips import undo_round_trip
from tests.api.objects import PLACES, admission, workload
from tests.webhooks.go_templates import AS_GO_WRITES_IT, AS_WRITTEN

RESERVED = {"admission": admission()}
HELD = [{"podSet": "main", "node": "a", "devices": {}}]


def after_hook(old, new, status=RESERVED):
    stored, written = (
        workload({"name": "main", "template": deepcopy(each)}) | {"status": status} for each in (old, new)
    )
    run_to_end(undo_round_trip(written, stored))
    return written["spec"]["podSets"][0]["template"]


def test_the_stored_spelling_comes_back_only_while_it_is_frozen():
    assert after_hook(AS_WRITTEN, AS_GO_WRITES_IT) == AS_WRITTEN
    assert after_hook({}, {"metadata": {"creationTimestamp": None}, "spec": {"containers": None}}) == {}
    assert after_hook(AS_WRITTEN, AS_GO_WRITES_IT, status={}) == AS_GO_WRITES_IT


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("{automountServiceAccountToken: false}", "{}"),
        ("{securityContext: {runAsUser: 0}}", "{securityContext: {}}"),
        ("{securityContext: {}}", "{securityContext: {runAsUser: 0}}"),
        ("{hostNetwork: true}", "{}"),
        ("{nodeSelector: {a: ''}}", "{nodeSelector: {}}"),
        ("{nodeSelector: {a: ''}}", "{nodeSelector: {b: ''}}"),
        ("{nodeSelector: {limits: '1000'}}", "{nodeSelector: {limits: 1k}}"),
        ("{overhead: {cpu: '1'}}", "{overhead: {cpu: 1001m}}"),
        ("{overhead: {cpu: much}}", "{overhead: {cpu: more}}"),
        ("{}", "{resources: {limits: {cpu: '0'}}}"),
        ("{containers: [{args: ['1000']}]}", "{containers: [{args: [1k]}]}"),
        ("{containers: [{args: ['']}]}", "{containers: [{args: []}]}"),
        ("{volumes: [{emptyDir: {}}]}", "{volumes: [{}]}"),
        ("{spec: {storageClassName: ''}}", "{spec: {}}"),
        ("{topologySpreadConstraints: [{}]}", "{topologySpreadConstraints: [{labelSelector: {}}]}"),
    ],
)
def test_an_edit_is_left_for_the_api_server_to_refuse(old, new):
    old, new = ({"spec": yaml.safe_load(text)} for text in (old, new))
    assert after_hook(old, new) == new


@pytest.mark.parametrize(
    ("status", "expected"), [(RESERVED, HELD), (RESERVED | {"heldCards": []}, []), ({"conditions": []}, None)]
)
def test_held_cards_come_back_unless_they_or_the_admission_were_cleared(status, expected):
    written = workload() | {"status": dict(status)}
    run_to_end(undo_round_trip(written, workload() | {"status": RESERVED | {"heldCards": HELD}}))
    assert written["status"].get("heldCards") == expected


MOVED = {"levels": PLACES["levels"], "domains": [{"values": ["c"], "count": 3}]}


@pytest.mark.parametrize(
    ("places", "expected"),
    [
        pytest.param({part: PLACES[part] for part in ("levels", "domains")}, PLACES, id="v1beta1"),
        pytest.param({part: PLACES[part] for part in ("levels", "slices")}, PLACES, id="v1beta2"),
        pytest.param(MOVED, MOVED, id="edited"),
        pytest.param(None, None, id="removed"),
    ],
)
def test_the_other_spelling_of_a_topology_comes_back_unless_it_is_outdated(places, expected):
    stored, written = (
        workload() | {"status": {"admission": admission(topologyAssignment=each)}}
        for each in (PLACES, places)
    )
    run_to_end(undo_round_trip(written, stored))
    assert written["status"]["admission"] == admission(topologyAssignment=expected)

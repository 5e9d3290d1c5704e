"""The run keeps to itself, and says what it needs. These tests only look: they try no write and no call."""

import json
import os

import pytest

from tests.nodes import network, prerequisites
from tests.nodes.commands import run


def test_no_route_leads_out(cluster):
    routes = json.loads(run("ip", "-json", "route"))
    assert {route["dev"] for route in routes} == {network.BRIDGE}
    assert "default" not in {route["dst"] for route in routes}
    for node in cluster.nodes.values():
        (default,) = json.loads(node.namespaces.run("ip", "-json", "route", "show", "default"))
        assert default["gateway"] == network.CONTROL_PLANE


@pytest.mark.parametrize(
    "path", ["/proc/sys/vm/overcommit_memory", "/proc/sys/kernel/panic", "/sys/fs/cgroup/memory", "/etc"]
)
def test_a_node_may_not_change_the_machine(cluster, path):
    for node in cluster.nodes.values():
        assert os.access(node.namespaces.path(path), os.R_OK)
        assert not os.access(node.namespaces.path(path), os.W_OK)


def test_each_missing_prerequisite_is_named(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    monkeypatch.setattr(prerequisites, "cgroup_hierarchies", list)
    monkeypatch.setenv("PATH", "/nonexistent")

    needs = prerequisites.unmet_needs()

    assert [need.partition(",")[0] for need in needs] == ["root", "cgroup v1", "apt-get", "git"]

"""Fixtures for the tests under real kubelets. One cluster serves the whole run.

    def test_a_slice_reaches_its_container(tenant):
        tenant.create(pod("p", container(gpu=1, gpumem=4000), node=FIRST))
        tenant.assert_given_as_booked(["p"])

  cluster  `.nodes[name]` has the kubelet and the node's link, and `.plugins[name]` the plugin's switches.
  release  The working tree's chart, installed and ready. A test may leave it changed.
  tenant   The API in a new namespace, as `api` in tests/conftest.py. Its work is removed afterwards.

A failed test's report has the events, the plugin's calls and the end of each replica's log.
"""

import logging
from collections.abc import Iterator
from contextlib import ExitStack

import pytest

pytest.register_assert_rewrite("tests.harness", "tests.nodes")

from tests.nodes.cluster import Cluster  # noqa: E402
from tests.nodes.diagnosis import describe_cluster  # noqa: E402
from tests.nodes.namespaces import is_contained  # noqa: E402
from tests.nodes.release import Release  # noqa: E402
from tests.nodes.supplies import Supplies  # noqa: E402
from tests.nodes.tenant import Tenant  # noqa: E402
from tests.nodes.waiting import until  # noqa: E402


@pytest.fixture(scope="session")
def cluster() -> Iterator[Cluster]:
    if not is_contained():
        pytest.exit("these tests start kubelets, so they run only through `make test-nodes`", returncode=2)
    logging.getLogger("plugin").setLevel(logging.INFO)
    with ExitStack() as exits:
        yield Cluster(Supplies.from_environment(), exits)


@pytest.fixture(scope="session")
def any_release(cluster: Cluster) -> Release:
    """The release as the last test left it, which may be not installed."""
    return Release(cluster)


@pytest.fixture
def release(any_release: Release) -> Release:
    if any_release.is_plain:
        any_release.wait_for_rollout()
    else:
        any_release.deploy()
    return any_release


@pytest.fixture
def any_tenant(cluster: Cluster) -> Iterator[Tenant]:
    """A tenant for a test that installs the release by itself."""
    with ExitStack() as exits:
        tenant = Tenant(cluster, exits)
        yield tenant
        for plugin in cluster.plugins.values():
            plugin.real_pace = plugin.preferred_allocation = False
        tenant.remove_work()


@pytest.fixture
def tenant(release: Release, any_tenant: Tenant) -> Tenant:
    until(any_tenant.webhook_answers)
    return any_tenant


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Function):
    report = yield
    if report.failed and (cluster := item.funcargs.get("cluster")):
        tenant = item.funcargs.get("any_tenant")
        report.sections += describe_cluster(cluster, tenant.namespace if tenant else "")
    return report

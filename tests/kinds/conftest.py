import pytest

from extender.kube.resources import CRDS
from extender.values.objects import key_of
from tests.harness import until
from tests.kinds.crds import BUILT_IN, DECLARED_JOBS, crd


@pytest.fixture(scope="module")
def custom_crds(stage):
    """Install the CRD of every custom kind. They go again, since other tests expect none."""
    crds = [crd(each) for each in (*BUILT_IN, DECLARED_JOBS)]
    stage.plane.apply(crds)
    yield
    api = stage.plane.api
    api.run_all(api.client.delete(CRDS, key_of(each)) for each in crds)
    until(lambda: not any(api.run_all(api.client.find(CRDS, key_of(each)) for each in crds)))


@pytest.fixture
def operate(cluster):
    """Start stand-in operators. The test fails if a guard or a webhook refuses one of them anything."""
    started = []

    def start(*operators):
        started.extend(each(cluster) for each in operators)

    yield start
    assert [error for each in started for error in each.errors] == []

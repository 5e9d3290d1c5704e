"""The Active condition of a check that asks for nodes."""

import pytest

from extender.kube.resources import ADMISSION_CHECKS, CRDS, PROVISIONING_REQUEST_CONFIGS
from extender.provisioning.config import Fault, config_of
from tests.controllers.admission import active
from tests.provisioning.objects import REQUEST_CRD, check_object, config_object


@pytest.mark.parametrize(
    ("check", "message"),
    [
        ({"spec": {}}, "missing parameters reference"),
        (
            check_object(apiGroup="a.b"),
            'wrong group "a.b", expecting "kueue.x-k8s.io": bad parameters reference',
        ),
        (
            check_object(kind="K"),
            'wrong kind "K", expecting "ProvisioningRequestConfig": bad parameters reference',
        ),
        (check_object(), 'ProvisioningRequestConfig.kueue.x-k8s.io "grow" not found'),
    ],
)
def test_wrong_parameters_are_reported_as_kueue_reports_them(check, message):
    assert config_of(check, lambda _: None) == Fault("BadParametersRef", message)


def test_a_check_is_active_while_its_config_and_the_autoscalers_crd_exist(cluster):
    cluster.delete(CRDS, REQUEST_CRD["metadata"]["name"])
    cluster.gone(CRDS, REQUEST_CRD["metadata"]["name"])
    other = cluster.create(
        ADMISSION_CHECKS, {"metadata": {"name": "other"}, "spec": {"controllerName": "a.b/c"}}
    )
    cluster.create(ADMISSION_CHECKS, check_object())
    assert "not found" in active(cluster, ADMISSION_CHECKS, "grow", "BadParametersRef")
    cluster.create(PROVISIONING_REQUEST_CONFIGS, config_object())
    assert "CRD" in active(cluster, ADMISSION_CHECKS, "grow", "ProvisioningRequestsNotServed")
    cluster.apply(REQUEST_CRD)
    active(cluster, ADMISSION_CHECKS, "grow", "Active")
    cluster.delete(PROVISIONING_REQUEST_CONFIGS, "grow")
    active(cluster, ADMISSION_CHECKS, "grow", "BadParametersRef")
    assert "status" not in cluster.get(other)

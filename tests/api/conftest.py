import pytest

from extender.manifests.crds import custom_resource_definitions
from extender.manifests.registration import WebhookTarget


@pytest.fixture
def kueue(api):
    """Our CRDs with nothing of ours running, and therefore without conversion."""
    definitions = custom_resource_definitions(WebhookTarget("kube-system"))
    for definition in definitions:
        definition["spec"]["conversion"] = {"strategy": "None", "webhook": None}
    api.apply(*definitions)
    return api

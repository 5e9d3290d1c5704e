"""A queue with the provisioning check, and our own minimal CRD of ProvisioningRequest."""

from extender.kube.resources import ADMISSION_CHECKS, PROVISIONING_REQUEST_CONFIGS

ATOMIC = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"
CHECK_CAPACITY = "check-capacity.autoscaling.x-k8s.io"
CONSUMES = "autoscaling.x-k8s.io/consume-provisioning-request"

_POD_SET = {
    "type": "object",
    "required": ["count", "podTemplateRef"],
    "properties": {
        "count": {"type": "integer", "minimum": 1},
        "podTemplateRef": {"type": "object", "properties": {"name": {"type": "string", "maxLength": 253}}},
    },
}
_SPEC = {
    "type": "object",
    "required": ["podSets", "provisioningClassName"],
    "properties": {
        "provisioningClassName": {"type": "string"},
        "podSets": {"type": "array", "minItems": 1, "maxItems": 32, "items": _POD_SET},
        "parameters": {
            "type": "object",
            "maxProperties": 100,
            "additionalProperties": {"type": "string", "maxLength": 255},
        },
    },
}
_STATUS = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
REQUEST_CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "provisioningrequests.autoscaling.x-k8s.io"},
    "spec": {
        "group": "autoscaling.x-k8s.io",
        "scope": "Namespaced",
        "names": {"kind": "ProvisioningRequest", "plural": "provisioningrequests"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "subresources": {"status": {}},
                "schema": {
                    "openAPIV3Schema": {"type": "object", "properties": {"spec": _SPEC, "status": _STATUS}}
                },
            }
        ],
    },
}


def check_object(name="grow", **reference):
    parameters = {"apiGroup": "kueue.x-k8s.io", "kind": "ProvisioningRequestConfig", "name": name} | reference
    spec = {"controllerName": "kueue.x-k8s.io/provisioning-request", "parameters": parameters}
    return {"metadata": {"name": name}, "spec": spec}


def config_object(name="grow", **spec):
    return {"metadata": {"name": name}, "spec": {"provisioningClassName": ATOMIC} | spec}


def add_check(api, name="grow", **config):
    """Create the CRD, a config and a check that names it."""
    api.apply(REQUEST_CRD)
    api.create(PROVISIONING_REQUEST_CONFIGS, config_object(name, **config))
    api.create(ADMISSION_CHECKS, check_object(name))

"""Volumes on the real control plane, which runs no controller for them."""

from contextlib import suppress

from extender.kube.errors import NotFoundError
from extender.kube.resources import PERSISTENT_VOLUME_CLAIMS, PERSISTENT_VOLUMES
from extender.sync.volumes import VOLUME_RESOURCES
from extender.values.objects import Key, key_of
from tests.placement.constraints import objects


def add_bound_claim(api, name, node):
    """Create a claim that is bound to a volume of the same name on one node."""
    api.create(PERSISTENT_VOLUMES, objects.volume(name, api.namespace, name, values=[node]))
    api.create(PERSISTENT_VOLUME_CLAIMS, objects.claim(name, name))


def remove_storage(api):
    for resource in VOLUME_RESOURCES:
        for obj in api.items(resource, ""):
            with suppress(NotFoundError):
                api.patch(resource, key_of(obj), {"metadata": {"finalizers": None}})
                api.delete(resource, key_of(obj))


def make_available(api, name):
    api.patch(PERSISTENT_VOLUMES, Key("", name), {"status": {"phase": "Available"}}, subresource="status")

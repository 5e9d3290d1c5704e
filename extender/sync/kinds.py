"""Reaching the objects of a kind of job."""

from extender.jobs.framework.kind import Kind
from extender.kube.informer import Informer
from extender.kube.informers import Informers
from extender.kube.resources import Resource


def resource_of(kind: Kind) -> Resource:
    return Resource(kind.api_version, kind.kind, kind.plural)


def informer_of(informers: Informers, kind: Kind) -> Informer:
    """Return the informer that keeps the kind's objects. That of a custom kind follows its CRD."""
    resource = resource_of(kind)
    return informers.of_optional(resource) if kind.is_custom else informers.of(resource, keep=True)

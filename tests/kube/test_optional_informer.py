"""Watching a kind that cannot be listed. tests/kinds has the CRDs that come and go."""

import asyncio

from extender.kube.client import connect
from extender.kube.errors import ForbiddenError
from extender.kube.informers import Informers
from extender.kube.resources import CRDS, Resource
from tests.harness import eventually
from tests.kinds.crds import crd
from tests.server.accounts import account

THINGS = Resource("example.com/v1", "Thing", "things")


async def test_a_kind_that_cannot_be_listed_holds_nothing_up_and_is_taken_up_once_it_can(api, caplog):
    api.control_plane.api.apply(crd(THINGS))
    api.create(THINGS, {"metadata": {"name": "a"}})
    groups = ["", "apiextensions.k8s.io", "example.com"]
    reader = account(api, "reader", ["pods", CRDS.plural], kind="ClusterRole", groups=groups)
    async with connect(reader.kubeconfig) as client:
        informers = Informers(client)
        things = informers.of_optional(THINGS)
        running = asyncio.create_task(informers.run())
        await asyncio.wait_for(informers.synced(), 20)
        assert isinstance(things.failure, ForbiddenError)

        account(api, "reader", ["pods", CRDS.plural, "things"], kind="ClusterRole", groups=groups)
        await eventually(lambda: api.key("a") in things and things.failure is None)
        running.cancel()
    assert caplog.text.count("cannot list things") == 1
    api.delete(CRDS, "things.example.com")
    api.gone(CRDS, "things.example.com")

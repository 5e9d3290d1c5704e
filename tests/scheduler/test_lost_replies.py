"""A Binding whose fate is unknown. The API server is real; the client loses the request or the reply."""

import pytest

from extender.devices.locks import COMMON_LOCK
from extender.kube.errors import UncertainError
from extender.kube.resources import PODS
from extender.sandbox import keys
from extender.scheduler.binding import BindError
from tests.harness import eventually
from tests.scheduler.binders import running_binder
from tests.scheduler.calls import lock_of, unscheduled


class Outage:
    """From the Binding on, calls get no answer until `over` is set."""

    def __init__(self, client, *, lands, brief):
        self.over, self._lands, self._brief = True, lands, brief
        self._call, client.call = client.call, self.call
        self._pending = True

    async def call(self, method, path, *arguments, **options):
        if path.endswith("/binding") and self._pending:
            self._pending, self.over = False, self._brief
            if self._lands:
                await self._call(method, path, *arguments, **options)
        elif self.over:
            return await self._call(method, path, *arguments, **options)
        raise UncertainError(0, "no answer")


@pytest.fixture
def waiting(api):
    api.add_node("a", annotations={keys.PAUSED: "true"})
    return api.key("p"), unscheduled(api, "p", gpu=1)["metadata"]["uid"], "a"


async def test_a_binding_whose_reply_is_lost_counts_as_done(api, client, waiting):
    Outage(client, lands=True, brief=True)
    async with running_binder(client) as (binder, cluster):
        await binder.bind(*waiting)
        assert cluster.engine.pods.is_firm(waiting[1])
    assert lock_of(api, "a") == "p"


@pytest.mark.parametrize("lands", [True, False])
async def test_the_room_is_kept_until_the_api_server_says_what_became_of_a_binding(
    api, client, waiting, lands
):
    key, uid, _ = waiting
    outage = Outage(client, lands=lands, brief=False)
    async with running_binder(client) as (binder, cluster):
        for error in ("no answer", "an earlier bind of this pod has not ended"):
            with pytest.raises(BindError, match=error):
                await binder.bind(*waiting)
        assert cluster.engine.pods.is_firm(uid)
        outage.over = True
        await eventually(lambda: cluster.pods[key].node or not lock_of(api, "a"))
        assert (cluster.engine.pods.is_firm(uid), lock_of(api, "a")) == (
            (True, "p") if lands else (False, "")
        )


async def test_undoing_a_bind_leaves_the_lock_of_a_replacement_with_the_same_name(api, client, waiting):
    key, uid, node = waiting
    # Taken as a bind takes it: the sweep would clear a lock that no bind stands behind.
    async with (
        running_binder(client) as (binder, _),
        binder.locks[COMMON_LOCK].taken(
            node, key, uid, is_outlasted=False, must_wait=lambda: False, on_progress=lambda: None
        ),
    ):
        with pytest.raises(BindError, match="is gone"):
            await binder.bind(key, "uid-of-the-pod-before", node)
        assert lock_of(api, node) == "p"


async def test_a_pod_that_vanishes_after_an_unanswered_binding_keeps_its_lock(api, client, waiting):
    outage = Outage(client, lands=True, brief=False)
    async with running_binder(client) as (binder, cluster):
        with pytest.raises(BindError, match="no answer"):
            await binder.bind(*waiting)
        api.delete(PODS, "p", gracePeriodSeconds=0)
        outage.over = True

        async def is_undone():
            with pytest.raises(BindError) as refusal:
                await binder.bind(*waiting)
            return "has not ended" not in str(refusal.value)

        await eventually(is_undone)
        assert not cluster.engine.pods.is_firm(waiting[1])
        assert lock_of(api, "a") == "p"

"""A webhook whose own call to the API server fails."""

from aiohttp.test_utils import TestClient, TestServer

from extender.kube.client import connect
from extender.kube.resources import LOCAL_QUEUES
from extender.webhooks.routes import webhook_app
from tests.harness import pod


async def test_a_failed_look_up_is_answered_with_its_cause_and_no_traceback(api, caplog):
    proxy = api.proxy()
    proxy.cut()
    async with connect(proxy.kubeconfig) as client:
        app = webhook_app({"/hook": lambda _: client.find(LOCAL_QUEUES, api.key("default"))})
        request = {"uid": "1", "kind": {"kind": "Pod"}, "namespace": api.namespace, "object": pod("p")}
        async with TestClient(TestServer(app)) as caller:
            answer = await caller.post("/hook", json={"request": request})
            assert (answer.status, "no answer from the API server" in await answer.text()) == (503, True)
    assert not caplog.text

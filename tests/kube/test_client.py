"""The client against a real API server."""

from contextlib import aclosing

import pytest

from extender.kube import client as client_module
from extender.kube.client import connect
from extender.kube.credentials import CredentialsError
from extender.kube.errors import (
    ApiError,
    ConflictError,
    ForbiddenError,
    NotFoundError,
    UncertainError,
    error_for,
)
from extender.kube.resources import CONFIG_MAPS, PODS
from extender.values.objects import key_of


def config_map(api, name, **metadata):
    return {"metadata": {"namespace": api.namespace, "name": name, **metadata}, "data": {"a": "1"}}


async def test_both_kinds_of_patch_change_the_object(api, client):
    await client.create(CONFIG_MAPS, config_map(api, "m"))
    await client.patch(CONFIG_MAPS, api.key("m"), {"data": {"b": "2"}})
    await client.patch(CONFIG_MAPS, api.key("m"), [{"op": "remove", "path": "/data/a"}])
    assert (await client.get(CONFIG_MAPS, api.key("m")))["data"] == {"b": "2"}


async def test_preconditions_protect_a_changed_or_replaced_object(api, client):
    stale = await client.create(CONFIG_MAPS, config_map(api, "m"))
    await client.replace(CONFIG_MAPS, stale | {"data": {}})
    with pytest.raises(ConflictError):
        await client.replace(CONFIG_MAPS, stale)
    with pytest.raises(ConflictError):
        await client.delete(CONFIG_MAPS, api.key("m"), uid="another")
    for _ in range(2):  # Deleting what is gone is no error.
        await client.delete(CONFIG_MAPS, api.key("m"), uid=stale["metadata"]["uid"])
    assert await client.find(CONFIG_MAPS, api.key("m")) is None


async def test_refusals_are_typed_and_carry_the_servers_words(api, client):
    with pytest.raises(NotFoundError, match='"absent" not found'):
        await client.get(PODS, api.key("absent"))
    with pytest.raises(ApiError, match=r"metadata\.name") as invalid:
        await client.create(CONFIG_MAPS, config_map(api, "Not Valid"))
    assert (type(invalid.value), invalid.value.status) == (ApiError, 422)
    async with connect(api.kubeconfig_for("nobody")) as limited:
        with pytest.raises(ForbiddenError, match="nobody"):
            await limited.items(PODS)


async def test_a_list_is_complete_across_pages(api, client, monkeypatch):
    monkeypatch.setattr(client_module, "_PAGE_SIZE", 2)
    for name in "abcdef":
        await client.create(CONFIG_MAPS, config_map(api, name, labels={"wanted": str(name != "c")}))
    found = await client.items(CONFIG_MAPS, api.namespace, labelSelector="wanted=True")
    assert [key_of(obj).name for obj in found] == list("abdef")
    assert client.calls["GET", 200] == 3


async def test_a_watch_delivers_an_object_larger_than_its_buffer(api, client):
    first = await client.create(CONFIG_MAPS, config_map(api, "first"))
    await client.create(CONFIG_MAPS, config_map(api, "large") | {"data": {"a": "x" * 500_000}})
    async with aclosing(
        client.watch(CONFIG_MAPS, first["metadata"]["resourceVersion"], api.namespace)
    ) as events:
        event = await anext(events)
    assert (event["type"], len(event["object"]["data"]["a"])) == ("ADDED", 500_000)


async def test_a_write_with_no_answer_is_uncertain(api):
    proxy = api.proxy()
    path = CONFIG_MAPS.path(api.key(""))
    async with connect(proxy.kubeconfig) as client:
        proxy.pause()
        with pytest.raises(UncertainError, match="no answer"):
            await client.call("POST", path, config_map(api, "m"), timeout=0.1)
        proxy.cut()
        with pytest.raises(UncertainError, match="no answer"):
            await client.call("POST", path, config_map(api, "m"))
        proxy.resume()
        await client.call("POST", path, config_map(api, "m"))


@pytest.mark.parametrize("content", [None, "clusters: [", "kind: Config"])
async def test_a_bad_kubeconfig_is_named(tmp_path, content):
    path = tmp_path / "kubeconfig"
    if content:
        path.write_text(content)
    with pytest.raises(CredentialsError, match=str(path)):
        async with connect(path):
            pass


def test_a_starting_api_servers_refusal_counts_as_throttling():
    starting = error_for(403, 'pods "p" is forbidden: not yet ready to handle request')
    assert (type(starting), starting.status) == (ApiError, 429)
    assert isinstance(error_for(403, 'pods "p" is forbidden: no rights'), ForbiddenError)

"""Where credentials come from, as the real API server then sees the caller."""

import asyncio
import json
import os

import pytest
import yaml
from kubernetes_asyncio.config import incluster_config

from extender.kube import credentials
from extender.kube.client import connect
from extender.kube.credentials import CredentialsError
from extender.sandbox.processes import HOST
from tests.harness import eventually

# It prompts, waits until the test has written its answer, and fails if that is empty.
PLUGIN = """#!/bin/sh
echo "To sign in, enter the code $CODE" >&2
while [ ! -e "$1" ]; do sleep 0.05; done
grep . "$1"
"""


async def caller(client):
    review = await client.call("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
    return review["status"]["userInfo"]["username"].rpartition(":")[2]


def token_of(api, account):
    return yaml.safe_load(api.kubeconfig_for(account).read_text())["users"][0]["user"]["token"]


def with_plugin(api, folder):
    """Return a kubeconfig that has a plugin, and the function that sets the plugin's answer."""
    (folder / "plugin").write_text(PLUGIN)
    (folder / "plugin").chmod(0o700)
    version = "client.authentication.k8s.io/v1"
    section = {"apiVersion": version, "command": str(folder / "plugin"), "args": [str(folder / "answer")]}
    config = yaml.safe_load(api.kubeconfig.read_text())
    config["users"][0]["user"] = {"exec": section | {"env": [{"name": "CODE", "value": "ABCD"}]}}
    (folder / "kubeconfig").write_text(yaml.dump(config))

    def answer(status):
        credential = {"apiVersion": version, "kind": "ExecCredential", "status": status}
        (folder / "next").write_text("" if status is None else json.dumps(credential))
        (folder / "next").replace(folder / "answer")

    return folder / "kubeconfig", answer


async def test_a_plugins_prompt_is_shown_while_it_waits(api, tmp_path, capfd):
    kubeconfig, answer = with_plugin(api, tmp_path)

    async def sign_in():
        async with connect(kubeconfig) as client:
            return await caller(client)

    signing_in = asyncio.create_task(sign_in())
    try:
        await eventually(lambda: "enter the code ABCD" in capfd.readouterr().err)
    finally:
        answer({"token": token_of(api, "alice")})
    assert await signing_in == "alice"


async def test_the_token_is_renewed_after_a_failed_attempt(api, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(credentials, "_REFRESH_SECONDS", 0.05)
    kubeconfig, answer = with_plugin(api, tmp_path)
    answer({"token": token_of(api, "alice"), "expirationTimestamp": "2020-01-01T00:00:00Z"})
    async with connect(kubeconfig) as client:
        answer(None)
        await eventually(lambda: "plugin exited with 1" in caplog.text)
        assert await caller(client) == "alice"
        answer({"token": token_of(api, "bob")})

        async def is_renewed():
            return await caller(client) == "bob"

        await eventually(is_renewed)


@pytest.mark.parametrize(("status", "cause"), [(None, "exited with 1"), ({}, "printed no ExecCredential")])
async def test_a_plugin_that_gives_nothing_is_named(api, tmp_path, status, cause):
    kubeconfig, answer = with_plugin(api, tmp_path)
    answer(status)
    with pytest.raises(CredentialsError, match=f"plugin {cause}"):
        async with connect(kubeconfig):
            pass


async def test_in_a_pod_the_kubeconfig_variable_wins_over_the_account(api, tmp_path, monkeypatch):
    config = yaml.safe_load(api.kubeconfig_for("alice").read_text())
    (tmp_path / "token").write_text(token_of(api, "pod"))
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    authority = config["clusters"][0]["cluster"]["certificate-authority"]
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", authority)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", HOST)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(api.control_plane.api_server.port))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("KUBECONFIG", raising=False)
    async with connect(None) as client:
        assert await caller(client) == "pod"

    (tmp_path / "later").write_text("current-context: of-a-later-file")
    monkeypatch.setenv("KUBECONFIG", f"{api.kubeconfig_for('alice')}{os.pathsep}{tmp_path / 'later'}")
    async with connect(None) as client:
        assert await caller(client) == "alice"

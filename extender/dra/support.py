"""Checking at start-up that the cluster can do what `mode: dra` needs."""

import asyncio
import logging

from extender.dra.slices import DRIVER
from extender.kube.client import Client
from extender.kube.errors import ApiError, NotFoundError, UncertainError
from extender.kube.resources import DEVICE_CLASSES, RESOURCE_CLAIMS
from extender.values.objects import Key

log = logging.getLogger(__name__)


async def check_dra_support(client: Client, namespace: str) -> str:
    """Say what the cluster lacks for DRA mode, if anything. It waits out an API server outage."""
    while True:
        try:
            return await _check(client, namespace)
        except UncertainError as error:
            log.warning("cannot check for DRA yet: %s", error)
            await asyncio.sleep(1)
        except ApiError as error:
            return f"mode: dra cannot try a ResourceClaim in {namespace}: {error}"


async def _check(client: Client, namespace: str) -> str:
    """Try a ResourceClaim with consumable capacity as a dry run, and warn of lesser problems."""
    version = RESOURCE_CLAIMS.api_version
    try:
        await client.call("GET", f"/apis/{version}")
    except NotFoundError:
        return f"mode: dra needs the {version} API of Kubernetes 1.34, which is not served"
    # An API server without the feature drops the field in silence.
    request = {
        "name": "gpu",
        "exactly": {"deviceClassName": DRIVER, "capacity": {"requests": {"cores": "1"}}},
    }
    probe = {
        "metadata": {"namespace": namespace, "generateName": "vgpu-extender-"},
        "spec": {"devices": {"requests": [request]}},
    }
    stored = await client.create(RESOURCE_CLAIMS, probe, dryRun="All")
    if "capacity" not in stored["spec"]["devices"]["requests"][0]["exactly"]:
        return "mode: dra needs the feature gate DRAConsumableCapacity on the API server and kube-scheduler"
    if (await client.call("GET", "/version")).get("minor", "").startswith("34"):
        log.warning("kube-scheduler 1.34 can refuse a free card on a node with several: use 1.35 or later")
    if await client.find(DEVICE_CLASSES, Key("", DRIVER)) is None:
        log.warning("there is no DeviceClass %s: pods will wait until HAMi's DRA driver is installed", DRIVER)
    return ""

"""Keeping the webhooks' TLS working: the shared Secret, our certificate, and the registrations' CA bundle."""

import asyncio
import base64
import logging
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from urllib.parse import urlsplit

from extender.kube.client import Client
from extender.kube.informer import Informer
from extender.kube.resources import CRDS, MUTATING_WEBHOOKS, SECRETS, VALIDATING_WEBHOOKS, Resource
from extender.kube.workqueue import WorkQueue
from extender.values.objects import Json, Key
from extender.webhooks.certificates import KeyPair, bundle, read_pair, renewed, serving_pair

log = logging.getLogger(__name__)

REGISTRATION = "vgpu-extender"
SECRET = "vgpu-extender-webhook"
CONVERTED_CRDS = ("clusterqueues.kueue.x-k8s.io", "localqueues.kueue.x-k8s.io")
_RENEW_SECONDS = 3600


class Trust:
    """Keeps this replica's serving certificate valid, and trusted by the API server.

    Every replica runs one. They all derive the same CA bundle from the Secret, so their writes agree.
    """

    def __init__(self, client: Client, namespace: str, host: str, *, crds: bool) -> None:
        self.context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.trusted = asyncio.Event()
        self._client = client
        self._namespace = namespace
        self._host = host
        self._signed: object = None
        self._queue: WorkQueue[str] = WorkQueue("certificates", self._reconcile, workers=1)
        self._secret = self._watch(SECRETS, SECRET, namespace)
        self._registrations = [
            self._watch(MUTATING_WEBHOOKS, REGISTRATION),
            self._watch(VALIDATING_WEBHOOKS, REGISTRATION),
            *(self._watch(CRDS, name) for name in CONVERTED_CRDS if crds),
        ]

    async def run(self) -> None:
        informers = [self._secret, *self._registrations]
        async with asyncio.TaskGroup() as group:
            for informer in informers:
                group.create_task(informer.run())
            for informer in informers:
                await informer.synced.wait()
            await self._queue.run(lambda: [SECRET])

    def _watch(self, resource: Resource, name: str, namespace: str = "") -> Informer:
        informer = Informer(
            self._client, resource, keep=True, namespace=namespace, fieldSelector=f"metadata.name={name}"
        )
        informer.subscribe(lambda _key, _obj: self._queue.add(SECRET))
        return informer

    async def _reconcile(self, name: str) -> None:
        """Renew the authorities and our certificate if they are due, then write the bundle wherever it is
        stale.
        """
        now = datetime.now(UTC)
        authorities = await self._authorities(now)
        wanted = base64.b64encode(bundle(authorities)).decode()
        objects = [(each, obj) for each in self._registrations for key in each if (obj := each.get(key))]
        ours = {_address_of(hook["clientConfig"]) for _, obj in objects for hook in obj.get("webhooks") or ()}
        hosts = {self._host, *(host for host, _ in ours)}
        if self._signed != (signed := (hosts, wanted, now.date())):
            self._load(serving_pair(authorities, hosts, now))
            self._signed = signed
        for informer, obj in objects:
            # While a CRD still points at Kueue's webhook, its bundle is Kueue's to keep.
            stale = [
                path
                for path, config in _client_configs(obj)
                if _address_of(config) in ours and config.get("caBundle") != wanted
            ]
            if stale:
                patch = [
                    {
                        "op": "replace",
                        "path": "/metadata/resourceVersion",
                        "value": obj["metadata"]["resourceVersion"],
                    }
                ]
                patch += [{"op": "add", "path": f"{path}/caBundle", "value": wanted} for path in stale]
                informer.observe(
                    await self._client.patch(informer.resource, Key("", obj["metadata"]["name"]), patch)
                )
        if not self.trusted.is_set() and not any(self._registrations[0]):
            log.warning("no webhook is registered: apply the output of `vgpu-extender manifests cluster`")
        self.trusted.set()
        self._queue.add_after(name, _RENEW_SECONDS)

    async def _authorities(self, now: datetime) -> list[KeyPair]:
        """Read the authorities from the Secret, and write them back if one had to be added or dropped."""
        secret = self._secret.get(Key(self._namespace, SECRET))
        stored = []
        for pem in ((secret or {}).get("data") or {}).values():
            with suppress(ValueError, TypeError):  # What cannot be read is replaced.
                stored.append(read_pair(base64.b64decode(pem)))
        authorities = renewed(stored, now)
        if {a.certificate for a in authorities} != {a.certificate for a in stored}:
            data = {
                f"authority-{n}.pem": base64.b64encode(a.pem()).decode() for n, a in enumerate(authorities)
            }
            # When another replica wins either write, the retry takes up its result.
            if secret is None:
                secret = {"metadata": {"namespace": self._namespace, "name": SECRET}, "data": data}
                self._secret.observe(await self._client.create(SECRETS, secret))
            else:
                self._secret.observe(await self._client.replace(SECRETS, secret | {"data": data}))
        return authorities

    def _load(self, pair: KeyPair) -> None:
        with tempfile.NamedTemporaryFile() as file:  # The ssl module reads keys only from files.
            file.write(pair.pem())
            file.flush()
            self.context.load_cert_chain(file.name)


def _client_configs(obj: Json) -> Iterator[tuple[str, Json]]:
    """Yield each place where a webhook registration or a CRD names a webhook, with its JSON pointer."""
    for index, webhook in enumerate(obj.get("webhooks") or ()):
        yield f"/webhooks/{index}/clientConfig", webhook["clientConfig"]
    config = (((obj.get("spec") or {}).get("conversion") or {}).get("webhook") or {}).get("clientConfig")
    if config:
        yield "/spec/conversion/webhook/clientConfig", config


def _address_of(config: Json) -> tuple[str, int | None]:
    """Return the host and the port at which the API server calls a webhook."""
    if service := config.get("service"):
        return f"{service['name']}.{service['namespace']}.svc", service.get("port")
    url = urlsplit(config["url"])
    return url.hostname or "", url.port

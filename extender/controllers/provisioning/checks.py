"""The AdmissionChecks that ask for nodes: their configs, and their Active conditions."""

import time
from collections.abc import Callable

from extender.kube.client import Client
from extender.kube.informers import Informers
from extender.kube.resources import ADMISSION_CHECKS, PROVISIONING_REQUEST_CONFIGS, PROVISIONING_REQUESTS
from extender.kube.workqueue import WorkQueue
from extender.provisioning.config import NOT_SERVED, Fault, RequestConfig, config_of, is_provisioning_check
from extender.values.conditions import set_condition
from extender.values.objects import Json, Key

# How often a check looks at the informer of the requests, which gives no notice when its CRD comes or goes.
_LOOK_SECONDS = 0.5


class ProvisioningChecks:
    """Knows the config of each check that is ours to answer, and reports whether the check can work."""

    def __init__(self, client: Client, informers: Informers) -> None:
        self.configs: dict[str, RequestConfig | Fault] = {}  # by the name of the check
        self.on_change: Callable[[], None] = lambda: None
        self._client = client
        self._queue: WorkQueue[str] = WorkQueue("provisioning-check", self._write_condition, workers=1)
        self._checks = informers.of(ADMISSION_CHECKS, keep=True)
        self._config_objects = informers.of(PROVISIONING_REQUEST_CONFIGS, keep=True)
        self._requests = informers.of_optional(PROVISIONING_REQUESTS)
        self._checks.subscribe(lambda key, _: self._on_check(key.name))
        self._config_objects.subscribe(lambda _key, _obj: self.read_all())

    async def run(self) -> None:
        await self._queue.run(lambda: list(self.configs))

    def read_all(self) -> None:
        for name in list(self.configs):
            self._on_check(name)

    def _on_check(self, name: str) -> None:
        self._read(name)
        self._queue.add(name)

    def _read(self, name: str) -> Json | None:
        """Bring a check's config up to date, and return the check if it is ours."""
        check, before = self._checks.get(Key("", name)), self.configs.pop(name, None)
        if check is not None and is_provisioning_check(check):
            config = config_of(check, lambda config_name: self._config_objects.get(Key("", config_name)))
            self.configs[name] = (
                config if isinstance(config, Fault) or self._requests.is_served else NOT_SERVED
            )
        if self.configs.get(name) != before:
            self.on_change()
        return check if name in self.configs else None

    async def _write_condition(self, name: str) -> None:
        check = self._read(name)
        if check is None:
            return
        config = self.configs[name]
        reason, message = config if isinstance(config, Fault) else ("Active", "The admission check is active")
        if set_condition(check, "Active", not isinstance(config, Fault), reason, message, time.time()):
            self._checks.observe(await self._client.replace(ADMISSION_CHECKS, check, "status"))
        self._queue.add_after(name, _LOOK_SECONDS)

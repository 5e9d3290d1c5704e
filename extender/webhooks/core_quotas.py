"""The namespaces in which the API server counts cores, and so needs them written on each pod."""

from extender.devices.settings import DeviceSettings
from extender.kube.informers import Informers
from extender.kube.resources import RESOURCE_QUOTAS
from extender.values.objects import Json, Key


class CoreQuotas:
    """Follows the ResourceQuotas on `requests.<cores resource>`.

    Those on `limits.<cores resource>` do not matter here, since we enforce them from the request itself.
    """

    def __init__(self, informers: Informers, devices: DeviceSettings) -> None:
        self._resources = [vendor.cores_resource for vendor in devices.vendors]
        self._counted: dict[str, dict[str, frozenset[str]]] = {}  # by namespace, and then by quota
        informers.of(RESOURCE_QUOTAS).subscribe(self._on_quota)

    def counts(self, namespace: str, resource: str) -> bool:
        return any(resource in counted for counted in self._counted.get(namespace, {}).values())

    def _on_quota(self, key: Key, obj: Json | None) -> None:
        hard = ((obj or {}).get("spec") or {}).get("hard") or {}
        counted = frozenset(name for name in self._resources if f"requests.{name}" in hard)
        quotas = self._counted.setdefault(key.namespace, {})
        quotas.pop(key.name, None)
        if counted:
            quotas[key.name] = counted
        if not quotas:
            del self._counted[key.namespace]

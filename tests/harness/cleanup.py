"""Emptying the cluster between tests, without waiting for controllers or finalizers.

Objects are deleted in etcd. One call there lists every kind, and a deletion passes no webhook or policy,
so this takes a fraction of what it would through the API server. Watches report the deletions as usual.
"""

import time
from base64 import b64decode, b64encode
from contextlib import closing
from http.client import HTTPConnection
from typing import NamedTuple

import orjson

from extender.kube import resources as r
from extender.sandbox.control_plane import ControlPlane
from extender.sandbox.processes import HOST
from extender.values.objects import Json, Key
from extender.values.timestamps import format_time
from tests.harness.waiting import until

_ROOT = "/registry/"
_SYSTEM_NAMESPACES = ("default", "kube-system", "kube-public", "kube-node-lease")
_BUILT_IN_GROUPS = ("apiextensions.k8s.io", "apiregistration.k8s.io")  # Other groups in keys are CRDs'.
_CUSTOM = "custom"
# The kinds of which tests leave nothing, as etcd names them. Of other kinds, Kubernetes and the extender keep
# their own outside the tests' namespaces. Nothing can be created in a namespace that is gone, and owners go
# before what they own, so controllers do not refill the cluster.
_SWEPT = (
    *("namespaces", _CUSTOM, "cronjobs", "jobs", "deployments", "statefulsets", "daemonsets", "replicasets"),
    *("pods", "podtemplates", "resourceclaims", "resourceclaimtemplates", "resourceslices", "deviceclasses"),
    *("poddisruptionbudgets", "limitranges", "resourcequotas", "priorityclasses", "runtimeclasses"),
    *("leases", "minions"),
)
_ADMISSION = (r.MUTATING_WEBHOOKS, r.VALIDATING_WEBHOOKS, r.POLICY_BINDINGS, r.POLICIES)


class _Stored(NamedTuple):
    """An object, as far as its key in etcd describes it."""

    path: str
    kind: str
    namespace: str
    name: str

    def is_left_over(self) -> bool:
        if self.kind == "namespaces":
            return self.name not in _SYSTEM_NAMESPACES
        if self.kind == "priorityclasses":
            return not self.name.startswith("system-")
        if (self.kind, self.namespace) == ("leases", "kube-system"):
            return not self.name.startswith("apiserver-")
        return self.kind in _SWEPT or self.namespace not in ("", *_SYSTEM_NAMESPACES)

    def turn(self) -> int:
        return _SWEPT.index(self.kind) if self.kind in _SWEPT else len(_SWEPT)


class _Etcd:
    """A client of etcd's JSON gateway."""

    def __init__(self, plane: ControlPlane) -> None:
        self._connection = HTTPConnection(HOST, plane.etcd_port, timeout=60)

    def objects(self) -> list[_Stored]:
        found = self._call("range", {**_all_under(_ROOT), "keys_only": True})
        return [_read_key(b64decode(each["key"]).decode()) for each in found["kvs"]]

    def put(self, path: str, obj: Json) -> None:
        self._call("put", {"key": _encoded(path), "value": _encoded(orjson.dumps(obj).decode())})

    def delete(self, path: str) -> None:
        self._call("deleterange", {"key": _encoded(path)})

    def delete_events(self) -> None:
        """Delete them in one revision. Other kinds are watched, and need a revision for each change."""
        self._call("deleterange", _all_under(f"{_ROOT}events/"))

    def close(self) -> None:
        self._connection.close()

    def _call(self, verb: str, body: Json) -> Json:
        self._connection.request("POST", f"/v3/kv/{verb}", orjson.dumps(body))
        response = self._connection.getresponse()
        content = response.read()
        assert response.status == 200, content
        return orjson.loads(content)


def sweep(plane: ControlPlane) -> None:
    def is_empty() -> bool:
        etcd.delete_events()
        left = sorted(filter(_Stored.is_left_over, etcd.objects()), key=_Stored.turn)
        for each in left:
            etcd.delete(each.path)
        assert not left, f"cannot clean up {[each.path for each in left]}"
        return True

    with closing(_Etcd(plane)) as etcd:
        until(is_empty, 60)


def half_delete(plane: ControlPlane, pod: Json) -> None:
    """Leave a pod as the API server does if it stops between the two writes of a deletion without grace."""
    metadata = {**pod["metadata"], "resourceVersion": ""}
    metadata |= {"deletionTimestamp": format_time(time.time()), "deletionGracePeriodSeconds": 0}
    path = f"{_ROOT}pods/{metadata['namespace']}/{metadata['name']}"
    with closing(_Etcd(plane)) as etcd:
        etcd.put(path, {**pod, "apiVersion": "v1", "kind": "Pod", "metadata": metadata})


def remove_admission(plane: ControlPlane) -> None:
    """Remove every webhook and admission policy, and turn the conversion webhooks of CRDs off."""
    api = plane.api
    with closing(_Etcd(plane)) as etcd:
        stored = etcd.objects()
    found = [(kind, each.name) for kind in _ADMISSION for each in stored if each.kind == kind.plural]
    api.run_all(api.client.delete(kind, Key("", name)) for kind, name in found)
    for crd in api.items(r.CRDS):
        if crd["spec"]["conversion"]["strategy"] != "None":
            patch = {"spec": {"conversion": {"strategy": "None", "webhook": None}}}
            api.run(api.client.patch(r.CRDS, Key("", crd["metadata"]["name"]), patch))
    if any(kind == r.POLICIES for kind, _ in found):
        time.sleep(1.1)  # The API server recompiles its policies once a second, and gives no sign of it.


def _read_key(path: str) -> _Stored:
    """Read a key such as /registry/pods/NAMESPACE/NAME. Some kinds have an API group before their name."""
    kind, *rest = path.removeprefix(_ROOT).split("/")
    if "." in kind:
        kind, rest = rest[0] if kind in _BUILT_IN_GROUPS else _CUSTOM, rest[1:]
    return _Stored(path, kind, rest[-2] if len(rest) > 1 else "", rest[-1] if rest else "")


def _all_under(folder: str) -> Json:
    return {"key": _encoded(folder), "range_end": _encoded(folder[:-1] + "0")}  # "0" follows "/".


def _encoded(text: str) -> str:
    return b64encode(text.encode()).decode()

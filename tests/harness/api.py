"""The cluster as a test sees it: synchronous, and in a namespace of its own."""

import copy
import itertools
import subprocess
import time
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

import yaml

from extender.kube.errors import ConflictError
from extender.kube.resources import EVENTS, NODES, PODS, SERVICE_ACCOUNTS, Resource
from extender.sandbox import hami, instances
from extender.sandbox.blocking import BlockingClient
from extender.sandbox.cluster import Sandbox
from extender.sandbox.control_plane import Server
from extender.sandbox.description import Card, NodeGroup
from extender.sandbox.pods import finished_status, is_finished
from extender.values.conditions import find_condition
from extender.values.objects import Json, Key, annotations_of, key_of
from extender.values.timestamps import format_time
from tests.harness.proxy import Proxy
from tests.harness.waiting import until

_numbers = itertools.count(1)


class Api:
    def __init__(self, sandbox: Sandbox, exits: ExitStack) -> None:
        self.sandbox = sandbox
        self.control_plane = sandbox.control_plane
        self.kubeconfig = self.control_plane.kubeconfig
        self._api = self.control_plane.api
        self._exits = exits
        self.namespace = self.add_namespace()

    # Objects

    def key(self, name: str) -> Key:
        return Key(self.namespace, name)

    def create(self, *target: Any) -> Json:
        obj = target[-1]
        resource = target[0] if len(target) == 2 else self._resource_of(obj)
        metadata = {"namespace": self._scope(resource), **obj["metadata"]}
        return self._api.run(self._api.client.create(resource, {**obj, "metadata": metadata}))

    def apply(self, *sources: Json | str) -> None:
        groups = [yaml.safe_load_all(each) if isinstance(each, str) else [each] for each in sources]
        self.control_plane.apply(filter(None, itertools.chain(*groups)), self.namespace)

    def get(self, *target: Any) -> Json:
        return self._api.run(self._api.client.get(*self._locate(target)))

    def find(self, *target: Any) -> Json | None:
        return self._api.run(self._api.client.find(*self._locate(target)))

    def items(self, resource: Resource, namespace: str | None = None, **query: str) -> list[Json]:
        found = self._api.items(resource, self._scope(resource) if namespace is None else namespace, **query)
        return [{"apiVersion": resource.api_version, "kind": resource.kind, **obj} for obj in found]

    def patch(self, *arguments: Any, subresource: str = "") -> Json:
        if isinstance(arguments[-1], str):
            return self.patch(*arguments[:-1], subresource=arguments[-1])
        return self._api.run(
            self._api.client.patch(*self._locate(arguments[:-1]), arguments[-1], subresource)
        )

    def annotate(self, *arguments: Any) -> Json:
        return self.patch(*arguments[:-1], {"metadata": {"annotations": arguments[-1]}})

    def replace(self, obj: Json, subresource: str = "") -> Json:
        return self._api.run(self._api.client.replace(self._resource_of(obj), obj, subresource))

    def delete(self, *target: Any, **options: Any) -> None:
        # Left to itself, the API server orphans a Job's pods.
        options.setdefault("propagationPolicy", "Background")
        self._api.run(self._api.client.delete(*self._locate(target), **options))

    def gone(self, *target: Any) -> None:
        __tracebackhide__ = True

        def is_gone() -> bool:
            obj = self.find(*target)
            assert obj is None, (
                f"{key_of(obj)} is still there, with finalizers {obj['metadata'].get('finalizers')}"
            )
            return True

        until(is_gone)

    def events(self, name: str) -> list[Json]:
        return self.items(EVENTS, "", fieldSelector=f"involvedObject.name={name}")

    def kubectl(self, *arguments: object, stdin: str = "", check: bool = True) -> str:
        """Its output or, if it fails and `check` is off, its complaint."""
        # Unlike --namespace, the context's namespace gives way to one named in a manifest.
        config = yaml.safe_load(self.kubeconfig.read_text())
        config["contexts"][0]["context"]["namespace"] = self.namespace
        kubeconfig = self.kubeconfig.with_suffix(".kubectl")
        kubeconfig.write_text(yaml.safe_dump(config))
        command = [
            self.control_plane.bin_dir / "kubectl",
            f"--kubeconfig={kubeconfig}",
            f"--cache-dir={self.control_plane.workspace.folder / 'kubectl' / self.namespace}",
            *map(str, arguments),
        ]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=60, check=False)
        assert not (check and done.returncode), f"kubectl {arguments} failed: {done.stderr}"
        return done.stdout + done.stderr if done.returncode else done.stdout

    # The cluster

    def add_namespace(self, labels: dict[str, str] | None = None) -> str:
        name = f"test-{next(_numbers)}"
        self.control_plane.add_namespace(name, labels)
        return name

    def add_node(self, name: str, cards: int | list[Json] = 1, *, ram: str = "256Gi", **fields: Any) -> Json:
        shared = {key: fields.pop(key) for key in Card.model_fields if key in fields}
        each = cards if isinstance(cards, list) else [{}] * cards
        group = NodeGroup(name=name, cards=[shared | card for card in each], memory=ram, **fields)
        self.sandbox.add_nodes([group])
        return self.get(NODES, group.names[0])

    def add_scheduler(self, config: Json, **options: Any) -> Server:
        scheduler = self.control_plane.add_scheduler(config, **options)
        self._exits.callback(scheduler.stop)
        return scheduler

    def type_errors(self, policies: list[Json]) -> dict[str, Json]:
        """Have Kubernetes type-check the admission policies, and return its warnings about these, by name."""
        checker = self.control_plane.controller_manager_of(["validatingadmissionpolicy-status"])
        self._exits.callback(checker.stop)
        checker.process.spawn()

        def checked(policy: Json) -> Json:
            current = self.get(policy)
            assert current["status"]["observedGeneration"] == current["metadata"]["generation"]
            return current["status"]

        assert policies
        statuses = {key_of(each).name: until(partial(checked, each), 60) for each in policies}
        return {name: status["typeChecking"] for name, status in statuses.items() if status["typeChecking"]}

    def closing_afterwards(self, manager: Any) -> Any:
        """Enter a context manager until the test ends."""
        return self._exits.enter_context(manager)

    def proxy(self) -> Proxy:
        return self._exits.enter_context(closing(Proxy(self.control_plane)))

    def kubeconfig_for(self, account: str, namespace: str | None = None) -> Path:
        key = Key(namespace or self.namespace, account)
        with suppress(ConflictError):
            self.create(SERVICE_ACCOUNTS, {"metadata": key._asdict()})
        return self.control_plane.service_account_kubeconfig(key)

    def acting_as(self, kubeconfig: Path) -> Self:
        other = copy.copy(self)
        other.kubeconfig = kubeconfig
        other._api = self._exits.enter_context(closing(BlockingClient(kubeconfig)))
        return other

    # Pods

    def phase(self, pod: str | Json, wanted: str) -> Json:
        __tracebackhide__ = True

        def reached() -> Json | None:
            current = self._pod(pod)
            return current if current["status"]["phase"] == wanted or is_finished(current) else None

        try:
            current = until(reached)
        except AssertionError:
            current = self._pod(pod)
        assert current["status"]["phase"] == wanted, describe_pod(current)
        return current

    def running(self, pod: str | Json) -> Json:
        __tracebackhide__ = True
        return self.phase(pod, "Running")

    def unschedulable(self, pod: str | Json, text: str = "") -> str:
        __tracebackhide__ = True

        def refusal() -> str:
            current = self._pod(pod)
            condition = find_condition(current, "PodScheduled") or {}
            refused = condition.get("status") == "False" and text in condition.get("message", "")
            assert refused, f"no refusal with {text!r} in {describe_pod(current)}"
            return condition["message"]

        return until(refusal)

    def slices(self, pod: str | Json) -> list[list[tuple[str, int, int]]]:
        annotations = annotations_of(self._pod(pod))
        vendors = [hami.parse_slots(annotations.get(vendor.allocated, ""))[:-1] for vendor in hami.VENDORS]
        return [
            [(each.uuid, each.memory, each.cores) for slot in slots for each in slot]
            for slots in itertools.zip_longest(*vendors, fillvalue=[])
        ]

    def instances(self, pod: str | Json) -> list[tuple[str, str, int]]:
        records = instances.records_of(self._pod(pod))
        return [(each.card, each.profile, each.placement.start) for each in records]

    def finish(self, pod: str | Json, exit_code: int = 0) -> Json:
        current = self._pod(pod)
        return self.patch(current, {"status": finished_status(current, exit_code, time.time())}, "status")

    def lock(self, node: str, pod: str | Json) -> None:
        key = self._pod_key(pod)
        self.annotate(NODES, node, {hami.LOCK: f"{format_time(time.time())},{key.namespace},{key.name}"})

    def bind(
        self, pod: str | Json, node: str, devices: str = "", *, lock: bool = True, extra: Json | None = None
    ) -> None:
        key, annotations = self._pod_key(pod), {}
        if devices:
            vendor = next(each for each in hami.VENDORS if f",{each.type_name}," in devices)
            annotations = {vendor.to_allocate: devices, vendor.allocated: devices, hami.ASSIGNED_NODE: node}
            annotations |= {hami.BIND_PHASE: "allocating", hami.BIND_TIME: str(int(time.time()))}
            if lock and vendor == hami.CAMBRICON:
                self.annotate(NODES, node, {hami.MLU_LOCK: format_time(time.time())})
            elif lock:
                self.lock(node, pod)
        annotations |= extra or {}
        binding = {"metadata": {"name": key.name, "annotations": annotations}, "target": {"name": node}}
        self._api.run(self._api.client.call("POST", PODS.path(key, "binding"), binding))

    def _pod_key(self, pod: str | Json) -> Key:
        return self._locate((PODS, pod))[1]

    def _pod(self, pod: str | Json) -> Json:
        return self.get(PODS, pod)

    def _resource_of(self, obj: Json) -> Resource:
        return self.control_plane.api.discover(obj["apiVersion"], obj["kind"])[0]

    def _scope(self, resource: Resource) -> str:
        _, namespaced = until(lambda: self.control_plane.api.discover(resource.api_version, resource.kind), 3)
        return self.namespace if namespaced else ""

    def _locate(self, target: tuple[Any, ...]) -> tuple[Resource, Key]:
        resource, which = target if len(target) == 2 else (self._resource_of(target[0]), target[0])
        if not isinstance(which, Key):
            which = Key("", which) if isinstance(which, str) else key_of(which)
        return resource, Key(which.namespace or self._scope(resource), which.name)


def describe_pod(pod: Json) -> str:
    status = pod["status"]
    scheduled = find_condition(pod, "PodScheduled") or {}
    words = (status["phase"], pod["spec"].get("nodeName"), status.get("message"), scheduled.get("message"))
    return f"{key_of(pod)}: {' | '.join(filter(None, words))}"

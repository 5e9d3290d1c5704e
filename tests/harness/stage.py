"""Sets the shared sandbox up for one test, checks it afterwards, and clears it."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import yaml

from extender.kube.resources import CRDS, PODS
from extender.sandbox.audit import audit as find_problems
from extender.sandbox.cluster import Sandbox
from extender.sandbox.control_plane import ControlPlane
from extender.sandbox.pods import ADMISSION_ERROR
from extender.values.objects import Json, key_of
from tests.harness.api import Api, describe_pod
from tests.harness.cleanup import remove_admission, sweep
from tests.harness.extender import ExtenderUnderTest
from tests.harness.forking import ForkedCommand

ConfigSource = Json | str | Path | None


def extender_options(test: pytest.Item) -> Json:
    """Merge a test's `extender` markers into the arguments of `Stage.with_extender`. The closest one wins."""
    options = {}
    for marker in reversed(list(test.iter_markers("extender"))):
        options |= marker.kwargs
    return options


def _forked_extender(plane: ControlPlane, config: Sequence[str] = ()) -> ExtenderUnderTest:
    extender = ExtenderUnderTest(plane, config)
    extender.process.launch = ForkedCommand
    return extender


class Cluster(Api):
    def __init__(self, sandbox: Sandbox, exits: ExitStack, extender: ExtenderUnderTest) -> None:
        super().__init__(sandbox, exits)
        self.extender = extender
        self.extenders = [extender]

    def add_extender(self) -> ExtenderUnderTest:
        other = _forked_extender(self.control_plane, self.extender.config)
        self._exits.callback(other.kill)
        self.extenders.append(other)
        return other


class Stage:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._plane = sandbox.control_plane
        self._extender = _forked_extender(self._plane)
        self._manifests: dict[tuple[str, ...], tuple[list[Json], Json]] = {}
        self._installed = False
        self._api_server_pid = self._plane.api_server.process.pid

    @property
    def plane(self) -> ControlPlane:
        return self._plane

    @contextmanager
    def bare(self) -> Iterator[Api]:
        if self._installed:
            self._uninstall()
        self._plane.use_scheduler({})
        try:
            with ExitStack() as exits:
                yield Api(self._sandbox, exits)
                self._show_pods()
        finally:
            self._revive()
            self._uninstall()
            sweep(self._plane)

    @contextmanager
    def with_extender(
        self,
        config: ConfigSource = None,
        hami: ConfigSource = None,
        kueue: ConfigSource = None,
        audit: bool = True,
    ) -> Iterator[Cluster]:
        extender = self._extender
        self._install(
            (
                *self._flag("config", config),
                *self._flag("hami-config", hami),
                *self._flag("kueue-config", kueue),
            )
        )
        self._sandbox.agent.rejections.clear()
        needs_restart = False
        try:
            with ExitStack() as exits:
                cluster = Cluster(self._sandbox, exits, extender)
                yield cluster
                self._show_pods()
                problems = self._audit() if audit else []
                if extender.customized:
                    needs_restart = extender.process.running and not extender.process.paused
                    extender.kill()  # Before its proxy goes.
        finally:
            self._revive()
            if needs_restart:  # That costs far less than installing it again.
                extender.start()
            if not extender.reusable():
                self._uninstall()
            sweep(self._plane)
        for each in cluster.extenders:
            log = each.take_log()
            print(f"--- {each.process.log_file.name}\n{log}")  # pytest shows it if the test failed.
            if "Traceback (most recent call last)" in log:
                problems.append(
                    f"the extender logged a traceback:\n{log[log.index('Traceback (most') :][:4000]}"
                )
        assert not problems, "\n".join(problems)

    def _install(self, flags: tuple[str, ...]) -> None:
        extender = self._extender
        if self._installed and flags == extender.config and extender.reusable():
            self._plane.use_scheduler(self._manifests[flags][1])
            return
        applied = self._manifests[extender.config][0] if self._installed else []
        extender.kill()
        extender.take_log()
        extender.config = flags
        if flags not in self._manifests:
            self._manifests[flags] = extender.manifests()
        self._installed = True
        objects, scheduler_config = self._manifests[flags]
        try:
            # Most objects are the same in every configuration, and the API server is slow to compile them.
            self._delete_all_but(applied, objects)
            extender.install([each for each in objects if each not in applied], scheduler_config)
        except BaseException:
            self._uninstall()
            raise

    def _delete_all_but(self, applied: list[Json], kept: list[Json]) -> None:
        api, names = self._plane.api, {(each["kind"], key_of(each)) for each in kept}
        for each in applied:
            if (each["kind"], key_of(each)) not in names and each["kind"] != CRDS.kind:
                resource, _ = api.discover(each["apiVersion"], each["kind"])
                api.run(api.client.delete(resource, key_of(each)))

    def _uninstall(self) -> None:
        self._extender.kill()
        remove_admission(self._plane)
        self._installed = False

    def _flag(self, name: str, source: ConfigSource) -> tuple[str, ...]:
        if source is None:
            return ()
        text = source.read_text() if isinstance(source, Path) else source
        text = text if isinstance(text, str) else yaml.safe_dump(text, sort_keys=False)
        path = self._plane.workspace.folder / f"{name}-{hashlib.sha256(text.encode()).hexdigest()[:12]}.yaml"
        path.write_text(text)
        return f"--{name}", str(path)

    def _revive(self) -> None:
        for server in (self._plane.api_server, self._plane.controller_manager):
            server.process.resume()
            if not server.process.running:
                server.start()
        if self._api_server_pid != self._plane.api_server.process.pid:
            self._api_server_pid = self._plane.api_server.process.pid
            # Their watches would come back one by one, after back-offs that stall the tests that follow.
            self._plane.controller_manager.restart()
            self._plane.scheduler.restart()

    def _show_pods(self) -> None:
        self._revive()
        for pod in self._plane.api.items(PODS)[:30]:
            print(describe_pod(pod))

    def _audit(self) -> list[str]:
        # The agent also remembers refused pods that have been deleted since.
        refused = [
            f"the plugin refused {key}: {rejection.message}"
            for key, rejection in self._sandbox.agent.rejections
            if rejection.reason == ADMISSION_ERROR
        ]
        return find_problems(self._plane.api) + refused

"""The extender process as a test sees it."""

from pathlib import Path

import orjson
from typer.testing import CliRunner

from extender.cli.main import app
from extender.sandbox.extender import Extender
from extender.values.objects import Json
from tests.harness.chart import chart_account


class ExtenderUnderTest(Extender):
    customized = False  # It runs with a test's own flags or kubeconfig, so the next test cannot have it.
    _log_offset = 0

    def start(self, *flags: str, kubeconfig: Path | None = None, wait: bool = True) -> None:
        self.customized = bool(flags or kubeconfig)
        super().start(*flags, kubeconfig=kubeconfig or chart_account(self._control_plane), wait=wait)

    def restart(self, *flags: str, kubeconfig: Path | None = None, wait: bool = True) -> None:
        self.kill()
        self.start(*flags, kubeconfig=kubeconfig, wait=wait)

    def stop(self) -> int | None:
        return self.process.stop()

    def kill(self) -> None:
        self.process.kill()

    def pause(self) -> None:
        self.process.pause()

    def resume(self) -> None:
        self.process.resume()

    def call(self, path: str, body: Json) -> Json:
        reply = self.post(path, body)
        assert reply.status == 200, reply.text
        return orjson.loads(reply.text)

    def log(self) -> str:
        return self.process.log(self._log_offset)

    def logged(self, event: str) -> list[Json]:
        """The entries of this test's log for one kind of decision."""
        entries = [orjson.loads(line) for line in self.log().splitlines() if line.startswith("{")]
        return [entry for entry in entries if entry.get("event") == event]

    def take_log(self) -> str:
        """The log so far, which `log` leaves out from now on."""
        text, self._log_offset = self.log(), self.process.log_file.stat().st_size
        return text

    def reusable(self) -> bool:
        return self.process.running and not self.process.paused and not self.customized and self.ready()

    def _print_manifests(self, *commands: list[str]) -> list[str]:
        """Run the command in this process, which saves two starts of Python for each configuration."""
        results = [CliRunner().invoke(app, ["manifests", *each], catch_exceptions=False) for each in commands]
        for result in results:
            assert result.exit_code == 0, result.output
        return [result.stdout for result in results]

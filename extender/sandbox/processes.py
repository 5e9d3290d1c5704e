"""Child processes and a temporary folder that cannot outlive this process."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from extender.sandbox.errors import SandboxError

HOST = "127.0.0.1"

# Its input ends when we do, however we end.
_JANITOR = 'read -r _; kill -s KILL -- "-$1" 2>/dev/null; sleep 0.3; rm -rf -- "$2"'


class Child(Protocol):
    """What is used of a `subprocess.Popen`."""

    pid: int

    def poll(self) -> int | None: ...

    def wait(self, timeout: float | None = None) -> int: ...

    def send_signal(self, number: signal.Signals, /) -> None: ...


def _start_program(command: Sequence[str], log_file: Path, group: int) -> Child:
    with log_file.open("ab") as log:
        return subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=group
        )


class Process:
    """A child that can be stopped and started again. Its output is appended to `log_file`."""

    def __init__(self, command: Sequence[object], log_file: Path, group: int) -> None:
        self.command = command
        self.log_file = log_file
        self.paused = False
        self.launch: Callable[[Sequence[str], Path, int], Child] = _start_program
        self._group = group
        self._child: Child | None = None
        log_file.touch()

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    @property
    def pid(self) -> int:
        if self._child is None:
            raise SandboxError(f"{self.log_file.stem} was never started")
        return self._child.pid

    def spawn(self) -> None:
        if self.running:
            raise SandboxError(f"{self.log_file.stem} is running already")
        self.paused = False
        self._child = self.launch([str(word) for word in self.command], self.log_file, self._group)

    def wait_until(self, ready: Callable[[], object], timeout: float = 90) -> None:
        deadline = time.monotonic() + timeout
        while not ready():
            self.check_running()
            if time.monotonic() > deadline:
                raise self._failure(f"was not ready within {timeout:g} s")
            time.sleep(0.05)

    def check_running(self) -> None:
        if not self.running:
            raise self._failure("has stopped")

    def _failure(self, what: str) -> SandboxError:
        tail = "\n".join(self.log().splitlines()[-25:])
        return SandboxError(f"{self.log_file.stem} {what}. Its log ends:\n{tail}")

    def log(self, offset: int = 0) -> str:
        with self.log_file.open("rb") as stream:
            stream.seek(offset)
            return stream.read().decode(errors="replace")

    def stop(self, timeout: float = 10) -> int | None:
        """Ask it to end, kill it if it will not, and return its exit code."""
        if self._child is None:
            return None
        self._child.send_signal(signal.SIGTERM)
        self.resume()
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(timeout)
        self.kill()
        return self._child.poll()

    def kill(self) -> None:
        if self._child is not None:
            self._child.send_signal(signal.SIGKILL)
            self._child.wait()

    def pause(self) -> None:
        os.kill(self.pid, signal.SIGSTOP)
        self.paused = True

    def resume(self) -> None:
        if self._child is not None:
            self._child.send_signal(signal.SIGCONT)
        self.paused = False


class Workspace:
    """Owns a temporary folder and child processes, and removes them even if this process is killed.

    The children share a process group of their own, so a Ctrl-C reaches us alone and we stop them.
    """

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="vgpu-sandbox-"))
        self._processes: list[Process] = []
        self._port_markers: list[socket.socket] = []
        self._leader = subprocess.Popen(["cat"], stdin=subprocess.PIPE, process_group=0)
        self._janitor = subprocess.Popen(
            ["sh", "-c", _JANITOR, "janitor", str(self._leader.pid), self.folder],
            stdin=subprocess.PIPE,
            start_new_session=True,
        )

    def process(self, name: str, command: Sequence[object]) -> Process:
        log_file = self.folder / f"{name}.log"
        if log_file.exists():
            log_file = self.folder / f"{name}-{len(self._processes)}.log"
        self._processes.append(Process(command, log_file, self._leader.pid))
        return self._processes[-1]

    def running(self) -> list[Process]:
        return [process for process in self._processes if process.running]

    def free_port(self) -> int:
        """Pick a port below the ephemeral range, so that no connection takes it while its server is down."""
        while True:
            port = 10000 + int.from_bytes(os.urandom(2)) % 22000
            # The UDP port of the same number keeps other sandboxes off it meanwhile.
            marker = socket.socket(type=socket.SOCK_DGRAM)
            with socket.socket() as probe, suppress(OSError):
                probe.bind((HOST, port))
                marker.bind((HOST, port))
                self._port_markers.append(marker)
                return port
            marker.close()

    def close(self) -> None:
        for process in reversed(self._processes):
            process.kill()
        for marker in self._port_markers:
            marker.close()
        shutil.rmtree(self.folder, ignore_errors=True)
        for helper in (self._janitor, self._leader):
            helper.kill()
            helper.communicate()

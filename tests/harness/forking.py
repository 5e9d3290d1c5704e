"""Starting `serve` by forking a process that has imported it, since the imports are most of a start.

The tests of the chart, of fail-over and of the commands still start it as a program.
"""

import multiprocessing
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["extender.cli.main", "extender.server.process", "kubernetes_asyncio", "uvloop", __name__]
)


class ForkedCommand:
    """Runs `python -m extender ...`. It has what a sandbox's `Process` uses of `subprocess.Popen`."""

    def __init__(self, command: Sequence[str], log_file: Path, group: int) -> None:
        arguments = command[command.index("extender") + 1 :]
        self._process = _CONTEXT.Process(target=_run, args=(arguments, dict(os.environ), log_file, group))
        self._process.daemon = True
        self._process.start()
        self.pid = self._process.pid

    def poll(self) -> int | None:
        return self._process.exitcode

    def wait(self, timeout: float | None = None) -> int:
        self._process.join(timeout)
        if (code := self.poll()) is None:
            raise subprocess.TimeoutExpired("vgpu-extender", timeout)
        return code

    def send_signal(self, number: signal.Signals) -> None:
        if self.poll() is None:
            os.kill(self.pid, number)


def _run(arguments: Sequence[str], environment: dict[str, str], log_file: Path, group: int) -> None:
    from extender.cli.main import main

    os.setpgid(0, group)
    os.environ.clear()
    os.environ.update(environment)
    with log_file.open("ab") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    sys.argv = ["vgpu-extender", *arguments]
    main()

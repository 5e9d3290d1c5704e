"""Running a command to its end."""

import shlex
import subprocess

from extender.sandbox.errors import SandboxError


def run(*command: object, **options) -> str:
    """Return the command's output, or raise an error that shows how the output ends."""
    words = [str(word) for word in command]
    done = subprocess.run(
        words, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False, **options
    )
    if done.returncode:
        tail = "\n".join([*done.stdout.splitlines()[-15:], *done.stderr.splitlines()[-15:]])
        raise SandboxError(f"`{shlex.join(words)}` failed with exit code {done.returncode}:\n{tail}")
    return done.stdout

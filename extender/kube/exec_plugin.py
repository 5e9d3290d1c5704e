"""Running the credential plugin of a kubeconfig.

kubernetes_asyncio can run one too, but keeps its standard error, on which a plugin asks the user to sign in.
"""

import asyncio
import base64
import os
import sys
import time
from asyncio.subprocess import DEVNULL, PIPE
from datetime import datetime
from pathlib import Path

import orjson

from extender.values.objects import Json

_EARLY_SECONDS = 300  # A token is renewed this long before it expires.


class PluginError(Exception):
    """The plugin gave no credentials."""


class ExecPlugin:
    """The `exec` section of a kubeconfig's user. `folder` is that of the kubeconfig."""

    def __init__(self, section: Json, folder: Path) -> None:
        self._section = section
        command = section["command"]
        self._command = str(folder / command) if os.sep in command else command
        self._expires_at = 0.0

    def is_due(self) -> bool:
        """Whether the last credentials expire soon, or did not say when they do."""
        return time.time() > self._expires_at - _EARLY_SECONDS

    async def credentials(self) -> dict[str, str]:
        """Run the plugin, and return its answer as the fields of a kubeconfig's user."""
        output = await self._run()
        try:
            status = orjson.loads(output)["status"]
            user = {"token": status["token"]} if status.get("token") else {}
            if not user or status.get("clientCertificateData"):
                user["client-certificate-data"] = _base64(status["clientCertificateData"])
                user["client-key-data"] = _base64(status["clientKeyData"])
            expiry = status.get("expirationTimestamp")
            self._expires_at = datetime.fromisoformat(expiry).timestamp() if expiry else 0.0
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            message = f"{self._command} printed no ExecCredential with a token, or a certificate and its key"
            raise PluginError(message) from error
        return user

    async def _run(self) -> bytes:
        section = self._section
        has_terminal = sys.stdin is not None and sys.stdin.isatty()
        interactive = has_terminal and section.get("interactiveMode") != "Never"
        request = {
            "apiVersion": section["apiVersion"],
            "kind": "ExecCredential",
            "spec": {"interactive": interactive},
        }
        variables = {each["name"]: each["value"] for each in section.get("env") or ()}
        variables["KUBERNETES_EXEC_INFO"] = orjson.dumps(request).decode()
        try:
            process = await asyncio.create_subprocess_exec(
                self._command,
                *(section.get("args") or ()),
                env=os.environ | variables,
                stdin=None if interactive else DEVNULL,
                stdout=PIPE,
            )
        except OSError as error:
            message = f"cannot run {self._command}: {error.strerror}. {section.get('installHint') or ''}"
            raise PluginError(message.strip()) from error
        try:
            output, _ = await process.communicate()
        finally:
            if process.returncode is None:
                process.kill()
        if process.returncode:
            raise PluginError(f"{self._command} exited with {process.returncode}")
        return output


def _base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()

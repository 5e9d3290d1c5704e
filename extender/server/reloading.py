"""Taking up edits of the `placement` section without a restart."""

import asyncio
import logging
from pathlib import Path

from extender.config.files import ConfigError
from extender.config.settings import read_config_file
from extender.placement.ledger.ledger import Ledger
from extender.placement.placer import Placer

log = logging.getLogger(__name__)

# Polled, because a mounted ConfigMap changes by swapping a symbolic link that a file watch would miss.
_POLL_SECONDS = 1.0


class Reloader:
    """Polls the config file, and gives each valid edit of its `placement` section to the placer."""

    def __init__(self, path: Path | None, placer: Placer[Ledger]) -> None:
        self.error = ""  # about the file as it is now
        self._path = path
        self._placer = placer
        self._content = self._read()
        self._started_with = read_config_file(path)

    async def run(self) -> None:
        while self._path is not None:
            await asyncio.sleep(_POLL_SECONDS)
            if (content := self._read()) != self._content:
                self._content = content
                self._reload()

    def _read(self) -> bytes | None:
        try:
            return self._path.read_bytes() if self._path else None
        except OSError:
            return None

    def _reload(self) -> None:
        try:
            file = read_config_file(self._path)
        except ConfigError as error:
            self.error = str(error)
            log.error("keeping the last good configuration: %s", error)
            return
        self.error = ""
        self._placer.configure(file.placement.settings())
        log.info("reloaded the placement section of %s", self._path)
        if file.model_copy(update={"placement": self._started_with.placement}) != self._started_with:
            log.warning("%s: changes outside the placement section need a restart", self._path)

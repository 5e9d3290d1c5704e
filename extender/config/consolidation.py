"""The `consolidation` section of our config file."""

from pydantic import Field

from extender.config.model import Section
from extender.consolidation.settings import ConsolidationSettings

_DEFAULTS = ConsolidationSettings()
_DAY = 24 * 3600


class ConsolidationSection(Section):
    enabled: bool = _DEFAULTS.enabled
    wait_seconds: float = Field(default=_DEFAULTS.wait_seconds, ge=0, le=_DAY)
    rest_seconds: float = Field(default=_DEFAULTS.rest_seconds, ge=1, le=_DAY)
    moves_per_minute: int = Field(default=_DEFAULTS.moves_per_minute, ge=1, le=256)

    def settings(self) -> ConsolidationSettings:
        return ConsolidationSettings(**self.model_dump())

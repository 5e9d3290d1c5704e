"""What the operator decides about consolidation."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ConsolidationSettings:
    enabled: bool = False
    wait_seconds: float = 10  # that work waits before anything is moved for it
    rest_seconds: float = 600  # before a moved pod is moved again, or pods move for the same work again
    moves_per_minute: int = 20

    @property
    def search_seconds(self) -> float:
        """The time between two searches for moves."""
        return min(max(self.wait_seconds, 1), 10)

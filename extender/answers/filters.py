"""The filters of `status`."""

from typing import NamedTuple


class Filters(NamedTuple):
    """An empty one lets everything through."""

    node: str = ""
    queue: str = ""  # the name of a ClusterQueue, a cohort or a LocalQueue
    model: str = ""  # any part of its name, in any case
    namespace: str = ""

    def accepts_model(self, model: str) -> bool:
        return self.model.lower() in model.lower()

"""Remembering when each running job last replaced a pod that was done. No stored object says so."""

import math
from typing import NamedTuple

from extender.jobs.framework.job import Job
from extender.jobs.framework.scope import JobKey


class _Seen(NamedTuple):
    replaced_pods: int
    grew_at: float


class Turnover:
    """Watches `Job.replaced_pods` grow. What a job did before it was first seen counts as long ago."""

    def __init__(self) -> None:
        self._seen: dict[JobKey, _Seen] = {}

    def note(self, key: JobKey, job: Job | None, now: float) -> float:
        """Take in the job as it is now, and return when it last replaced a pod."""
        if job is None or not job.is_running() or job.is_deleted():
            self._seen.pop(key, None)
            return -math.inf
        replaced = job.replaced_pods()
        before = self._seen.get(key) or _Seen(replaced, -math.inf)
        self._seen[key] = _Seen(replaced, now if replaced > before.replaced_pods else before.grew_at)
        return self._seen[key].grew_at

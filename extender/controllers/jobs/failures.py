"""Making it known when our own code fails over one job."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from extender.controllers.jobs.cache import JobCache
from extender.jobs.framework.scope import JobKey
from extender.kube.errors import ApiError
from extender.values.bus import Bus, SetAside

Stage = Literal["reconcile", "create"]


class Failures:
    """Publishes `SetAside` for a job at the first exception of a run, and not at each retry.

    A job passes through two work queues, and can keep failing in one while it succeeds in the other. So its
    run of failures ends only once every stage that failed has succeeded.
    """

    def __init__(self, cache: JobCache, bus: Bus) -> None:
        self._cache = cache
        self._bus = bus
        self._failing: dict[JobKey, set[Stage]] = {}

    def forget_all(self) -> None:
        self._failing.clear()

    @contextmanager
    def watching(self, job: JobKey, stage: Stage) -> Iterator[None]:
        """Note how the block ends. Any exception is raised again, so that the work queue retries the job."""
        try:
            yield
        except ApiError:
            raise  # The API server's refusals and outages are routine, and no fault of ours.
        except Exception as error:
            self._note_failure(job, stage, error)
            raise
        self._note_success(job, stage)

    def _note_failure(self, job: JobKey, stage: Stage, error: Exception) -> None:
        is_first = job not in self._failing
        self._failing.setdefault(job, set()).add(stage)
        if is_first and (subject := self._cache.subject_of(job)):
            resource = subject.resource
            self._bus.publish(SetAside(resource.api_version, resource.kind, subject.key, subject.uid, error))

    def _note_success(self, job: JobKey, stage: Stage) -> None:
        if job in self._failing:
            self._failing[job].discard(stage)
            if not self._failing[job]:
                del self._failing[job]

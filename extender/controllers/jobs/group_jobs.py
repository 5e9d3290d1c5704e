"""The jobs of the objects that have one for each group of their pods."""

from extender.jobs.framework.metadata import is_deleting
from extender.jobs.framework.scope import JobKey
from extender.values.grouping import Grouping
from extender.values.objects import Json, annotations_of, labels_of


class GroupJobs:
    """Finds an object's jobs by its own key, which is theirs without a `group_index`."""

    def __init__(self) -> None:
        self._jobs: Grouping[JobKey, JobKey] = Grouping()
        self._last_seen: dict[JobKey, object] = {}

    def add(self, job: JobKey) -> None:
        if job.group_index is not None:
            self._jobs.move(job, job._replace(group_index=None))

    def discard(self, job: JobKey) -> None:
        self._jobs.move(job, None)

    def of(self, owner: JobKey) -> list[JobKey]:
        return list(self._jobs.members_of(owner))

    def is_news(self, owner: JobKey, obj: Json | None) -> bool:
        """Whether more than the object's status has changed.

        That changes with each group, so to look at all of them then would take the square of their number.
        """
        if obj is None:
            self._last_seen.pop(owner, None)
            return True
        now = (
            obj["metadata"].get("generation"),
            is_deleting(obj),
            dict(labels_of(obj)),
            dict(annotations_of(obj)),
        )
        before, self._last_seen[owner] = self._last_seen.get(owner), now
        return now != before

"""A `World` whose work declares time limits. No pod has a grace period, so a limit is also an end."""

from extender.queueing.model.time_limits import ACTIVE_DEADLINE
from tests.queueing.world import World, key

NO_GRACE = {"terminationGracePeriodSeconds": 0}
PATIENCE = 10


class TimedWorld(World):
    def __init__(self):
        self._limits = {}
        super().__init__(starvation_seconds=PATIENCE)

    def submit(self, name, *args, limit=None, **options):
        self._limits[name] = limit
        super().submit(name, *args, **{"spec": NO_GRACE} | options)

    def publish(self, name):
        if self._limits[name] is not None:
            self.objects[name]["metadata"]["annotations"] = {ACTIVE_DEADLINE: str(self._limits[name])}
        super().publish(name)

    def set_limit(self, name, limit):
        self._limits[name] = limit
        self.publish(name)

    def limited_pod(self, name, limit, **template):
        return self.unqueued(name, spec=NO_GRACE | {"activeDeadlineSeconds": limit}, **template)

    def start_pod(self, name, limit, **template):
        """Schedule a pod outside queues, and say whether it got a place."""
        is_placed = (
            self.schedule(self.limited_pod(name, limit, **template), self.rows()).placement is not None
        )
        if is_placed and limit is not None:
            self.engine.nominations.backfill.declare_end(name, self.now + limit)
        return is_placed

    def pass_time(self, seconds):
        self.wait(seconds)
        self.run()

    def starve(self, name="large", **options):
        """Submit a Workload, and let it wait until it collects."""
        self.start(name, **options)
        self.pass_time(PATIENCE)
        assert self.queues.entries[key(name)].nomination.collecting

    def seconds_until_complete(self, name="large"):
        complete_at = self.engine.nominations.backfill.complete_at(key(name))
        return complete_at and complete_at - self.now

    def nominated_nodes(self, name="large"):
        return sorted(owner.node for owner in self.engine.nominations.of(key(name)))

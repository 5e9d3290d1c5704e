"""What a check does next, given its request and the planner's verdict.

| The request's first true condition | The check |
|---|---|
| Failed | Retry, and Rejected once the attempts are used up |
| CapacityRevoked | Rejected |
| BookingExpired | as Failed before admission, and unchanged after it |
| Provisioned | Ready |
| none of these | Pending |

Without a request, the check is Ready for as long as the pods fit the nodes that exist.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from extender.provisioning.config import RequestConfig
from extender.provisioning.demands import (
    Demand,
    HasRoom,
    NeededPods,
    NoNodeHelps,
    Order,
    SharesNodes,
    Standing,
    Verdict,
)
from extender.provisioning.requests import Request, hash_of, reservation_mark
from extender.queueing import keys
from extender.queueing.model.status import CheckState, CheckStatus
from extender.queueing.model.workloads import Workload
from extender.values.objects import Json

INACTIVE = "the check is not active"
NOT_NEEDED = "the provisioning request is not needed"
# The autoscaler itself waits this long before it tries a request again.
REPLACE_AFTER_SECONDS = 60


class Step(NamedTuple):
    """The entry that the check should have, and what to do about its request once it has."""

    status: CheckStatus
    withdraw: bool = False
    order: Order | None = None
    again_at: float | None = None


@dataclass(frozen=True)
class CheckView:
    """One check of a Workload that has quota."""

    name: str
    status: CheckStatus
    config: RequestConfig
    workload: Workload
    pod_sets: tuple[NeededPods, ...]
    has_places: bool
    request: Request | None = None

    @property
    def attempt(self) -> int:
        if self.request is not None:
            return self.request.attempt_for(self.workload.key.name, self.name)
        return (self.status.retry_count or 0) + 1

    def current_among(self, requests: Iterable[Request], parameters: Mapping[str, str]) -> Request | None:
        """Find the request that counts: the last attempt for this quota, made as the config now says."""
        current, last_attempt = None, self.status.retry_count or 0
        for request in requests:
            attempt = request.attempt_for(self.workload.key.name, self.name)
            is_for_this_quota = request.reserved_at in (None, reservation_mark(self.workload.reserved_at))
            is_as_configured = request.class_name == self.config.class_name and all(
                request.parameters.get(name) == parameters[name] for name in self.config.parameters
            )
            if attempt > last_attempt and is_for_this_quota and (is_as_configured or self.workload.admitted):
                current, last_attempt = request, attempt
        return current

    def demand(self, *, was_refused: bool = False) -> Demand | None:
        """Describe the pods that still lack room. `was_refused`: its request could not be made."""
        has_failed = self.status.state in (CheckState.RETRY, CheckState.REJECTED)
        if self.workload.admitted or self.has_places or has_failed or not self.pod_sets:
            return None
        if self.request is not None:
            standing = Standing.REFUSED if self.request.lacks_capacity else Standing.REQUESTED
        elif self.status.state is CheckState.READY:
            standing = Standing.FOUND_ROOM
        else:
            standing = Standing.REFUSED if was_refused else Standing.NEW
        return Demand(self.workload.key, self.name, self.config, self.pod_sets, standing)


def next_step(check: CheckView, verdict: Verdict | None, now: float) -> Step:
    """Decide for one check. `verdict` is None while the planner has yet to judge its demand."""
    status, request = check.status, check.request
    if status.state in (CheckState.RETRY, CheckState.REJECTED):
        return Step(status)  # The eviction is under way.
    if request is None:
        return Step(status) if check.workload.admitted else _without_request(check, verdict, now)
    status = _as_answered(check, request, now)
    if verdict is None or not request.can_be_withdrawn:
        return Step(status)
    if isinstance(verdict, HasRoom):
        return Step(status, withdraw=True)
    # The autoscaler would try it again as it stands, and be fooled by the nodes that have come since.
    if request.lacks_capacity and not (isinstance(verdict, Order) and hash_of(verdict) == request.order):
        due = request.created_at + REPLACE_AFTER_SECONDS
        return Step(status, withdraw=True) if now >= due else Step(status, again_at=due)
    return Step(status)


def pending(status: CheckStatus, message: str, now: float) -> CheckStatus:
    return _in_state(status, CheckState.PENDING, message, now)


def _without_request(check: CheckView, verdict: Verdict | None, now: float) -> Step:
    status = check.status
    if not check.pod_sets or check.has_places or isinstance(verdict, HasRoom):
        return Step(_in_state(status, CheckState.READY, NOT_NEEDED, now))
    if isinstance(verdict, SharesNodes):
        message = "Waiting for nodes that another Workload has asked for"
        return Step(pending(status, message, now))
    if isinstance(verdict, NoNodeHelps):
        message = (
            f"a pod of pod set {verdict.pod_set} would not fit a new node of its flavor, even an empty one"
        )
        return Step(_after_failure(check, "failure", message, now))
    if verdict is not None and status.state is CheckState.READY:
        status = pending(status, "The room that was free has been taken", now)
    return Step(status, order=verdict)


def _as_answered(check: CheckView, request: Request, now: float) -> CheckStatus:
    status, conditions, messages = check.status, request.true_conditions, request.messages
    if "Failed" in conditions:
        return _after_failure(check, "failure", messages["Failed"], now)
    if "CapacityRevoked" in conditions:
        return _in_state(status, CheckState.REJECTED, messages["CapacityRevoked"], now)
    if check.workload.admitted:
        return status
    if "BookingExpired" in conditions:
        return _after_failure(check, "booking expired", messages["BookingExpired"], now)
    if "Provisioned" in conditions:
        if status.state is CheckState.READY and status.pod_set_updates:
            return status
        return _in_state(
            status, CheckState.READY, messages["Provisioned"], now, _pod_set_updates(check, request)
        )
    waiting = f"Waiting for the autoscaler to answer ProvisioningRequest {request.key.name}"
    return pending(status, messages.get("Provisioned") or waiting, now)


def _after_failure(check: CheckView, cause: str, message: str, now: float) -> CheckStatus:
    retries = check.config.retries
    if check.attempt > retries.limit:
        return _in_state(check.status, CheckState.REJECTED, message, now)
    status = _in_state(check.status, CheckState.RETRY, f"Retrying after {cause}: {message}", now)
    return status._replace(requeue_after_seconds=retries.delay_after(check.attempt))


def _pod_set_updates(check: CheckView, request: Request) -> list[Json]:
    """Mark the pods as the request's, so that the autoscaler adds no further nodes for them."""
    annotations = {keys.CONSUMES_REQUEST: request.key.name, keys.PROVISIONING_CLASS: request.class_name}
    update: Json = {"annotations": annotations}
    details = request.details
    if selector := {
        label: details[name] for label, name in check.config.selectors.items() if name in details
    }:
        update["nodeSelector"] = selector
    return [{"name": each.name} | update for each in check.pod_sets]


def _in_state(
    status: CheckStatus, state: CheckState, message: str, now: float, updates: Sequence[Json] = ()
) -> CheckStatus:
    since = status.since if state is status.state else int(now)
    return status._replace(state=state, message=message, since=since, pod_set_updates=updates)

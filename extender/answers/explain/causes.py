"""Finding the real cause for which a need is not met.

Several can be true at once. What no waiting would cure comes first, then whatever alone is in the way, and
only then the plain lack of quota or of room.
"""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from extender.answers.explain.quota_wording import (
    RAISE_QUOTA,
    describe_quota_limit,
    describe_quota_shortage,
    lacks_only_loans,
)
from extender.answers.explain.room_wording import Lack, describe_cards, describe_lack
from extender.answers.explain.what_if import Need, WhatIf
from extender.answers.explanation import Cause, Explanation, Fact
from extender.answers.nodes_in_service import is_cordoned, out_of_service
from extender.answers.wording import nodes_named, sentence, some
from extender.devices.cards import UNHEALTHY
from extender.placement.ledger.columns import per_node
from extender.placement.ledger.entries import Preemptor
from extender.placement.search.gangs import Shortfall
from extender.placement.search.pod_sets import Plan
from extender.values.objects import Key
from extender.values.steps import Steps, in_batches, sort_in_steps
from extender.values.timestamps import format_time

_HOPELESS = (Cause.NEVER_FITS, Cause.ABOVE_QUOTA)
# Of several choices of flavors, the one that is nearest to starting is explained.
_NEAREST_LAST = (
    *_HOPELESS,
    Cause.NO_QUOTA,
    Cause.NO_ROOM,
    Cause.CARD_UNUSABLE,
    Cause.NODE_OUT_OF_SERVICE,
    Cause.KEPT_FOR_OTHERS,
    Cause.OWN_OLD_REPLICAS,
    Cause.STARTING,
)
_KEEPERS_TRIED_ALONE = 8


class _Finding(NamedTuple):
    explanation: Explanation
    nearness: float = 0

    @property
    def rank(self) -> tuple[int, float]:
        return _NEAREST_LAST.index(self.explanation.cause), self.nearness


def is_hopeless(explanation: Explanation) -> bool:
    return explanation.cause in _HOPELESS


def find_cause(
    what_if: WhatIf, needs: Sequence[Need], old_replicas: Collection[Preemptor] = ()
) -> Steps[Explanation]:
    """Explain work that could start on any of these needs. `old_replicas` are those that it is to replace."""
    findings = []
    for need in needs:
        finding = yield from _find(what_if, need, old_replicas)
        finding.explanation.admission = need.admission
        findings.append(finding)
    return max(findings, key=lambda finding: finding.rank).explanation


def _find(what_if: WhatIf, need: Need, old_replicas: Collection[Preemptor]) -> Steps[_Finding]:
    now = yield from what_if.place(need)
    if isinstance(now, Shortfall) and (never := (yield from _never_fits(what_if, need))):
        return never
    if need.admission and (limit := describe_quota_limit(what_if.snapshot.quota, need.admission)):
        return _Finding(limit)
    no_quota = need.admission and describe_quota_shortage(
        what_if.view, what_if.snapshot.quota, need.admission
    )
    is_short = no_quota is not None or isinstance(now, Shortfall)
    if is_short and (alone := (yield from _alone_in_the_way(what_if, need, old_replicas))):
        return _Finding(alone)
    if not isinstance(now, Shortfall):
        where = f", on {nodes_named(each.placement.booking.node for each in now)}" if now else ""
        return _Finding(no_quota or Explanation(Cause.STARTING, f"There is room for it now{where}."))
    lack = yield from describe_lack(what_if.placer, now, need.namespace, when_empty=False)
    if need.admission and no_quota and lacks_only_loans(what_if.snapshot.quota, need.admission):
        # A cohort's quota commonly adds up to its cards, and then both are short for one reason.
        no_room = _as_finding(Cause.NO_ROOM, lack._replace(advice=""))
        no_room.explanation.facts += no_quota.facts
        return no_room
    if no_quota is not None:
        # Taking lent quota back would also free room, so only that advice still holds.
        no_quota.help = [each for each in no_quota.help if each != RAISE_QUOTA]
        no_quota.help.append(f"Room is short too. {lack.summary}")
        return _Finding(no_quota)
    mendable = (yield from _nodes_out_of_service(what_if, need, lack)) or _unusable_cards(what_if, now)
    return _Finding(mendable) if mendable else _as_finding(Cause.NO_ROOM, lack)


def _as_finding(cause: Cause, lack: Lack) -> _Finding:
    return _Finding(Explanation(cause, lack.summary, [lack.advice] if lack.advice else []), lack.nearness)


def _never_fits(what_if: WhatIf, need: Need) -> Steps[_Finding | None]:
    """Find why the end of all other work would not be enough, if it would not."""
    simulation, finding = what_if.placer.ledger, None
    checkpoint = simulation.checkpoint()
    if isinstance((yield from what_if.place_on_empty_nodes(need)), Shortfall):
        found = yield from what_if.place_on_empty_nodes(what_if.with_all_nodes_in_service(need))
        if not isinstance(found, Shortfall):
            closed = _out_of_service(what_if, found, "cannot start without")
            finding = _Finding(closed) if closed else None
        elif unusable := _unusable_cards(what_if, found):
            finding = _Finding(unusable)
        else:
            lack = yield from describe_lack(what_if.placer, found, need.namespace, when_empty=True)
            finding = _as_finding(Cause.NEVER_FITS, lack)
    yield from simulation.rollback(checkpoint)
    return finding


def _alone_in_the_way(
    what_if: WhatIf, need: Need, old_replicas: Collection[Preemptor]
) -> Steps[Explanation | None]:
    """Find whether it lacks only what its own old replicas have, or what is kept for others."""
    view = what_if.view
    if old_replicas and (yield from what_if.fits_without(need, old_replicas)):
        return Explanation(
            Cause.OWN_OLD_REPLICAS,
            "Waits for its own old replicas, which keep their room until a new one is ready.",
            ["Set maxSurge: 0 and maxUnavailable: 1 on the Deployment, so that an old one goes first."],
        )
    nominated = dict.fromkeys([*view.queues.nominated, *view.engine.nominations.preemptors()])
    keepers = [each for each in nominated if each not in what_if.snapshot.left_out and each != need.own_work]
    if not keepers or not (yield from what_if.fits_without(need, keepers)):
        return None
    for keeper in keepers[:_KEEPERS_TRIED_ALONE]:
        if (yield from what_if.fits_without(need, [keeper])):
            return _kept_for(what_if, [keeper])
    return _kept_for(what_if, keepers)


def _kept_for(what_if: WhatIf, keepers: Sequence[Preemptor]) -> Explanation:
    view, first = what_if.view, keepers[0]
    entry = view.queues.entries.get(first) if isinstance(first, Key) and len(keepers) == 1 else None
    why = ""
    if entry is not None and entry.nomination is not None:
        why = ", which has waited longer" if entry.nomination.collecting else ", for which work is making way"
    explanation = Explanation(
        Cause.KEPT_FOR_OTHERS, f"The free room that it needs is kept for {view.name(keepers)}{why}."
    )
    complete_at = view.engine.nominations.backfill.complete_at(first) if len(keepers) == 1 else None
    if complete_at is not None and complete_at > view.engine.clock():
        explanation.help.append(
            f"Work that declares an end before {format_time(complete_at)} may use that room meanwhile: "
            "set activeDeadlineSeconds."
        )
    return explanation


def _nodes_out_of_service(what_if: WhatIf, need: Need, lack: Lack) -> Steps[Explanation | None]:
    if not out_of_service(what_if.placer.ledger).any():
        return None
    found = yield from what_if.place(what_if.with_all_nodes_in_service(need))
    if isinstance(found, Shortfall):
        return None
    explanation = _out_of_service(what_if, found, "has no room but on")
    if explanation is not None:
        explanation.facts.append(Fact("Elsewhere", lack.summary))
    return explanation


def _out_of_service(what_if: WhatIf, plan: Plan, verb: str) -> Explanation | None:
    """Name the nodes of a plan that are cordoned or not ready, if it has any."""
    ledger = what_if.placer.ledger
    closed = out_of_service(ledger)
    rows = sorted({ledger.rows[each.placement.booking.node] for each in plan})
    nodes = [ledger.node_at(row) for row in rows if closed[row]]
    if not nodes:
        return None
    states = " or ".join(sorted({"cordoned" if is_cordoned(node) else "not ready" for node in nodes}))
    names = some(node.name for node in nodes)
    which = f"{nodes_named(node.name for node in nodes)}, which {'is' if len(nodes) == 1 else 'are'}"
    advice = f"An operator can {'uncordon' if states == 'cordoned' else 'repair'} {names}."
    return Explanation(Cause.NODE_OUT_OF_SERVICE, sentence(f"{verb} {which} {states}"), [advice])


def _unusable_cards(what_if: WhatIf, shortfall: Shortfall) -> Explanation | None:
    """Find a node that would take one more pod if its unhealthy or cordoned cards were usable."""
    ledger, pod_set = what_if.placer.ledger, shortfall.pod_set
    cards = ledger.cards
    if not pod_set.request.slices:
        return None
    wanted = pod_set.request.slices[0]
    is_unusable = [
        bool(kind and kind.unusable and kind.vendor is wanted.vendor and wanted.filter.accepts_kind(kind))
        for kind in ledger.kinds
    ]
    with_room = cards.with_room(wanted) & pod_set.allowed
    unusable = np.array(is_unusable).take(cards.kind) & with_room
    usable = what_if.placer.eligibility.cards(wanted) & with_room
    gained = per_node(usable | unusable) // wanted.count - per_node(usable) // wanted.count
    if shortfall.room + int(gained.sum()) < pod_set.pods or not gained.any():
        return None
    row = int(gained.argmax())
    node = ledger.node_at(row)
    broken = [node.cards[position] for position in np.flatnonzero(unusable[:, row]).tolist()]
    state = "unhealthy" if broken[0].kind.unusable == UNHEALTHY else "unusable"
    are = "card {} is" if len(broken) == 1 else "cards {} are"
    return Explanation(
        Cause.CARD_UNUSABLE,
        f"Needs {describe_cards(ledger, wanted, usable | unusable)}; node {node.name} has the room, "
        f"but its {are.format(some(card.index for card in broken))} {state}.",
        [f"An operator can repair or uncordon {some(card.uuid for card in broken)}."],
        [Fact("Card", broken[0].kind.unusable)],
    )


def free_by(what_if: WhatIf, needs: Sequence[Need]) -> Steps[float | None]:
    """Find the time by which declared time limits alone will have freed enough for one of the needs."""
    view, ends = what_if.view, {}
    now = view.engine.clock()
    running = [*(yield from what_if.bookings()), *view.queues.entries]
    for batch in in_batches(running):
        for work in batch:
            end = view.engine.nominations.backfill.declared_end(work)
            if end is not None and end > now and work != needs[0].own_work:  # Overdue work proves nothing.
                ends[work] = end
        yield 1
    works = yield from sort_in_steps(ends, key=ends.__getitem__)
    times = []
    for need in needs if works else ():
        count = yield from what_if.shortest_prefix(need, works)
        if count is not None:
            times.append(math.ceil(ends[works[count - 1]]))
    return min(times, default=None)

"""For each model of card: how many there are, how many are idle, and the largest free slice."""

import numpy as np

from extender.answers.explain.room_wording import largest_open_profile
from extender.answers.nodes_in_service import out_of_service
from extender.answers.whole_cards import model_of
from extender.placement.ledger.columns import Mask
from extender.placement.ledger.entries import BookingState
from extender.placement.ledger.simulation import Simulation
from extender.values.objects import Json
from extender.values.steps import Steps, in_batches


def describe_models(ledger: Simulation, rows: Mask) -> Steps[list[Json]]:
    """Describe the cards of these rows. The simulation is left as it was.

    A card is idle if a pod could have all of it now. So it is not if it is kept for waiting work, is
    unusable, or is in a node that is out of service.
    """
    cards, closed = ledger.cards, out_of_service(ledger)
    is_usable = np.array([kind is not None and not kind.unusable for kind in ledger.kinds]).take(cards.kind)
    is_usable &= ~closed
    is_idle = is_usable & (cards.free_slots == cards.slots)
    used, is_empty = yield from _use_without_nominations(ledger)
    numbers_by_model: dict[str, list[int]] = {}
    for number, kind in ledger.distinct_kinds(cards.kind[:, rows]).items():
        numbers_by_model.setdefault(model_of(kind), []).append(number)
    models = []
    for model, numbers in sorted(numbers_by_model.items()):
        own = np.isin(ledger.cards.kind, numbers) & rows
        has_own = own.any(axis=0)
        models.append(
            {
                "model": model,
                "cards": int(own.sum()),
                "usedCards": round(float(used[own].sum()), 3),
                "idleCards": int((own & is_idle).sum()),
                "keptCards": int((own & is_usable & is_empty & ~is_idle).sum()),
                "unusableCards": int((own & ~is_usable).sum()),
                "nodes": int(has_own.sum()),
                "idleNodes": int((has_own & ~(own & ~is_idle).any(axis=0)).sum()),
                "largestFreeSlice": _largest_free_slice(ledger, own & is_usable),
            }
        )
        yield 4 * ledger.scan_work
    return models


def _use_without_nominations(ledger: Simulation) -> Steps[tuple[np.ndarray, Mask]]:
    """Work out each card's share that pods and holds use, and mark the cards that have neither."""
    checkpoint = ledger.checkpoint()
    for nodes in in_batches(ledger.rows, 16):
        for node in nodes:
            for owner, entry in ledger.entries_on(node).items():
                if entry.state is BookingState.NOMINATED:
                    ledger.release(owner, node)
                    yield 1
        yield 1
    cards = ledger.cards
    memory = (cards.memory_mib - cards.free_memory_mib) / np.maximum(cards.memory_mib, 1)
    cores = (cards.cores - cards.free_cores) / np.maximum(cards.cores, 1)
    is_empty = cards.free_slots == cards.slots
    # Under a vendor's own plugin a card's size may be unknown, and it is then used whole or not at all.
    used = np.where(cards.memory_mib > 0, np.maximum(memory, cores).clip(0, 1), ~is_empty)
    yield from ledger.rollback(checkpoint)
    return used, is_empty


def _largest_free_slice(ledger: Simulation, among: Mask) -> Json | None:
    cards, slices = ledger.cards, []
    if (is_mig := cards.is_mig) is not None:
        if found := largest_open_profile(ledger, among & is_mig):
            slices.append((found[0].memory_mib, found[0].cores, found[1]))
        among = among & ~is_mig
    among = (
        among & (cards.free_slots > 0) & (cards.free_memory_mib > 0) & (cards.free_cores >= (cards.cores > 0))
    )
    if among.any():
        size = np.where(among, (cards.free_memory_mib.astype(np.int64) << 32) + cards.free_cores, -1)
        at = np.unravel_index(size.argmax(), size.shape)
        slices.append(
            (int(cards.free_memory_mib[at]), int(cards.free_cores[at]), ledger.node_at(int(at[1])).name)
        )
    if not slices:
        return None
    memory_mib, cores, node = max(slices)
    return {"memoryMiB": memory_mib, "cores": cores, "node": node}

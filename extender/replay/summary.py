"""The figures of a replay as JSON, from which the table and the report are made too."""

from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean, stdev

import numpy as np

from extender.replay.causes import CAUSES
from extender.replay.runs import QueueRecord, Run
from extender.replay.scenario import SIZES, Scenario
from extender.values.objects import Json


def summarize_cluster(scenario: Scenario) -> Json:
    return {
        "nodes": len(scenario.nodes),
        "cards": scenario.capacity,
        "tracePods": len(scenario.pods),
        "measure": scenario.measure,
    }


def summarize(name: str, runs: Sequence[Run], capacity: int | None = None) -> Json:
    """Average one policy's runs. With `capacity`, pods count only until that much demand had arrived."""
    offered: Counter[str] = Counter()
    refused: Counter[str] = Counter()
    for run in runs:
        counts = run.refusals() if capacity is None else run.refusals(capacity)
        offered += counts[0]
        refused += counts[1]

    def mean(total: int) -> float:
        return total // len(runs) if total % len(runs) == 0 else round(total / len(runs), 2)

    allocated = [run.allocated for run in runs]
    shared = [x for x in runs[0].curve if all(x in run.curve for run in runs)]
    return {
        "policy": name,
        "allocatedPercent": _mean(allocated),
        "allocatedDeviation": round(stdev(allocated), 3) if len(runs) > 1 else 0,
        "placed": mean(offered.total() - refused.total()),
        "refused": mean(refused.total()),
        "bySize": {size: {"offered": mean(offered[size]), "refused": mean(refused[size])} for size in SIZES},
        "strandedPercent": {cause: _mean(run.stranded[cause] for run in runs) for cause in CAUSES},
        "queues": {queue: _queue(record) for queue, record in sorted(runs[0].queues.items())},
        "moves": runs[0].moves,
        "lostCardSeconds": round(runs[0].lost_card_seconds, 1),
        "lostPercent": round(runs[0].lost, 3),
        "curve": [[round(x, 3), _mean(run.curve[x] for run in runs)] for x in shared],
    }


def _mean(values: Iterable[float]) -> float:
    return round(fmean(values), 3) + 0


def _queue(record: QueueRecord) -> Json:
    waits = None
    if record.waits:
        figures = fmean(record.waits), *np.percentile(record.waits, (50, 95, 100)).tolist()
        waits = {key: round(x, 1) for key, x in zip(("mean", "median", "p95", "max"), figures, strict=True)}
    return {
        "started": len(record.waits),
        "neverStarted": record.never_started,
        "withdrawn": record.withdrawn,
        "reason": record.reason,
        "evictions": record.evictions,
        "waitSeconds": waits,
    }

"""Node lists and queue files side by side. Each combination with a policy is one column of the results."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from extender.replay.comparison import Comparison
from extender.replay.conclusion import conclude
from extender.replay.runs import Run, Tick
from extender.values.objects import Json


class Variant(NamedTuple):
    """One node list with one set of queues, on which every policy is run."""

    node_list: str
    queue_files: str  # empty without queues
    comparison: Comparison


def compare(variants: Sequence[Variant], tick: Tick) -> Json:
    """Run the variants, and merge their summaries into one. Its figures of the cluster are the first's."""
    summaries = [variant.comparison.run(tick) for variant in variants]
    results: list[Json] = []
    runs: list[Run] = []
    for variant, summary in zip(variants, summaries, strict=True):
        setting = {"nodeList": variant.node_list, "queueFiles": variant.queue_files}
        cluster = {key: summary[key] for key in ("nodes", "cards", "measure")}
        for result in summary["results"]:
            results.append(result | setting | cluster)
            runs.append(variant.comparison.runs[result["policy"]][0])
    _add_names(results)
    merged = summaries[0] | {"results": results}
    if merged["mode"] == "timed":
        merged["commonPods"] = _add_common_waits(results, runs)
    return merged | {"conclusion": conclude(merged)}


def _add_names(results: list[Json]) -> None:
    """Name each column by what sets it apart from the others."""
    keys = ("nodeList", "queueFiles", "policy")
    differing = [key for key in keys if len({result[key] for result in results}) > 1]
    for result in results:
        result["name"] = " / ".join(result[key] for key in differing or ["policy"])


def _add_common_waits(results: list[Json], runs: list[Run]) -> int:
    """Give each column the mean wait of the pods that start in all of them, and count those pods.

    A column that never starts the pods that wait longest would otherwise look best. Pods with neither a card
    nor a queue are left out, since a cluster has many and they hardly wait.
    """
    common = [
        number
        for number, (pod, _) in enumerate(runs[0].placements)
        if (pod.request.slices or pod.queue_name) and all(number in run.waits for run in runs)
    ]
    for result, run in zip(results, runs, strict=True):
        result["commonWaitSeconds"] = round(fmean(run.waits[each] for each in common), 1) if common else None
    return len(common)

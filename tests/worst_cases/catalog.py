"""Every worst case of the engine, by the name that the benchmark prints."""

from tests.worst_cases import (
    admitted,
    answers,
    backfill,
    constraints,
    custom_jobs,
    fair_sharing,
    filter_calls,
    instances,
    moves,
    pinning,
    provisioning,
    searches,
    topology,
)

CASES = (
    searches.CASES
    | filter_calls.CASES
    | constraints.CASES
    | admitted.CASES
    | answers.CASES
    | custom_jobs.CASES
    | backfill.CASES
    | fair_sharing.CASES
    | instances.CASES
    | moves.CASES
    | provisioning.CASES
    | pinning.CASES
    | topology.CASES
)

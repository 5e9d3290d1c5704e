"""The CSV files of Alibaba's cluster-trace-gpu-v2023 (Weng et al., USENIX ATC 2023)."""

from pathlib import Path

from extender.devices.cards import MAX_CARDS
from extender.devices.vendors.protocol import Vendor
from extender.replay.objects import node_object, pod_object
from extender.replay.sheets import Row, read_rows
from extender.replay.trace import LATEST_TIME, Trace, TracePod

# The trace omits card memory. These are the sizes in its authors' simulator. Pods ask for a share of a card,
# so the size decides nothing.
_CARD_MIB = {
    "A10": 22731,
    "G2": 20000,
    "G3": 30000,
    "P100": 16280,
    "T4": 15109,
    "V100M16": 16160,
    "V100M32": 32510,
}
_OTHER_MIB = 16000
_TIMES = ("creation_time", "scheduled_time", "deletion_time")


def read_nodes(path: Path, text: str, vendor: Vendor) -> Trace:
    """Turn each row of a node list into a Node with HAMi's registration."""
    trace = Trace()
    for row in read_rows(path, text, ("sn", "cpu_milli", "memory_mib", "gpu", "model")):
        name, count = row.text("sn"), row.whole("gpu", MAX_CARDS)
        if name in trace.nodes:
            raise row.error("sn", f"{name} is already at {trace.nodes[name][1]}")
        if set(name) & set(",:;") or not name.isprintable():
            raise row.error("sn", f"{name!r:.60} is not a node name")
        model = row.text("model") if count else ""
        cards = [(model, _CARD_MIB.get(model.upper(), _OTHER_MIB))] * count
        obj = node_object(vendor, name, row.whole("cpu_milli"), row.whole("memory_mib"), cards)
        trace.nodes[name] = obj, row.where
    return trace


def read_pods(path: Path, text: str, vendor: Vendor, *, timed: bool) -> Trace:
    """Turn each row of a pod list into a Pod. Times are read only if `timed`."""
    trace = Trace()
    required = ("name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli", *(_TIMES[::2] if timed else ()))
    for row in read_rows(path, text, required):
        models = row.text("gpu_spec").split("|") if row.has("gpu_spec") else []
        accepted = ",".join(dict.fromkeys(model.strip() for model in models))
        obj = pod_object(
            row.text("name"),
            row.whole("cpu_milli"),
            row.whole("memory_mib"),
            _limits(row, vendor, trace.warnings),
            {vendor.use_type_annotation: accepted} if accepted else {},
            queue=row.cells.get("qos", "").lower(),
        )
        trace.pods.append(TracePod(obj, row.where, *(_times(row) if timed else ())))
    return trace


def _limits(row: Row, vendor: Vendor, warnings: list[str]) -> dict[str, int]:
    """Turn a row's `num_gpu` and `gpu_milli` into the vendor's resources."""
    count = row.whole("num_gpu", 10**6)
    milli = row.whole("gpu_milli", 1000) if count or row.has("gpu_milli") else 0
    if bool(count) != bool(milli):
        raise row.error("gpu_milli", f"it is {milli} but num_gpu is {count}; both or neither must be 0")
    if not count:
        return {}
    percent = -(-milli // 10)
    if milli % 10:
        warnings.append(
            f"{row.where}: HAMi counts whole percents, so gpu_milli {milli} is taken as {percent}0"
        )
    return {vendor.count_resource: count, vendor.cores_resource: percent, vendor.percentage_resource: percent}


def _times(row: Row) -> tuple[float, float | None, float | None]:
    """Read a row's arrival, start and departure, in seconds."""
    arrival = float(row.number("creation_time"))
    start, departure = (float(row.number(column)) if row.has(column) else None for column in _TIMES[1:])
    for column, seconds in zip(_TIMES, (arrival, start, departure), strict=True):
        if seconds is not None and seconds > LATEST_TIME:
            raise row.error(column, f"{seconds:g} is too late for a time in seconds")
    if departure is not None and departure < arrival:
        raise row.error("deletion_time", "it is before creation_time")
    return arrival, start, departure

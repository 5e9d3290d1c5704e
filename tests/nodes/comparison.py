"""Compares what each container was given with what was booked for it, and with what it asked for."""

from extender.sandbox import hami
from extender.values.objects import Json, annotations_of, key_of
from extender.values.quantities import parse_amount
from tests.nodes.builders import END_OF_REPORT
from tests.nodes.node import Node
from tests.nodes.waiting import until

_MEMORY = "nvidia.com/gpumem"


def differences(pod: Json, node: Node) -> list[str]:
    """Describe each container of a started pod that did not get its own slices."""
    containers = [*pod["spec"].get("initContainers", []), *pod["spec"]["containers"]]
    slots = hami.parse_slots(annotations_of(pod)[hami.NVIDIA.allocated])[:-1]
    found = []
    for container, booked in zip(containers, slots, strict=True):
        who = f"{key_of(pod).name}/{container['name']}"
        given = _given(pod, container["name"], node)
        if given != [(each.uuid, each.memory, each.cores) for each in booked]:
            found.append(f"{who} was given {given}, but {hami.format_slots([booked])} was booked")
        limits = container["resources"].get("limits", {})
        if len(given) != int(limits.get(hami.NVIDIA.count_resource, 0)) or (
            _MEMORY in limits
            and any(memory != parse_amount(_MEMORY, limits[_MEMORY]) for _, memory, _ in given)
        ):
            found.append(f"{who} was given {given}, but asked for {limits}")
    return found


def _given(pod: Json, container: str, node: Node) -> list[tuple[str, int, int]]:
    """Read the UUID, the memory and the cores of each card from the environment that a container printed."""

    def report() -> list[str]:
        lines = node.output(pod, container)
        assert END_OF_REPORT in lines, f"{key_of(pod)}/{container} has written only {lines}"
        return lines

    lines = until(report)
    variables = dict(line.split("=", 1) for line in lines[: lines.index(END_OF_REPORT)])
    if not variables:
        return []
    cores = int(variables["CUDA_DEVICE_SM_LIMIT"])
    return [
        (uuid, int(variables[f"CUDA_DEVICE_MEMORY_LIMIT_{index}"].removesuffix("m")), cores)
        for index, uuid in enumerate(variables["NVIDIA_VISIBLE_DEVICES"].split(","))
    ]

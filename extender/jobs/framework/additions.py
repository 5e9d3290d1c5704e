"""The labels and annotations that a start adds to a template beyond our marks, and taking them off again.

An eviction drops the admission checks' `podSetUpdates` before the job has stopped. So the template itself
lists what it was given.
"""

import orjson

from extender.jobs.framework import elastic, topology_keys
from extender.jobs.framework.group_keys import ROLE_HASH
from extender.jobs.framework.metadata import mark
from extender.queueing import keys
from extender.values.objects import Json, annotations_of
from extender.values.paths import value_at

ADDED = "vgpu-extender/added-at-start"  # such as {"labels": ["a"], "annotations": ["b"]}
SECTIONS = ("labels", "annotations")
# These tie a pod to its queue and its Workload. They are never among the additions.
OWN_MARKS = frozenset(
    (
        ADDED,
        ROLE_HASH,
        elastic.SLICE_NAME,
        keys.CLUSTER_QUEUE_NAME,
        keys.LOCAL_QUEUE_NAME,
        keys.MANAGED,
        keys.POD_GROUP_NAME,
        keys.POD_SET,
        keys.QUEUE_NAME,
        keys.SUSPENDING_PARENT,
        keys.WORKLOAD,
    )
)

# Kueue lists nothing. Left in place, these would change or fail the next admission of a job that it started.
_ADDED_BY_KUEUE = (topology_keys.UNCONSTRAINED, keys.CONSUMES_REQUEST, keys.PROVISIONING_CLASS)


def add(template: Json, section: str, entries: dict[str, str]) -> None:
    """Give the template those of these labels or annotations that it lacks, and list them."""
    own = value_at(template, ("metadata", section)) or {}
    new = {key: value for key, value in entries.items() if key not in own}
    if not new:
        return
    listed = _listed(template)
    listed[section] = [*listed.get(section, ()), *new]
    template["metadata"] = (template.get("metadata") or {}) | {section: own | new}
    mark(template, "annotations", ADDED, orjson.dumps(listed).decode())


def remove(template: Json, original: Json | None) -> None:
    """Take the additions off. `original` is the template that the Workload recorded, if there is one."""
    listed = _listed(template)
    if not listed and original is not None:
        listed["annotations"] = [key for key in _ADDED_BY_KUEUE if key not in annotations_of(original)]
    for section, names in listed.items():
        for name in names:
            mark(template, section, name, None)
    mark(template, "annotations", ADDED, None)


def copy(started: Json, template: Json) -> None:
    """Give a template the additions of a started one."""
    for section, names in _listed(started).items():
        values = value_at(started, ("metadata", section)) or {}
        add(template, section, {name: values[name] for name in names if name in values})


def _listed(template: Json) -> dict[str, list[str]]:
    """Read the list, which a tenant may have edited."""
    text = annotations_of(template).get(ADDED)
    try:
        stored = orjson.loads(text) if text else None
    except orjson.JSONDecodeError:
        return {}
    listed = {}
    for section in SECTIONS:
        if isinstance(names := value_at(stored, (section,)), list):
            listed[section] = [name for name in names if isinstance(name, str) and name not in OWN_MARKS]
    return listed

"""Jobs that ask for a topology."""

from copy import deepcopy

from extender.jobs.framework.metadata import mark
from extender.queueing import keys
from tests.jobs.custom import kind_of


def asking(**annotations):
    """Spell Kueue's annotations: `required_topology="rack"` is `k/podset-required-topology`."""
    return {f"{keys.GROUP}/podset-{name.replace('_', '-')}": text for name, text in annotations.items()}


def annotated(obj, *annotations):
    """Give each pod template its annotations. The last ones are for all the templates that remain."""
    obj = deepcopy(obj)
    for number, template in enumerate(kind_of(obj).list_templates(obj)):
        for key, value in annotations[min(number, len(annotations) - 1)].items():
            mark(template, "annotations", key, value)
    return obj

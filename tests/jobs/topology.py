"""Jobs that ask for a topology."""

from copy import deepcopy

from extender.jobs.framework.metadata import mark
from extender.queueing import keys
from extender.values.topology import HOSTNAME
from tests.harness import pod
from tests.jobs.custom import kind_of
from tests.jobs.objects import stored

INDEX = "batch.kubernetes.io/job-completion-index"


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


def with_domains(workload, *domains, levels=(HOSTNAME,)):
    """Give each pod set of an admitted Workload the same domains, which are pairs of a name and a count."""
    rows = [{"values": [name], "count": count} for name, count in domains]
    for each in workload["status"]["admission"]["podSetAssignments"]:
        each["topologyAssignment"] = {"levels": [*levels], "domains": rows}
    return workload


def with_checks(workload, **updates):
    """Give each pod set what each of these admission checks asks for."""
    names = [each["name"] for each in workload["spec"]["podSets"]]
    ready = {"state": "Ready", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"}
    workload["status"]["admissionChecks"] = [
        ready | {"name": check, "podSetUpdates": [update | {"name": name} for name in names]}
        for check, update in updates.items()
    ]
    return workload


def started_pod(name, index=None, on=None, node="", labels=None, annotations=None, **metadata):
    """Build a pod of the Workload `w`. It waits to be pinned, unless it is `on` a domain or has a node."""
    labels = {keys.POD_SET: "main"} | ({} if index is None else {INDEX: str(index)}) | (labels or {})
    annotations = {keys.WORKLOAD: "w"} | asking(required_topology="rack") | (annotations or {})
    spec = {"nodeName": node} if node else {}
    if on:
        spec["nodeSelector"] = {HOSTNAME: on}
    if not spec:
        spec["schedulingGates"] = [{"name": keys.TOPOLOGY_GATE}]
    return stored(pod(name, labels=labels, annotations=annotations, spec=spec), **metadata)

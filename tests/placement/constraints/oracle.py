"""kube-scheduler's hard constraints, plainly and slowly, on the objects themselves.

`test_kube_scheduler` compares it with the real one.
"""

from copy import deepcopy
from dataclasses import dataclass, field, replace

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
ZONE = "topology.kubernetes.io/zone"


@dataclass
class Scene:
    namespaces: dict  # their labels
    nodes: dict = field(default_factory=dict)
    pods: list = field(default_factory=list)  # bound, and as stored
    claims: dict = field(default_factory=dict)  # by (namespace, name)
    volumes: dict = field(default_factory=dict)
    classes: dict = field(default_factory=dict)

    def with_pod(self, pod, node):
        bound = as_stored(pod)
        bound["spec"]["nodeName"] = node
        return replace(self, pods=[*self.pods, bound])

    def without(self, names):
        return replace(self, pods=[pod for pod in self.pods if pod["metadata"]["name"] not in names])

    def pods_on(self, node):
        return [pod for pod in self.pods if pod["spec"]["nodeName"] == node]

    def label(self, node, key):
        return self.nodes[node]["metadata"]["labels"].get(key)

    def allowed(self, template):
        """The nodes that pass kube-scheduler's filters, room aside."""
        pod = as_stored(template)
        rules = (selects, tolerates, _ports_are_free, _volumes_allow, _pods_allow, _spread_allows)
        return {node for node in self.nodes if all(rule(self, pod, node) for rule in rules)}


def as_stored(template):
    """Apply the API server's defaults."""
    pod = deepcopy(template)
    spec, labels = pod["spec"], pod["metadata"]["labels"]
    for term in terms(pod, "podAffinity") + terms(pod, "podAntiAffinity") + spreads(pod):
        for name, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")):
            for key in labels.keys() & term.pop(name, ()):
                expression = {"key": key, "operator": operator, "values": [labels[key]]}
                term["labelSelector"].setdefault("matchExpressions", []).append(expression)
    for container in spec["containers"] + spec.get("initContainers", []):
        for port in container.get("ports", ()) if spec.get("hostNetwork") else ():
            port["hostPort"] = port["containerPort"]
    return pod


def terms(pod, kind):
    return pod["spec"].get("affinity", {}).get(kind, {}).get(REQUIRED, [])


def spreads(pod):
    given = pod["spec"].get("topologySpreadConstraints", ())
    return [each for each in given if each["whenUnsatisfiable"] == "DoNotSchedule"]


def selects(scene, pod, node):
    return all(scene.label(node, key) == value for key, value in pod["spec"].get("nodeSelector", {}).items())


def tolerates(scene, pod, node):
    tolerated = {toleration["key"] for toleration in pod["spec"].get("tolerations", ())}
    return all(taint["key"] in tolerated for taint in scene.nodes[node]["spec"].get("taints") or ())


def _matches(selector, labels):
    if selector is None:
        return False
    for each in selector.get("matchExpressions", ()):
        has = each["key"] in labels
        among = labels.get(each["key"]) in each.get("values", ())
        if not {"In": among, "NotIn": not among, "Exists": has, "DoesNotExist": not has}[each["operator"]]:
            return False
    return selector.get("matchLabels", {}).items() <= labels.items()


def _term_matches(scene, owner, term, pod):
    namespace = pod["metadata"]["namespace"]
    if "namespaces" in term or "namespaceSelector" in term:
        in_scope = namespace in term.get("namespaces", ()) or _matches(
            term.get("namespaceSelector"), scene.namespaces[namespace]
        )
    else:
        in_scope = namespace == owner["metadata"]["namespace"]
    return in_scope and _matches(term.get("labelSelector"), pod["metadata"]["labels"])


def friends_of(scene, pod):
    """The pods that match all the terms of a pod's affinity."""
    wanted = terms(pod, "podAffinity")
    return [other for other in scene.pods if all(_term_matches(scene, pod, term, other) for term in wanted)]


def _pods_allow(scene, pod, node):
    def is_near(other, term):
        value = scene.label(node, term["topologyKey"])
        return value is not None and value == scene.label(other["spec"]["nodeName"], term["topologyKey"])

    for other in scene.pods:
        for owner, target in ((pod, other), (other, pod)):
            for term in terms(owner, "podAntiAffinity"):
                if is_near(other, term) and _term_matches(scene, owner, term, target):
                    return False
    wanted = terms(pod, "podAffinity")
    if any(scene.label(node, term["topologyKey"]) is None for term in wanted):
        return False
    friends = friends_of(scene, pod)
    if all(any(is_near(other, term) for other in friends) for term in wanted):
        return True
    any_counts = any(
        scene.label(other["spec"]["nodeName"], term["topologyKey"]) for other in friends for term in wanted
    )
    return not any_counts and all(_term_matches(scene, pod, term, pod) for term in wanted)


def _spread_allows(scene, pod, node):
    keys = [spread["topologyKey"] for spread in spreads(pod)]
    if any(scene.label(node, key) is None for key in keys):
        return False
    for spread in spreads(pod):
        selector, counts = spread.get("labelSelector"), {}
        for each in scene.nodes:
            if any(scene.label(each, key) is None for key in keys):
                continue
            if spread.get("nodeAffinityPolicy", "Honor") == "Honor" and not selects(scene, pod, each):
                continue
            if spread.get("nodeTaintsPolicy") == "Honor" and not tolerates(scene, pod, each):
                continue
            domain = scene.label(each, spread["topologyKey"])
            counts[domain] = counts.get(domain, 0) + sum(
                other["metadata"]["namespace"] == pod["metadata"]["namespace"]
                and "deletionTimestamp" not in other["metadata"]
                and bool(selector)
                and _matches(selector, other["metadata"]["labels"])
                for other in scene.pods_on(each)
            )
        fewest = min(counts.values()) if len(counts) >= spread.get("minDomains", 1) else 0
        here = counts.get(scene.label(node, spread["topologyKey"]), 0)
        if here + _matches(selector, pod["metadata"]["labels"]) - fewest > spread["maxSkew"]:
            return False
    return True


def _host_ports(pod):
    sidecars = [each for each in pod["spec"].get("initContainers", ()) if each.get("restartPolicy")]
    return [
        (port.get("protocol", "TCP"), port["hostPort"], port.get("hostIP", "0.0.0.0"))
        for container in sidecars + pod["spec"]["containers"]
        for port in container.get("ports", ())
        if "hostPort" in port
    ]


def _ports_are_free(scene, pod, node):
    taken = [port for other in scene.pods_on(node) for port in _host_ports(other)]
    return not any(
        mine[:2] == theirs[:2] and (mine[2] == theirs[2] or "0.0.0.0" in (mine[2], theirs[2]))
        for mine in _host_ports(pod)
        for theirs in taken
    )


def _claims(pod):
    volumes = [each for each in pod["spec"].get("volumes", ()) if "persistentVolumeClaim" in each]
    return [(pod["metadata"]["namespace"], each["persistentVolumeClaim"]["claimName"]) for each in volumes]


def _volumes_allow(scene, pod, node):
    for key in _claims(pod):
        claim = scene.claims.get(key)
        if claim is None or "deletionTimestamp" in claim["metadata"]:
            return False
        is_in_use = any(key in _claims(other) for other in scene.pods)
        if is_in_use and "ReadWriteOncePod" in claim["spec"]["accessModes"]:
            return False
        if not _claim_allows(scene, claim, node):
            return False
    return True


def _claim_allows(scene, claim, node):
    annotations, labels = claim["metadata"]["annotations"], scene.nodes[node]["metadata"]["labels"]
    if "pv.kubernetes.io/bind-completed" in annotations:
        volume = scene.volumes.get(claim["spec"]["volumeName"])
        if volume is None:
            return False
        zones = volume["metadata"]["labels"].get(ZONE)
        if zones and ZONE in labels and labels[ZONE] not in zones.split("__"):
            return False
        affinity = volume["spec"].get("nodeAffinity")
        return not affinity or any(
            _matches(term, labels) for term in affinity["required"]["nodeSelectorTerms"]
        )
    storage_class = scene.classes.get(claim["spec"]["storageClassName"], {})
    if storage_class.get("volumeBindingMode") != "WaitForFirstConsumer":
        return False
    topologies = [each["matchLabelExpressions"][0] for each in storage_class.get("allowedTopologies", ())]
    return annotations.get("volume.kubernetes.io/selected-node", node) == node and (
        not topologies or any(labels.get(each["key"]) in each["values"] for each in topologies)
    )

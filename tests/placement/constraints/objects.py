"""Short ways to write constraints and volumes."""

from tests.placement.constraints.oracle import REQUIRED, ZONE

HOST = "kubernetes.io/hostname"


def term(app, key=HOST, **more):
    return {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}, **more}


def near(app, key=ZONE, **more):
    return {"affinity": {"podAffinity": {REQUIRED: [term(app, key, **more)]}}}


def away_from(app, key=HOST, **more):
    return {"affinity": {"podAntiAffinity": {REQUIRED: [term(app, key, **more)]}}}


def spread(app, key=ZONE, **more):
    constraint = term(app, key, maxSkew=1, whenUnsatisfiable="DoNotSchedule") | more
    return {"topologySpreadConstraints": [constraint]}


def mounting(*claims):
    return {"volumes": [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims]}


def with_port(container, number=8080):
    return container | {"ports": [{"containerPort": number, "hostPort": number}]}


def claim(name, volume="", *, storage_class="", mode="ReadWriteMany", annotations=None):
    """With a `volume`, it is bound."""
    bound = {"pv.kubernetes.io/bind-completed": "yes"} if volume else {}
    spec = {
        "accessModes": [mode],
        "resources": {"requests": {"storage": "1Gi"}},
        "storageClassName": storage_class,
    }
    return {
        "metadata": {"name": name, "annotations": bound | (annotations or {})},
        "spec": spec | ({"volumeName": volume} if volume else {}),
    }


def volume(name, namespace, claim_name, *, labels=None, key=HOST, values=()):
    spec = {
        "accessModes": ["ReadWriteMany"],
        "capacity": {"storage": "1Gi"},
        "claimRef": {"namespace": namespace, "name": claim_name},
        "nfs": {"server": "storage.invalid", "path": "/"},
    }
    if values:
        expression = {"key": key, "operator": "In", "values": list(values)}
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": [expression]}]}}
    return {"metadata": {"name": name, "labels": labels or {}}, "spec": spec}


def storage_class(name, mode="WaitForFirstConsumer", zones=()):
    topologies = [{"matchLabelExpressions": [{"key": ZONE, "values": [zone]}]} for zone in zones]
    return {
        "metadata": {"name": name},
        "provisioner": "example.com/disks",
        "volumeBindingMode": mode,
        "allowedTopologies": topologies,
    }


def local_class(name):
    return storage_class(name) | {"provisioner": "kubernetes.io/no-provisioner"}


def free_volume(name, class_name, node=None, *, labels=None, **spec):
    built = volume(name, "", "", labels=labels, values=[node] if node else ())
    del built["spec"]["claimRef"]
    built["spec"] |= {"storageClassName": class_name, **spec}
    return built


def ephemeral(class_name, *names):
    """With a `class_name` of None, it asks for the default class."""
    template = {"spec": claim("", storage_class=class_name)["spec"]}
    return {
        "volumes": [
            {"name": name, "ephemeral": {"volumeClaimTemplate": template}} for name in names or ["scratch"]
        ]
    }


def capacity(name, class_name, zone, size, **more):
    topology = {"nodeTopology": {"matchLabels": {ZONE: zone}}} if zone else {}
    return {"metadata": {"name": name}, "storageClassName": class_name, "capacity": size, **topology, **more}

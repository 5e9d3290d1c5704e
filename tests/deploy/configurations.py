"""Values for the chart that vary all that the manifests depend on."""

import random

import yaml

from extender.queueing.settings import FRAMEWORKS
from tests.harness.device_config import ALL_VENDORS, CHIPS
from tests.kinds.objects import DECLARED

KUEUE = {"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration"}
POOL = {"nodeSelector": {"pool": "new"}, "namespaces": ["team-b", "team-a", "team-b"]}
NOT_SYSTEM = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["kueue", "kube-system"]}
OLD_MPI_JOB = {
    "apiVersion": "kubeflow.org/v1",
    "kind": "MPIJob",
    "plural": "mpijobs",
    "suspend": "spec.runPolicy.suspend",
    "podSets": [{"name": "worker", "template": "spec.mpiReplicaSpecs.Worker.template"}],
}

# For each further section of HAMi's file: what it may be beside its stock form, rightly or by mistake.
UNUSUAL_SECTIONS = {
    "amd": [{"resourceCountName": "a.example/gpu", "overwriteEnv": True}, {"resourceCoreName": 3}, "text"],
    "biren": [{"resourceCountName": "", "resourceMemoryName": "not.read/memory"}, {}, ["list"]],
    "cambricon": [{"resourceMemoryName": "c.example/memory"}, {"resourceCountName": "no domain"}, None],
    "enflame": [{"resourceNameGCU": "e.example/gcu", "resourceCountName": 1}, {"resourceNameGCU": []}],
    "iluvatars": [[{"commonWord": "BI"}, {"commonWord": "BI"}], [{"commonWord": 'a"b'}], [None], {"a": 1}],
    "metax": [{"resourceCountName": "nvidia.com/gpu"}, True],
    "mthreads": [{"resourceCoreName": None}, 7],
    "vnpus": [
        CHIPS,
        [CHIPS[0] | {"overwriteEnv": "true", "resourceName": "h.example/npu", "memoryAllocatable": "2048"}],
        {"configs": [CHIPS[0] | {"overwriteEnv": True, "templates": None}]},
        {"configs": None},
        {"configs": CHIPS, "hamiVnpuCore": "perhaps"},
        [*CHIPS, {"commonWord": "NoMemory"}],
        [CHIPS[0] | {"memoryAllocatable": 0}],
        [CHIPS[0] | {"memoryAllocatable": 2**40}],
        [CHIPS[0] | {"memoryFactor": -1}],
        [CHIPS[0] | {"templates": [{"name": "vir01", "memory": 1.5}]}],
    ],
}


def kueue(**settings):
    return yaml.dump(KUEUE | settings, sort_keys=False)


def config_map(key, text):
    return yaml.dump({"kind": "ConfigMap", "data": {key: text}})


def own_vendor(name):
    return {
        "word": name.upper(),
        **{f"resource{part}Name": f"{name}.io/{part.lower()}" for part in ("Count", "Memory", "Core")},
        **{f"{part}Annotation": f"{name}.io/{part}" for part in ("register", "toAllocate", "allocated")},
    }


def random_values(seed):
    chance = random.Random(seed)

    def subset(items):
        items = list(items)
        return chance.sample(items, chance.randint(0, len(items)))

    def some(**options):
        """Keep about half of the keys, each with one of its options."""
        return {key: chance.choice(choices) for key, choices in options.items() if chance.random() < 0.5}

    def hami_keys(domain, *counts):
        return some(
            resourceCountName=[f"{domain}/count", *counts],
            resourceMemoryName=[f"{domain}/memory", None],
            resourceCoreName=[f"{domain}/cores"],
            resourceMemoryPercentageName=[f"{domain}/percent", ""],
            resourcePriorityName=[f"{domain}/priority", ""],
            overwriteEnv=[False, False, False, True],
            gpuCorePolicy=["default", "default", "", "force", "disable"],
        )

    def own_keys(domain):
        annotations = some(toAllocateAnnotation=[f"{domain}/next"], allocatedAnnotation=[f"{domain}/all"])
        return hami_keys(domain) | annotations

    vendors = some(
        nvidia=[own_keys("n.example")],
        hygon=[own_keys("h.example")],
        zeta=[own_keys("z.example") | own_vendor("zeta")],
        amd=[own_vendor("amd") | {"resourceCountName": "amd.com/gpu"}],
    )
    config = some(
        schedulerName=["cards", "hami-scheduler", "vgpu-extender"],
        routeCpuPods=[False, True],
        trustedServiceAccounts=[subset(["velero/velero", "a/b", "a-b/c", "gpu/vgpu-extender"])],
    )
    config |= chance.choice([{}, {"mode": "dra"}, {"pool": POOL}])
    config["vendors"] = vendors
    config["queueing"] = {"enabled": chance.random() < 0.85} | some(
        requireQueueName=[False, True], kinds=[[DECLARED], [OLD_MPI_JOB, DECLARED]]
    )
    hami = some(
        nvidia=[hami_keys("nvidia.example") | {"allocatedAnnotation": "not.hamis/key"}, None],
        hygon=[hami_keys("hygon.example", "hygon.com/hcunum")],
    )
    hami |= some(**{name: [ALL_VENDORS[name], *others] for name, others in UNUSUAL_SECTIONS.items()})
    if config.get("mode") != "dra" and chance.random() < 0.5:
        hami["vastai"] = ALL_VENDORS["vastai"]
        config["routeWholeCards"] = subset(["vastaitech.com/va"])
    terms = [
        {"key": "team", "operator": "Exists"},
        {"key": "team", "operator": "NotIn", "values": ["b", "a"]},
        {"key": "old", "operator": "DoesNotExist", "values": []},
    ]
    selector = {"matchExpressions": [*subset(terms), NOT_SYSTEM]}
    selector |= some(matchLabels=[{"zone": "a", "queued": "true"}, {"empty": ""}])
    external = ["RayJob.v1.ray.io", "AppWrapper.v1beta2.workload.codeflare.dev", "Thing.v1.", "no kind", 3]
    external += ["Job.v1.sweeps.example.com", "Job.v1.batch"]
    integrations = some(externalFrameworks=[subset(external), subset(external), "RayJob.v1.ray.io"])
    integrations["frameworks"] = subset([*sorted(FRAMEWORKS), "example.com/unknown"])
    settings = some(manageJobsWithoutQueueName=[False, True, True], managedJobsNamespaceSelector=[selector])
    return {
        "config": config,
        "hamiConfig": yaml.dump(hami),
        "kueueConfig": kueue(integrations=integrations, **settings),
        **some(webhookUrl=["https://127.0.0.1:1/hooks/"]),
    }

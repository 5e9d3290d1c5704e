"""The worst cases of asking an autoscaler for nodes. See `searches` for their form."""

import orjson

from extender.provisioning.demands import Order
from extender.provisioning.planner import MAX_JUDGED_NODES
from tests.provisioning.demands import Pool
from tests.worst_cases.searches import ETCD_LIMIT_BYTES, scaled


def templates_for_18_pod_sets(scale, measuring):
    """No node takes a pod. Half of the pod sets select as many nodes as a template can name, and half all."""
    pool, nodes = Pool(), scaled(5000, scale)
    taints = [{"key": "draining", "effect": "NoSchedule"}]
    for number in range(nodes):
        labels = {"part": "named"} if number < scaled(MAX_JUDGED_NODES, scale) else {}
        pool.node(f"ip-10-0-{number}.eu-central-1.compute.internal", 8, labels=labels, taints=taints)
    pod_sets = []
    for number in range(18):
        spec = {
            "tolerations": [{"key": f"k{number}"}],
            "nodeSelector": {"part": "named"} if number % 2 else {},
        }
        pod_sets.append((scaled(2500, scale), {"gpu": 1, "gpumem": 2000 + 500 * number, "spec": spec}))
    demand = pool.demand("gang", *pod_sets, podSetMergePolicy="IdenticalWorkloadSchedulingRequirements")
    pool.measuring = measuring
    stand_ins = pool.stand_ins(demand)
    assert len(stand_ins) == 36
    assert max(len(orjson.dumps(each.template)) for each in stand_ins) < ETCD_LIMIT_BYTES / 10


def replicas_that_share_new_nodes(scale, measuring):
    """Each replica is a Workload, and of so many sizes that no two new nodes are filled alike."""
    pool, replicas = Pool(), scaled(1000, scale)
    labels = {"nvidia.com/gpu.count": "1", "nvidia.com/gpu.memory": "15360"}
    sizes = [1000 + number * 37 % 6000 for number in range(replicas)]
    demands = [pool.demand(f"r{n}", (1, {"gpumem": size}), labels=labels) for n, size in enumerate(sizes)]
    pool.measuring = measuring
    nodes = sum(isinstance(each, Order) for each in pool.verdicts(*demands))
    assert nodes <= 1 + 1.25 * sum(sizes) / 15360


CASES = {
    "a request for nodes with 18 pod sets, beside 5,000 nodes": templates_for_18_pod_sets,
    "1,000 Workloads that share the nodes on order": replicas_that_share_new_nodes,
}

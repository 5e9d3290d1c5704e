"""Asking questions of a `World`."""

from dataclasses import replace

from extender.answers.explain.unplaced_pods import judge_unplaced
from extender.answers.explain.waiting_workloads import judge_waiting
from extender.answers.filters import Filters
from extender.answers.fits.largest import largest_in_queues
from extender.answers.fits.proposed import judge_proposed, proposed_workload
from extender.answers.status.whole import status_of
from extender.answers.view import View
from extender.queueing.model.status_json import read_status
from extender.queueing.stored_nominations import restore_nomination
from extender.values.selectors import NodeRules, Taint
from tests.harness import pod
from tests.queueing.world import key

A100 = {"model": "NVIDIA A100", "memory": 81920}


def view_of(world, tenant=None):
    return View(world.engine, world.engine.new_judge(), world.templates, {}, tenant)


def explain(world, name, tenant=None, old_replicas=()):
    steps = judge_waiting(view_of(world, tenant), world.record(name), [key(each) for each in old_replicas])
    return world.drive(steps).explanation


def explain_pod(world, of_workload=None, **template):
    pending = world.unqueued("asked", **template)
    if of_workload:
        pending = replace(pending, pod_set=world.record(of_workload).pod_set_key("main"))
    return world.drive(judge_unplaced(view_of(world), pending, NodeRules()))


def status(world, tenant=None, **filters):
    return world.drive(status_of(view_of(world, tenant), lambda _: "", Filters(**filters)))


def largest(world, queue="q"):
    return world.drive(largest_in_queues(view_of(world), "ns", queue))[0]


def fits(world, queue="q", pods=1, priority=0, min_pods=None, annotations=None, **template):
    view = view_of(world)
    pod_set = {"name": "main", "count": pods, "minCount": min_pods, "template": pod("p", **template)}
    obj = {"metadata": {"annotations": annotations}, "spec": {"queueName": queue, "podSets": [pod_set]}}
    workload = replace(proposed_workload(view, "ns", obj), priority=priority)
    return world.drive(judge_proposed(view, workload))


def cordon(world, name, taint="node.kubernetes.io/unschedulable"):
    world.nodes[name] = replace(world.nodes[name], taints=(Taint(taint, "", "NoSchedule"),))
    world.ledger.set_node(world.nodes[name])


def look_from_outside(world):
    """Leave the world with the engine that a command would build from the stored objects."""
    for name in list(world.objects):
        world.write(name)
    world.restart()
    for name, obj in world.objects.items():
        if stored := read_status(obj).nomination:
            world.drive(restore_nomination(world.ledger, world.queues, key(name), stored))

"""Verdicts, gangs and victims under hard constraints, on seeded cases small enough for brute force."""

import random
from collections import Counter
from itertools import combinations

import numpy as np
import pytest

from extender.placement.ledger.entries import PodOwner, PodSetKey
from extender.placement.pod_scheduler import PendingPod
from extender.placement.search.gangs import place_gang
from extender.placement.search.pod_sets import Shortfall
from extender.placement.search.victims.evictions import NoQuota, Victim
from extender.placement.search.victims.search import VictimSearch
from extender.values.objects import Key
from extender.values.steps import run_to_end
from tests.placement.constraints import scenes
from tests.placement.constraints.oracle import as_stored, friends_of, terms
from tests.placement.constraints.scenes import allowed_by, engine_of, pod_set_of, random_pod, random_scene

CPU = 24  # Two such pods fill a node.


def with_room(scene, template):
    """The nodes that are allowed, and have the cpu free."""

    def cpu(pod):
        return int(pod["spec"]["containers"][0]["resources"]["limits"].get("cpu", 0))

    return {
        node
        for node in scene.allowed(template)
        if sum(map(cpu, [template, *scene.pods_on(node)]))
        <= int(scene.nodes[node]["status"]["allocatable"]["cpu"])
    }


def all_fit(scene, templates):
    """Whether the pods could be placed one after another, in this order."""
    if not templates:
        return True
    first, *rest = templates
    return any(all_fit(scene.with_pod(first, node), rest) for node in sorted(with_room(scene, first)))


def can_be_reached(scene, places):
    """Whether kube-scheduler could fill these places, as (template, node), in some order."""
    return not places or any(
        node in with_room(scene, template)
        and can_be_reached(scene.with_pod(template, node), places[:n] + places[n + 1 :])
        for n, (template, node) in enumerate(places)
    )


def places_of(plan, *templates):
    by_name = {template["metadata"]["name"]: template for template in templates}
    return [(by_name[pod_set.name], placement.booking.node) for pod_set, placement in plan]


@pytest.mark.usefixtures("untraced")
def test_verdicts_follow_the_cluster_and_a_simulation_keeps_its_own():
    sizes = Counter()
    for seed in range(40):
        rng = random.Random(seed)
        scene = random_scene(rng, nodes=12)
        engine = engine_of(scene)
        earlier, simulated = scene, engine.placer.simulate()
        templates = [random_pod(rng, scene, "new") for _ in range(6)]
        for step in range(4):
            for template in templates:
                expected = scene.allowed(template)
                assert allowed_by(engine.placer, template) == expected, seed
                sizes[min(len(expected), 1)] += 1
            assert allowed_by(simulated, templates[step]) == earlier.allowed(templates[step]), seed
            gone, changed = (pod["metadata"]["name"] for pod in rng.sample(scene.pods, 2))
            engine.pods.release(gone)
            scene = scene.without({gone, changed})
            for name in (changed, f"later-{step}"):
                scene = scenes.with_resident(rng, scene, name)
                scenes.show(engine, scene.pods[-1])
    assert min(sizes.values()) > 150


@pytest.mark.usefixtures("untraced")
def test_a_gang_is_placed_exactly_when_kube_scheduler_could_place_it_and_then_does():
    verdicts = Counter()
    for seed in range(250):
        rng = random.Random(seed)
        scene = random_scene(rng, nodes=4, residents=3)
        engine, template, pods = (
            engine_of(scene),
            random_pod(rng, scene, "x", 0.4, cpu=CPU),
            rng.randint(2, 4),
        )
        placer = engine.placer.simulate()
        pod_set = pod_set_of(placer, template, pods)
        plan = run_to_end(place_gang(placer, [pod_set], template["metadata"]["namespace"]))
        placed = not isinstance(plan, Shortfall)
        assert placed == all_fit(scene, [template] * pods), seed
        verdicts[placed] += 1
        if placed:
            _run_through_filter(engine, scene, template, pod_set, plan)
    assert min(verdicts.values()) > 50


def _run_through_filter(engine, scene, template, pod_set, plan):
    """Hold the plan, and have each pod offered the nodes that kube-scheduler would offer."""
    namespace = template["metadata"]["namespace"]
    key = PodSetKey(Key(namespace, "gang"), "x")
    engine.holds.open(key, pod_set.request, pod_set.rules, pod_set.pods)
    for planned in plan:
        engine.holds.add(key, planned.placement)
    for number in range(pod_set.pods):
        pod = PendingPod(
            f"x-{number}", namespace, scenes.record_of(as_stored(template)).as_pending().request, key
        )
        offered = np.array([engine.ledger.rows[node] for node in sorted(with_room(scene, template))], np.intp)
        node = engine.scheduler.filter(pod, offered, 0).placement.booking.node
        assert engine.scheduler.commit(pod, node).booking.node == node
        scene = scene.with_pod(template, node)
    assert Counter(engine.holds.pods_of(key).values()) == Counter(
        each.placement.booking.node for each in plan
    )


@pytest.mark.usefixtures("untraced")
def test_a_plan_for_two_pod_sets_can_be_reached():
    verdicts = Counter()
    for seed in range(200):
        rng = random.Random(seed)
        scene = random_scene(rng, nodes=4, residents=2)
        x, y = (random_pod(rng, scene, name, cpu=CPU) for name in "xy")
        y["metadata"]["namespace"] = x["metadata"]["namespace"]
        y["metadata"]["labels"]["role"] = "other"
        placer = engine_of(scene).placer.simulate()
        pod_sets = [pod_set_of(placer, x, 2), pod_set_of(placer, y)]
        plan = run_to_end(place_gang(placer, pod_sets, x["metadata"]["namespace"]))
        if isinstance(plan, Shortfall):
            verdicts["missed" if all_fit(scene, [x, x, y]) and all_fit(scene, [y, x, x]) else "refused"] += 1
        else:
            assert can_be_reached(scene, places_of(plan, x, y)), seed
            verdicts["placed"] += 1
    assert min(verdicts["placed"], verdicts["refused"]) > 40
    assert not verdicts["missed"]


@pytest.mark.usefixtures("untraced")
def test_victims_make_way_for_constraints_and_each_one_was_needed():
    outcomes = Counter()
    for seed in range(200):
        rng = random.Random(seed)
        scene = random_scene(rng, nodes=3, residents=0)
        for number in range(5):
            scene = scene.with_pod(random_pod(rng, scene, f"r{number}", 0.2, cpu=CPU), f"n{number % 3}")
        engine, template = engine_of(scene), random_pod(rng, scene, "x", 0.4, cpu=CPU)
        gang, placer = [template] * rng.randint(1, 2), engine.placer.simulate()
        names = [f"r{number}" for number in range(5) if rng.random() < 0.8]
        candidates = [Victim(name, {PodOwner(name): engine.pods.entry(name)}) for name in names]
        pod_sets = [pod_set_of(placer, template, len(gang))]
        found = run_to_end(
            VictimSearch(placer, pod_sets, template["metadata"]["namespace"], candidates, NoQuota()).run()
        )
        assert placer.ledger.checkpoint() == 0
        if found is None:
            subsets = (gone for size in range(len(names) + 1) for gone in combinations(names, size))
            possible = [scene.without(gone) for gone in subsets if all_fit(scene.without(gone), gang)]
            pod = as_stored(template)
            if terms(pod, "podAffinity") and friends_of(scene, pod):
                # Like kube-scheduler, we evict nobody just to make a pod the first of its kind.
                possible = [after for after in possible if friends_of(after, pod)]
            outcomes["missed" if possible else "none"] += 1
            continue
        gone = {victim.name for victim in found.victims}
        assert can_be_reached(scene.without(gone), places_of(found.plan, template)), seed
        assert not any(all_fit(scene.without(gone - {name}), gang) for name in gone), seed
        nodes = {planned.placement.booking.node for planned in found.plan}
        outcomes[
            "elsewhere" if any(victim.nodes[0] not in nodes for victim in found.victims) else "found"
        ] += 1
    assert min(outcomes["found"], outcomes["none"]) > 40
    assert outcomes["elsewhere"] > 0
    assert not outcomes["missed"]

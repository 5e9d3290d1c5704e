"""Gangs in blocks and racks. The expected domains follow Kueue's rules for topology-aware scheduling."""

import pytest

from extender.queueing.keys import CHECK_FIT
from extender.queueing.model.queues import read_cluster_queue
from extender.queueing.model.topology_json import read_topology_assignment, topology_assignment_json
from extender.queueing.settings import FairSharing
from extender.values.topology import HOSTNAME
from tests.queueing.network_world import BLOCK, PREEMPTS, RACK, NetworkWorld, layers, pod_set, slices
from tests.queueing.objects import HALF

# The racks have 2, 6, 3 and 4 cards, and the blocks 8 and 7. Both blocks have a rack r1.
NODES = {"b1/r1/a": 2, "b1/r2/b": 4, "b1/r2/c": 2, "b2/r1/d": 3, "b2/r3/e": 2, "b2/r3/f": 2}
IN_A_RACK, IN_A_BLOCK = {"required": RACK}, {"required": BLOCK}


def started(pods, request, nodes=NODES, **options):
    world = NetworkWorld(
        nodes, **{name: options.pop(name) for name in ("levels", "queue") if name in options}
    )
    world.gang("g", pods, request, **options)
    world.run()
    return world


@pytest.mark.parametrize(
    ("pods", "request_", "expected"),
    [
        (2, IN_A_RACK, {"a": 2}),
        (3, IN_A_RACK, {"d": 3}),
        (4, IN_A_RACK, {"e": 2, "f": 2}),
        (6, IN_A_RACK, {"b": 4, "c": 2}),
        (7, IN_A_BLOCK, {"d": 3, "e": 2, "f": 2}),
        (4, {"required": HOSTNAME}, {"b": 4}),
        (4, {"preferred": RACK}, {"e": 2, "f": 2}),
        (7, {"preferred": RACK}, {"d": 3, "e": 2, "f": 2}),
        (10, {"preferred": RACK}, {"a": 2, "b": 4, "c": 2, "d": 2}),
        (6, IN_A_BLOCK | slices(HOSTNAME, 2), {"d": 2, "e": 2, "f": 2}),
        (6, slices(HOSTNAME, 3), {"b": 3, "d": 3}),
        (8, slices(RACK, 4), None),
        (8, layers((RACK, 4), (HOSTNAME, 2)), {"b": 4, "e": 2, "f": 2}),
        (5, slices(HOSTNAME, 3), {"b": 3, "d": 2}),
    ],
)
def test_a_gang_takes_the_tightest_domain(pods, request_, expected):
    world = started(pods, request_)
    hosts = world.hosts("g")
    if expected is None:  # The policy chooses inside the rack b1/r2.
        assert (hosts["b"] + hosts["c"], hosts["e"] + hosts["f"]) == (4, 4)
    else:
        assert hosts == expected
    assert world.domains("g") == sorted(hosts.items())


def test_a_preference_that_no_domain_meets_fills_the_roomiest_and_ends_in_the_tightest():
    nodes = {"b/r/a": 3, "b/r/b": 3, "b/r/c": 2, "b/r/d": 1}
    assert started(7, {"preferred": HOSTNAME}, nodes).domains("g") == [("a", 3), ("b", 3), ("d", 1)]


def test_ranks_follow_the_full_path_and_not_the_name_of_the_node():
    world = started(3, {"unconstrained": True}, {"b2/r1/a": 1, "b1/r2/b": 1, "b1/r1/c": 1})
    assert world.domains("g") == [("c", 1), ("b", 1), ("a", 1)]


def test_without_a_hostname_level_every_level_is_listed():
    world = started(4, IN_A_RACK, levels=(BLOCK, RACK))
    assert world.assignment("g")["topologyAssignment"] == {
        "levels": [BLOCK, RACK],
        "domains": [{"values": ["b2", "r3"], "count": 4}],
        "slices": [
            {
                "domainCount": 1,
                "valuesPerLevel": [{"universal": "b2"}, {"universal": "r3"}],
                "podCounts": {"universal": 4},
            }
        ],
    }


def test_slices_of_cards_are_counted_by_what_the_cards_have_free():
    world = started(6, IN_A_RACK, **HALF)
    assert world.hosts("g") == {"d": 6}


@pytest.mark.parametrize(
    ("pods", "request_", "template", "message"),
    [
        (8, IN_A_RACK, {}, "the best rack has room for 6 of 8 pods (b1/r2)"),
        (30, IN_A_BLOCK, HALF, "the best block has room for 16 of 30 pods (b1)"),
        (5, {"required": HOSTNAME}, {}, "the best node has room for 4 of 5 pods (b1/r2/b)"),
        (6, IN_A_RACK | slices(HOSTNAME, 3), {}, "room for 3 of 6 pods in slices of 3"),
        (8, slices(HOSTNAME, 4), {}, "have room for a slice of 4 pods (room for 4 of 8 pods)"),
        (2, IN_A_RACK, {"gpumem": 20000}, "room for 0 of 2 pods: insufficient free cards"),
        (2, {"required": "zone"}, {}, 'Flavor "t4" does not contain the requested level'),
        (2, IN_A_RACK | slices(BLOCK, 2), {}, 'Flavor "t4" does not contain the requested level'),
        (2, {"podSetSliceRequiredTopology": RACK}, {}, "the size of a slice must be at least 1"),
        (6, layers((BLOCK, 3), (RACK, 2)), {}, "must divide that of the layer before it"),
    ],
)
def test_the_reason_for_waiting_names_the_level_and_the_best_domain(pods, request_, template, message):
    world = started(pods, request_, **template)
    world.write("g")
    assert message in world.message("g")
    assert not world.ledger.entries


def test_a_gang_is_admitted_when_its_rack_comes_free():
    world = NetworkWorld(NODES)
    world.occupy("other", "b")
    world.gang("g", 6, IN_A_RACK)
    world.run()
    assert "room for 5 of 6" in world.message("g")
    world.finish("other")
    world.run()
    assert world.hosts("g") == {"b": 4, "c": 2}


def test_pods_that_avoid_each_other_need_a_rack_with_enough_nodes():
    term = {"labelSelector": {"matchLabels": {"app": "g"}}, "topologyKey": HOSTNAME}
    apart = {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}
    assert started(2, IN_A_RACK, labels={"app": "g"}, spec=apart).hosts("g") == {"b": 1, "c": 1}
    assert "room for 2 of 3 pods" in started(3, IN_A_RACK, labels={"app": "g"}, spec=apart).message("g")


def test_partial_admission_takes_what_the_best_rack_holds():
    assert started(9, IN_A_RACK, min_pods=2).hosts("g") == {"b": 4, "c": 2}


def test_a_workload_without_an_owner_is_given_domains_too():
    world = NetworkWorld(NODES)
    world.gang("g", 3, IN_A_RACK)
    del world.objects["g"]["metadata"]["ownerReferences"]
    world.publish("g")
    world.decide()
    assert (world.domains("g"), world.held_hosts("g")) == ([("d", 3)], {"d": 3})


def test_fair_preemption_frees_one_whole_rack():
    world = NetworkWorld({"b/r1/a": 1, "b/r1/b": 1, "b/r2/c": 1, "b/r2/d": 1}, fair_sharing=FairSharing())
    world.queue("q", {"t4": 4}, cohortName="all", preemption={"reclaimWithinCohort": "Any"})
    world.queue("borrower", {"t4": 0}, cohortName="all")
    for host in "cab":
        world.occupy(host, host, queue="borrower")
    world.gang("g", 2, IN_A_RACK)
    world.run()
    assert (world.evictions, set(world.hosts("g"))) == (["c"], {"c", "d"})


def test_a_node_without_every_level_is_not_used():
    world = NetworkWorld({"b/r/a": 1})
    world.node("bare", 8, labels={RACK: "r", HOSTNAME: "bare"})
    world.gang("g", 2)
    world.run()
    assert "room for 1 of 2" in world.message("g")


def test_a_leader_and_its_workers_share_a_domain():
    group = IN_A_RACK | {"podSetGroupName": "all"}
    world = started(3, group, also=[pod_set("leader", 1, group, gpu=1)])
    assert world.hosts("g") == {"e": 2, "f": 2}
    world.gang("h", 6, group, also=[pod_set("leader", 1, group, gpu=1)])
    world.run()
    assert "the best rack has room for 6 of 7 pods" in world.message("h")


def test_a_pod_set_gives_up_its_tightest_domain_for_one_that_has_no_other():
    tied = pod_set("tied", 1, IN_A_RACK, gpu=1, spec={"nodeSelector": {HOSTNAME: "a"}})
    world = started(2, IN_A_RACK, also=[tied])
    assert (world.domains("g"), world.domains("g", 1)) == ([("d", 2)], [("a", 1)])


@pytest.mark.parametrize(
    ("flavors", "request_", "expected"),
    [
        (["t4"], None, "t4"),
        (["t4", "plain"], None, "plain"),
        (["plain", "t4"], IN_A_RACK, "t4"),
        (["plain", "t4"], {"preferred": RACK}, "t4"),
        (["plain"], {"preferred": RACK}, "plain"),
        (["plain"], {"podIndexLabel": "index"}, "plain"),
        (["plain"], IN_A_RACK, None),
    ],
)
def test_flavors_with_and_without_a_topology(flavors, request_, expected):
    world = NetworkWorld(NODES)
    world.node("p", flavor="plain")
    world.queue("q", dict.fromkeys(flavors, 8))
    world.gang("g", 1, request_)
    world.run()
    if expected is None:
        assert world.message("g") == 'Flavor "plain" does not support TopologyAwareScheduling'
    else:
        assert (world.flavor_of("g"), "topologyAssignment" in world.assignment("g")) == (
            expected,
            expected == "t4",
        )


def test_a_topology_takes_places_even_without_the_fit_check():
    world = NetworkWorld(NODES)
    obj = {"metadata": {"name": "q", "annotations": {CHECK_FIT: "false"}}, "spec": world.specs["q"]}
    world.queues.set_cluster_queue("q", read_cluster_queue(obj))
    world.gang("g", 3, IN_A_RACK)
    world.decide()
    assert world.held_hosts("g") == {"d": 3}


def test_preemption_frees_one_whole_rack_at_the_least_cost():
    world = NetworkWorld(NODES, queue={"preemption": PREEMPTS})
    for name, host, pods in [("b1", "b", 2), ("b2", "b", 2), ("c", "c", 2), ("e", "e", 1), ("d", "d", 1)]:
        world.occupy(name, host, pods)
    world.gang("g", 4, IN_A_RACK, priority=1)
    world.decide()
    assert world.evictions == ["e"]
    world.run()
    assert world.hosts("g") == {"e": 2, "f": 2}


def test_nobody_is_preempted_if_no_whole_rack_can_be_freed():
    world = NetworkWorld(NODES, queue={"preemption": PREEMPTS})
    world.occupy("stays", "b", priority=5)
    for host in "acdef":
        world.occupy(host, host, 2)
    world.gang("g", 6, IN_A_RACK, priority=1)
    world.run()
    assert (world.evictions, "g" in world.admitted()) == ([], False)


def test_nobody_is_preempted_for_a_preference():
    world = NetworkWorld(NODES, queue={"preemption": PREEMPTS})
    world.occupy("low", "b")
    world.gang("g", 6, {"preferred": RACK}, priority=1)
    world.run()
    assert (world.evictions, set(world.hosts("g"))) == ([], {"a", "b", "c"})


def test_preemption_for_slices_frees_only_the_domains_that_they_lack():
    world = NetworkWorld({f"b/r/n{number}": 4 for number in range(5)}, queue={"preemption": PREEMPTS})
    for number, pods in enumerate([3, 1, 4, 2]):
        world.occupy(f"on-n{number}", f"n{number}", pods)
    world.gang("g", 12, IN_A_RACK | slices(HOSTNAME, 4), priority=1)
    world.run()
    assert (sorted(world.evictions), set(world.hosts("g"))) == (["on-n1", "on-n3"], {"n1", "n3", "n4"})


def test_kueues_compressed_assignment_is_read():
    roots = {"individual": {"prefix": "gpu-", "roots": ["1", "2", "5"], "suffix": ".x"}}
    stored = {
        "levels": [RACK, HOSTNAME],
        "slices": [
            {
                "domainCount": 3,
                "valuesPerLevel": [{"universal": "r"}, roots],
                "podCounts": {"individual": [4, 4, 1]},
            },
            {
                "domainCount": 1,
                "valuesPerLevel": [{"universal": "s"}, {"universal": "h"}],
                "podCounts": {"universal": 2},
            },
        ],
    }
    assignment = read_topology_assignment(stored)
    assert assignment.domains == (
        (("r", "gpu-1.x"), 4),
        (("r", "gpu-2.x"), 4),
        (("r", "gpu-5.x"), 1),
        (("s", "h"), 2),
    )
    for spelling in ("domains", "slices"):
        written = topology_assignment_json(assignment)
        del written[spelling]
        assert read_topology_assignment(written) == assignment


@pytest.mark.parametrize(
    ("count", "values", "error"),
    [
        (2**31 - 1, [{"universal": "h"}], "at most 100000 pods"),
        (1, [{"universal": "h"}] * 2, "one value for each"),
    ],
)
def test_a_malformed_assignment_is_refused(count, values, error):
    each = {"domainCount": count, "valuesPerLevel": values, "podCounts": {"universal": 1}}
    with pytest.raises(ValueError, match=error):
        read_topology_assignment({"levels": [HOSTNAME], "slices": [each]})

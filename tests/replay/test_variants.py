"""Queue files and node lists side by side, the conclusion, and the results by card model."""

import re

import yaml

from tests.queueing.objects import CORES, MEMORY
from tests.replay.commands import failure, kueue, output, results, summary, team, warnings

# Each takes a whole card for 100 s, and the last needs a node with four.
PODS = """\
name,cpu_milli,memory_mib,num_gpu,gpu_milli,qos,creation_time,deletion_time
a,1,1,1,1000,red,0,100
b,1,1,1,1000,red,0,100
c,1,1,1,1000,red,0,100
large,1,1,4,1000,red,400,500
"""
NODES = "sn,cpu_milli,memory_mib,gpu,model\nold,9000,99,2,T4\n"
MORE = "nodes:\n  - {name: new, cards: [{model: NVIDIA A10, memory: 23028, count: 4}]}\n"
FLAVOR = kueue("ResourceFlavor", "any")


def queue(name, cards):
    return team(name, cards, ample=("cpu", "memory", CORES, MEMORY))


def queue_files(folder, **files):
    paths = [folder.write(f"{name}.yaml", yaml.dump_all(objects)) for name, objects in files.items()]
    return [word for path in paths for word in ("--queues", path)]


def mean_waits(*arguments):
    return {each["name"]: each["queues"]["red"]["waitSeconds"]["mean"] for each in results(*arguments)}


def test_two_queue_files_are_compared_and_the_output_opens_with_the_verdict(folder):
    files = queue_files(folder, old=[FLAVOR, *queue("red", 1)], new=[FLAVOR, *queue("red", 2)])
    given = *folder.csv(NODES, PODS), *files
    assert mean_waits(*given) == {"old.yaml": 100, "new.yaml": 33.3}
    text = output(*given, "--report", folder.path / "report.html")
    verdict = (
        "The mean wait is shortest with new.yaml: 33.3 s, which is 67% less than the 100 s with old.yaml."
    )
    assert text.startswith(verdict)
    assert text.splitlines()[1] == "1 pod never starts (1 in red)."
    assert re.search(r"queue +old.yaml +new.yaml", text)
    html = (folder.path / "report.html").read_text()
    assert html.index(verdict) < html.index("<table>") < html.index("NVIDIA-T4")


def test_files_that_no_other_redefines_are_part_of_every_column(folder):
    trace = folder.csv(NODES, PODS)
    parts = queue_files(folder, red=[FLAVOR, *queue("red", 1)], blue=[FLAVOR, *queue("blue", 1)])
    assert mean_waits(*trace, *parts) == {"value": 100}
    assert "every column has the objects of red.yaml, blue.yaml" in warnings(*trace, *parts)
    files = queue_files(folder, flavors=[FLAVOR], old=queue("red", 1), new=queue("red", 2))
    assert mean_waits(*trace, *files) == {"old.yaml": 100, "new.yaml": 33.3}
    unclear = queue_files(folder, a=queue("blue", 1), b=queue("blue", 2))
    assert "old.yaml and a.yaml share no queue" in failure(*trace, *files, *unclear)


def test_added_nodes_get_a_column_beside_the_others_and_a_row_for_their_model(folder):
    given = *folder.csv(NODES, PODS), "--add-nodes", folder.write("more.yaml", MORE), "--timed"
    found = summary(*given)
    before, after = found["results"]
    assert [(each["name"], each["cards"]) for each in found["results"]] == [
        ("nodes.csv", 2),
        ("nodes.csv + more.yaml", 6),
    ]
    assert found["conclusion"][1:] == [
        "With nodes.csv, 1 pod never starts (1 in red).",
        "With nodes.csv + more.yaml, every pod starts.",
    ]
    # Three pods run for 100 of the 400 s until the last arrival.
    t4 = {"cards": 2, "allocatedPercent": 37.5, "placed": 3, "meanWaitSeconds": 33.3}
    assert before["byModel"] == {"NVIDIA-T4": t4}
    assert sum(each["cards"] * each["allocatedPercent"] for each in after["byModel"].values()) == 75
    assert after["byModel"]["NVIDIA A10"]["cards"] == 4


def test_a_column_gains_nothing_by_never_starting_the_pods_that_wait_longest(folder):
    pods = PODS.replace("400,500", "1,101")
    small = folder.write("small.yaml", "nodes: [{name: n, cards: [{count: 3}]}]")
    large = folder.write("large.yaml", "nodes: [{name: n, cards: [{count: 4}]}]")
    given = "--pods", folder.write("pods.csv", pods), "--nodes", small, "--nodes", large, "--timed"
    assert mean_waits(*given) == {"small.yaml": 0, "large.yaml": 24.8}
    assert summary(*given)["conclusion"][0].startswith("The mean wait is the same, 0 s, for the 3 pods")


def test_nodes_queues_and_policies_multiply(folder):
    files = queue_files(folder, old=[FLAVOR, *queue("red", 1)], new=[FLAVOR, *queue("red", 3)])
    nodes = *folder.csv(NODES, PODS), "--nodes", folder.write("more.yaml", MORE)
    expected = {"nodes.csv / old": 100, "nodes.csv / new": 33.3, "more.yaml / old": 100, "more.yaml / new": 0}
    assert mean_waits(*nodes, *files, "--policy", "hami", "--policy", "value") == {
        f"{column}.yaml / {policy}": wait for column, wait in expected.items() for policy in ("hami", "value")
    }


def test_without_times_the_verdict_is_in_cards(folder):
    given = *folder.csv(NODES, PODS), "--add-nodes", folder.write("more.yaml", MORE), "--fill"
    assert summary(*given, "--policy", "binpack")["conclusion"] == [
        (
            "The most is allocated with nodes.csv + more.yaml: 3.0 of 6 cards (50.0%), "
            "against 2.0 of 2 cards (100.0%) with nodes.csv."
        ),
        "With nodes.csv, 2 of 4 pods find no place.",
        "With nodes.csv + more.yaml, 1 of 4 pods finds no place.",
    ]


def test_added_nodes_that_get_no_pod_are_warned_of(folder):
    tainted = folder.write("more.yaml", MORE.replace("name: new", "name: new, taints: [{key: k}]"))
    assert "no pod runs on the new nodes" in warnings(*folder.csv(NODES, PODS), "--add-nodes", tainted)


def test_a_mistake_in_further_files_is_named(folder):
    def refusal(flag, text):
        return failure(*folder.csv(NODES, PODS), flag, folder.write("more.yaml", text))

    assert "the node old is already at" in refusal("--add-nodes", "nodes: [{name: old}]")
    assert "nodes.0.replica: unknown key" in refusal("--add-nodes", "nodes: [{name: n, replica: 4}]")
    assert "use the kind hami" in refusal("--add-nodes", "nodes: [{name: n, kind: dra}]")
    assert "node: unknown key" in refusal("--nodes", "node: []")
    assert "--pods takes one file" in refusal("--pods", MORE)


def test_no_name_becomes_a_formula_in_a_spreadsheet(folder):
    names = {"=1+1": "'=1+1", "+1": "'+1", "-1": "'-1", "@a": "'@a", "a;=1": "a;'=1", "a-1": "a-1"}
    pods = "name,cpu_milli,memory_mib,num_gpu,gpu_milli\n" + "".join(f"{name},1,1,0,0\n" for name in names)
    placed = folder.placements(*folder.csv(NODES.replace("old", "=2"), pods), "--fill")
    assert placed == [[text, "'=2", ""] for text in names.values()]

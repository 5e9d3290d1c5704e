"""The fill, load and timed modes, the baselines, and what the command writes."""

import csv
import io
import random
import re

import pytest

from extender.devices.settings import DeviceSettings
from extender.devices.vendors.nvidia import NVIDIA
from extender.replay.comparison import Comparison, ReplayPlan
from extender.replay.contenders import POLICIES, named
from extender.replay.generated import generate
from extender.replay.scenario import Scenario
from tests.replay.commands import PODS, failure, output, results

TIMED = """\
name,cpu_milli,memory_mib,num_gpu,gpu_milli,qos,creation_time,scheduled_time,deletion_time
first,1,1,2,1000,LS,0,50,150
second,1,1,2,1000,LS,10,10,40
small,1,1,1,500,BE,20,,
huge,1,1,3,1000,BE,30,,90
"""


@pytest.mark.parametrize("policy", POLICIES)
def test_nothing_is_overcommitted_and_no_pod_that_fits_is_refused(folder, policy):
    rng = random.Random(1)
    nodes = {f"n{i}": [rng.choice((16000, 64000)), [1000] * rng.choice((0, 1, 4, 10))] for i in range(12)}
    shapes = [(0, 0), (1, 130), (1, 470), (1, 810), (1, 1000), (2, 1000), (2, 300), (4, 1000)]
    pods = [(rng.choice((1000, 4000, 9000)), *rng.choice(shapes)) for _ in range(120)]
    files = folder.csv(
        "sn,cpu_milli,memory_mib,gpu,model\n"
        + "".join(f"{n},{c},9999,{len(g)},T4\n" for n, (c, g) in nodes.items()),
        "name,cpu_milli,num_gpu,gpu_milli,memory_mib\n"
        + "".join("p,{},{},{},1\n".format(*pod) for pod in pods),
    )
    placed = folder.placements(*files, "--fill", "--policy", policy)
    for (cpu, count, milli), (_, name, devices) in zip(pods, placed, strict=True):
        fitting = [n for n, (c, g) in nodes.items() if c >= cpu and sum(free >= milli for free in g) >= count]
        assert name in (fitting or [""])
        if name:
            nodes[name][0] -= cpu
            cards = {int(index) for index in devices.split("|") if index}
            nodes[name][1] = [free - milli * (index in cards) for index, free in enumerate(nodes[name][1])]
            assert len(cards) == count
            assert min(nodes[name][1], default=0) >= 0
    assert any(not name for _, name, _ in placed)


def test_the_figures_of_a_fill(folder):
    (result,) = results(*folder.csv(), "--fill")
    assert (result["placed"], result["refused"], result["allocatedPercent"]) == (3, 2, 83.333)
    assert result["bySize"]["under half a card"] == {"offered": 2, "refused": 2}
    # Half of the T4 is free. Of 3 cards of demand, 0.3 want another model, 2 whole cards, and 0.2 more cpu.
    assert list(result["strandedPercent"].values()) == pytest.approx(
        [100 / 6 * cards / 3 for cards in (0.3, 2, 0, 0.2, 0.5)], abs=1e-3
    )


def test_hami_spreads_over_the_cards_of_the_fullest_node(folder):
    pods = "name,cpu_milli,memory_mib,num_gpu,gpu_milli\n" + "p,1,1,1,100\n" * 3 + "plain,1000,1,0,0\n"
    files = folder.csv("sn,cpu_milli,memory_mib,gpu,model\na,9000,99,2,T4\nb,90000,99,2,T4\n", pods)
    placed = folder.placements(*files, "--fill", "--policy", "hami")
    assert [row[1:] for row in placed] == [["a", "0"], ["a", "1"], ["a", "0"], ["b", ""]]


def test_fgd_keeps_room_for_pods_that_it_has_read_in_advance(folder):
    shares = (500, 600, 200, 400, 400, 400, 400)
    pods = "name,cpu_milli,memory_mib,num_gpu,gpu_milli\n" + "".join(f"p,1,1,1,{m}\n" for m in shares)
    files = folder.csv("sn,cpu_milli,memory_mib,gpu,model\na,9000,99,3,T4\n", pods)
    third = {name: folder.placements(*files, "--fill", "--policy", name)[2][2] for name in ("fgd", "binpack")}
    assert third == {"fgd": "2", "binpack": "1"}


def test_value_beats_the_baselines_on_the_generated_mix():
    scenario = Scenario(generate(NVIDIA), DeviceSettings())
    summary = Comparison(
        scenario, [named(name) for name in ("value", "fgd", "hami")], ReplayPlan(load=105)
    ).run()
    value, *baselines = (result["curve"][100][1] for result in summary["results"])
    assert value > max(baselines) + 1


def test_a_seed_fixes_the_order_and_the_load_the_demand(folder):
    arguments = *folder.csv(), "--load", "900", "--policy", "binpack", "--seed"
    placed = folder.placements(*arguments, 1)
    assert placed == folder.placements(*arguments, 1) != folder.placements(*arguments, 2)
    cards = {
        row["name"]: int(row["num_gpu"]) * int(row["gpu_milli"]) for row in csv.DictReader(io.StringIO(PODS))
    }
    assert 25000 < sum(cards[name.split("-")[0]] for name, _, _ in placed) <= 27000
    each = [results(*arguments, seeds)[0]["allocatedPercent"] for seeds in ("1", "2", "3", "1-3")]
    assert each[3] == pytest.approx(sum(each[:3]) / 3, abs=1e-3)


def test_pods_wait_for_room_and_run_as_long_as_they_did(folder):
    (result,) = results(*folder.csv(pods=TIMED), "--timed")
    assert result["queues"]["ls"]["waitSeconds"]["max"] == 90
    assert (result["queues"]["be"]["started"], result["queues"]["be"]["neverStarted"]) == (1, 1)
    assert result["queues"]["be"]["waitSeconds"]["max"] == 0
    assert result["allocatedPercent"] == pytest.approx(100 * (2 * 30 + 0.5 * 10) / 90, abs=1e-3)


def test_config_files_and_policies_stand_side_by_side(folder):
    config = folder.write("mine.yaml", "placement: {nodePolicy: spread, weights: {scarcity: 1}}")
    assert re.search(r"mine.yaml +hami\b", output(*folder.csv(), "--config", config, "--policy", "hami"))


def test_the_report_is_one_file_with_three_plots(folder):
    config = folder.write("<b>$x^$.yaml", "placement: {}")
    output(*folder.csv(), "--fill", "--config", config, "--report", folder.path / "report.html")
    html = (folder.path / "report.html").read_text()
    assert re.findall(r'(?:src|href)="([^,]*)', html) == ["data:image/svg+xml;base64"] * 3
    assert "<th>&lt;b&gt;$x^$.yaml</th>" in html
    assert "<td>83.33</td>" in html


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--fill --seed 1", "choose one mode"),
        ("--load 1.3", "a percentage"),
        ("--seed 9-3", "a number or a range"),
        ("--seed 1-999999999999", "at most 1000 seeds"),
        ("--seed 1-600 --seed 601-1200", "at most 1000 seeds"),
        ("--policy best", "must be one of value"),
        ("--seed 1-2 --placements {}/out.csv", "holds one run"),
        ("--placements {}/pods.csv", "would be overwritten"),
        ("--report {}/missing/report.html", "cannot write"),
        ("--timed", "no column creation_time, deletion_time"),
        ("--config {}/bad.yaml", "placement.weights.stranding"),
    ],
)
def test_a_mistake_is_named(folder, arguments, message):
    folder.write("bad.yaml", "placement: {weights: {stranding: 2}}")
    assert message in failure(*folder.csv(), *arguments.format(folder.path).split())

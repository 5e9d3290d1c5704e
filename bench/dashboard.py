"""The dashboard on a large cluster, in Firefox. docs/dashboard.md has the method.

python -m bench.dashboard [--nodes 5000] [--waiting 5000]
"""

import argparse
import asyncio
import time
from collections.abc import Callable
from statistics import median

from selenium.webdriver import Keys

from bench.speed import objects, probes
from bench.speed.cluster import describe, populated, serving
from bench.speed.report import Report
from extender.kube.client import Client
from extender.kube.resources import CLUSTER_QUEUES, NAMESPACES, NODES, PODS, WORKLOADS
from extender.sandbox.control_plane import ControlPlane
from extender.sandbox.probes import request
from extender.values.objects import Json, Key, key_of
from tests.dashboard.browser import firefox
from tests.dashboard.page import Page
from tests.harness import until

QUEUES = 100
COHORTS = 10
REPEATS = 5
CPU_SAMPLE_SECONDS = 40
CHANGES_PER_SECOND = 5

# It runs in the page, and returns the seconds from an action to the end of the second frame after it.
_TIMED = """
    const frame = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    const began = performance.now();
    ACTION;
    return frame().then(frame).then(() => (performance.now() - began) / 1000);
"""
_SEARCH = """
    const box = document.getElementById("search");
    box.value = arguments[0];
    box.dispatchEvent(new Event("input"))
"""
_SCROLL = "document.getElementById('map').scrollTop = arguments[0]"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--waiting", type=int, default=5000)
    arguments, report = parser.parse_args(), Report()
    report.heading(describe(arguments.nodes))
    with populated(arguments.nodes) as plane, serving(report, plane) as extender, firefox() as browser:
        _add_backlog(plane, arguments.waiting)
        extender.process.stop()  # The dashboard does not need it, and it would share the cores.
        report.heading(f"The dashboard, with {arguments.waiting} waiting Workloads on {QUEUES} queues")
        began = time.monotonic()
        page = Page(browser, plane.workspace, plane.kubeconfig)
        report.figure("start to its URL", f"{time.monotonic() - began:.1f} s")
        report.figure("the overview", f"{len(request(page.port, '/api/overview').text) / 1e6:.2f} MB")
        plane.api.start(_delete_pods(plane.api.client))
        report.figure("CPU with no page open", _cpu_share(page))
        _report_times(report, "opening the page", lambda _: _seconds_of(page.open))
        report.figure("CPU with a page open", _cpu_share(page))
        _measure_use(report, plane, page, arguments.nodes)
        report.figure("peak memory", f"{probes.peak_mib(page.process.pid):.0f} MiB")


def _add_backlog(plane: ControlPlane, waiting: int) -> None:
    """Give each queue quota for one Workload, and wait until all the others are counted as pending."""
    for number in range(QUEUES):
        if number:
            plane.api.run(plane.api.client.create(NAMESPACES, {"metadata": {"name": _namespace(number)}}))
        plane.apply(objects.queue(f"q{number}", 1, _namespace(number), cohortName=f"c{number % COHORTS}"))
    workloads = [_workload(number) for number in range(waiting + QUEUES)]
    plane.api.run(probes.create_all(plane.api.client, WORKLOADS, workloads))

    def pending() -> int:
        return sum(each["status"]["pendingWorkloads"] for each in plane.api.items(CLUSTER_QUEUES))

    until(lambda: pending() == waiting, probes.PATIENCE_SECONDS)


def _namespace(queue: int) -> str:
    """Each queue has a namespace. The first has all the pods too, which is the worst case for `explain`."""
    return f"team-{queue}" if queue else "default"


def _workload(number: int) -> Json:
    limits = {"gpu": 1, "gpumem": 512 * (1 + number // QUEUES % 20)}
    template = {"spec": objects.pod("", [objects.container(limits)])["spec"]}
    pod_sets = [{"name": "main", "count": 1, "template": template}]
    metadata = {"namespace": _namespace(number % QUEUES), "name": f"w{number}"}
    return {"metadata": metadata, "spec": {"queueName": f"q{number % QUEUES}", "podSets": pod_sets}}


async def _delete_pods(client: Client) -> None:
    """Keep deleting bound pods, so that every refresh finds a changed map."""
    page = await client.call("GET", PODS.path(Key("default", "")), query={"limit": "5000"})
    for key in [key_of(pod) for pod in page["items"]]:
        await client.delete(PODS, key, gracePeriodSeconds=0)
        await asyncio.sleep(1 / CHANGES_PER_SECOND)


def _measure_use(report: Report, plane: ControlPlane, page: Page, nodes: int) -> None:
    def in_page(script: str, argument: object) -> float:
        return page.browser.execute_script(_TIMED.replace("ACTION", script), argument)

    def open_node(_: int) -> float:
        page.find("#map").send_keys(Keys.ARROW_DOWN)
        seconds = _seconds_of(lambda: page.press(Keys.ENTER), lambda: page.shows("#panel", "Card 7"))
        page.press(Keys.ESCAPE)
        return seconds

    def explain(number: int, namespace: str) -> float:
        selector = f'#waiting [data-key^="workload {namespace}"]'
        button = page.browser.find_elements("css selector", selector)[number]
        return _seconds_of(button.click, lambda: page.shows(".explanation .summary", "quota", timeout=120))

    def cordon(number: int) -> float:
        api, key = plane.api, Key("", objects.node_name(nodes - 1 - number))
        api.run(api.client.patch(NODES, key, {"spec": {"unschedulable": True}}))
        return _seconds_of(lambda: page.shows("#problems", f"{number + 1} problem", timeout=120))

    searches = ["gpu-node-0", "default", "A10", "q1", ""]
    _report_times(report, "a search", lambda number: in_page(_SEARCH, searches[number]))
    _report_times(
        report, "scrolling the map by a screen", lambda number: in_page(_SCROLL, 500 * (number + 1))
    )
    _report_times(report, "opening a node", open_node)
    _report_times(report, "a cordon to the page", cordon)
    _report_times(report, "an explanation", lambda number: explain(number, "team-"))
    page.press("/", "default/")
    _report_times(
        report, "the same in the namespace with all pods", lambda number: explain(number, "default/")
    )


def _seconds_of(*steps: Callable[[], object]) -> float:
    began = time.monotonic()
    for step in steps:
        step()
    return time.monotonic() - began


def _report_times(report: Report, name: str, seconds_of_try: Callable[[int], float]) -> None:
    times = [seconds_of_try(number) for number in range(REPEATS)]
    report.figure(name, f"{median(times) * 1000:.0f} ms, at most {max(times) * 1000:.0f} ms")


def _cpu_share(page: Page) -> str:
    before = probes.cpu_seconds(page.process.pid)
    time.sleep(CPU_SAMPLE_SECONDS)
    return f"{(probes.cpu_seconds(page.process.pid) - before) / CPU_SAMPLE_SECONDS:.0%} of a core"


if __name__ == "__main__":
    main()

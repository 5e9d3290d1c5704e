"""`vgpu-extender dashboard` in Firefox, against the sandbox."""

from contextlib import closing

import pytest
from selenium.common import JavascriptException
from selenium.webdriver import Keys

from extender.kube.resources import NODES, PODS
from extender.sandbox.probes import request
from extender.sandbox.processes import Workspace
from tests.dashboard.browser import firefox
from tests.dashboard.page import Page
from tests.harness import job, until
from tests.harness.chart import render
from tests.inspection.commands import add_queue

MARKUP = "<img src=x onerror=alert(1)>"
CARD_MIB = 16000


@pytest.fixture(scope="module")
def browser():
    with firefox() as driver:
        yield driver


def open_page(browser, cluster, kubeconfig, *flags):
    page = Page(browser, cluster.closing_afterwards(closing(Workspace())), kubeconfig, *flags)
    page.open()
    return page


def start_one_job_and_queue_another(cluster):
    """Quota for one card. `first` has it, on node a, and `second` waits. It returns the running pod."""
    cluster.add_node("a", cards=1, memory=CARD_MIB, model=MARKUP, labels={"nvidia.com/gpu.product": "odd"})
    add_queue(cluster, "team", 1, resource="vgpu-extender/cards", cohortName="lab")
    cluster.create(job("first", queue="team", gpu=1))
    running = cluster.running(until(lambda: cluster.items(PODS))[0])
    # It is admitted once `first` ends, and its gate then leaves the card held.
    cluster.create(job("second", queue="team", gpu=1, spec={"schedulingGates": [{"name": "test/gate"}]}))
    return running


def test_an_operator_follows_the_cluster(cluster, browser):
    first = start_one_job_and_queue_another(cluster)
    first_name = f"{cluster.namespace}/{first['metadata']['name']}"
    cluster.add_node("b", cards=[{"health": False}], memory=CARD_MIB, model="Tesla T4")
    proxy = cluster.proxy()
    page = open_page(browser, cluster, proxy.kubeconfig)

    # At a glance
    page.shows("#models", MARKUP, "0 of 1 card idle", "1 in use", "1 unusable")
    page.shows("#problems", "1 problem", "unhealthy")
    page.shows("#queues", "lab cohort 1 1 – 1 in 1 job", "team 1 1 – 1 in 1 job")  # noqa: RUF001
    assert page.colours_of_first_card() == {page.colour("bound")}

    # The pointer
    page.point_at_first_card().perform()
    page.shows("#tooltip", first_name, "16,000 MiB")
    page.point_at_first_card().click().perform()
    page.shows("#panel", MARKUP, f"in use {first_name}")
    page.press(Keys.ESCAPE)
    assert page.texts("#panel") == []
    page.find("#waiting button").click()
    page.shows(".explanation .summary", "none is idle")

    # The keyboard
    page.find("#map").send_keys(Keys.ARROW_DOWN)
    page.shows("#map-cursor", "b, 1 card unusable")
    page.press(Keys.ENTER)
    page.shows("#panel", "Tesla T4", "GPU-b-0 takes no new pods")
    page.press(Keys.ESCAPE, Keys.HOME, Keys.ENTER)
    page.shows("#panel", first_name)
    for text, nodes, waiting in [("t4", 1, 0), (cluster.namespace, 1, 1), ("lab", 1, 1), ("nobody", 0, 0)]:
        page.press("/", text)
        page.shows("#node-count", f"{nodes} of 2 nodes")
        assert len(page.texts("#waiting button")) == waiting
        page.press(Keys.ESCAPE, Keys.TAB)

    # Markup stays text, and the browser would refuse to make it anything else.
    assert browser.find_elements("css selector", "img[onerror]") == []
    with pytest.raises(JavascriptException):
        browser.execute_script("document.body.innerHTML = arguments[0]", MARKUP)

    # Changes reach the lists, the open panel and the map.
    cluster.patch(NODES, "b", {"spec": {"unschedulable": True}})
    cluster.finish(first)
    page.shows("#waiting", "Nothing waits")
    page.shows("#panel", f"held for {cluster.namespace}/job-second")
    assert page.colours_of_first_card() == {page.colour("held"), page.colour("surface")}  # stripes
    page.shows("#problems", "cordoned")

    # Bad questions
    explain = f"/api/explanation?namespace={cluster.namespace}"
    assert request(page.port, f"{explain}&kind=pod&name=../secrets").status == 400
    assert request(page.port, f"{explain}&kind=secret&name=a").status == 400
    assert request(page.port, f"{explain}&kind=pod&name=missing").status == 404
    assert request(page.port, "/api/node?name=missing").status == 404
    assert request(page.port, "/static/..%2Fapp.py").status == 404
    assert request(page.port, "/api/overview", b"{}").status == 405

    # Outages leave the last picture, with a warning.
    proxy.cut()
    page.shows("header", "Stale", "The cluster cannot be read")
    assert page.process.stop() == 0
    page.shows("header", "Disconnected", "does not answer")
    page.shows("#models", MARKUP)
    assert "Traceback" not in page.process.log()


def tenant_kubeconfig(cluster):
    """An account with nothing but the chart's tenant role, in the test's namespace."""
    roles = render(None, "kube-system", "--show-only=templates/user-roles.yaml")
    [role] = [each for each in roles if each["metadata"]["name"] == "vgpu-extender-tenant"]
    cluster.apply(role | {"kind": "Role", "metadata": {"name": "t"}})
    cluster.kubectl("create", "rolebinding", "t", "--role=t", f"--serviceaccount={cluster.namespace}:t")
    tenant = cluster.acting_as(cluster.kubeconfig_for("t"))
    until(lambda: tenant.kubectl("auth", "can-i", "list", "pods", check=False).startswith("yes"))
    return tenant.kubeconfig


def test_a_tenant_sees_its_queue_and_why_it_waits_but_no_map(cluster, browser):
    start_one_job_and_queue_another(cluster)
    page = open_page(browser, cluster, tenant_kubeconfig(cluster), "-n", cluster.namespace)

    page.shows("header", f"as a tenant of {cluster.namespace}")
    page.shows("#queues", "team 1 1")
    page.shows("#waiting", "job-second")
    page.find("#waiting button").send_keys(Keys.ENTER)
    page.shows(".explanation .summary", "none is idle")
    assert page.texts("#cluster") == []
    assert request(page.port, "/api/node?name=a").status == 404

"""Fixtures for tests against the sandbox's real control plane. One is started per run, when first needed.

    from extender.kube.resources import JOBS, PODS
    from tests.harness import container, job, pod, stays, until

    @pytest.mark.extender(config={"podPreemption": True})       # optional
    def test_a_slice_lands_on_the_card(cluster):
        cluster.add_node("a", cards=2, memory=16000)
        cluster.create(pod("p", gpu=1, gpumem=4000))
        assert cluster.slices(cluster.running("p")) == [[("GPU-a-0", 4000, 0)]]

FIXTURES (each test has its own namespace, and all that it made is removed afterwards)
  api      No extender, webhook or admission policy; kube-scheduler has only `default-scheduler`. CRDs that
           earlier tests applied stay, with conversion off. A pod with `scheduler="none"` stays unbound.
  cluster  The same, with manifests applied, `serve` running and kube-scheduler using it. The marker takes
           `config=`, `hami=` and `kueue=` (a dict, YAML text or a Path). Equal ones share a process.
           `serve` has the Helm chart's ServiceAccount, so a new kind of call needs a rule in its rbac.yaml.
           The test fails on a traceback in its log, an overcommitted card or a pod refused by the
           plugin; `audit=False` in the marker is for tests that cause the last two on purpose.
           A test that adds or edits webhooks or policies ends with `extender.kill()`, which resets them.
  client   The asynchronous `extender.kube` Client, for async tests of `api`. Calls on `api` block the
           loop, so use `client` (or `asyncio.to_thread`) for writes that call the test's own webhook.

`api` AND `cluster` (tests/harness/api.py). A target is `(RESOURCE, "name")`, `(RESOURCE, Key)` or an object.
Names are in `.namespace` unless the kind is cluster-scoped. Failures raise `extender.kube.errors.*`.
  create(obj) / create(RESOURCE, obj)     apply(obj or YAML text, ...)   # server-side; waits for CRDs
  get(target)  find(target)  items(RESOURCE, namespace=None, labelSelector=...)   # namespace="" is all
  patch(target, patch, subresource="")    # a dict is a merge patch, a list a JSON patch
  annotate(target, {key: value or None})  replace(obj, subresource="")  delete(target, gracePeriodSeconds=0)
  kubectl("get", "pods", stdin="", check=True) -> its output   key("name") -> Key   events("name") -> Events
  add_node("a", cards=1, memory=15360, model=, slots=, cores=, ...) -> Node. Card fields apply to all, or
      pass cards=[{"model": ..., "memory": ..., "numa": 1}, ...]; cards=0 is a plain node. Node fields: cpu,
      ram, pods, labels, annotations, taints, encoding (json comma9 comma7), count_resource, topology,
      allocate_seconds, replicas, soft_split, kind (hami dcu hcu nvidia dra mig mig-layouts ascend cambricon).
      MIG cards are A100s of 40 GB, and take mig_profiles or mig_layouts. An Ascend model is the chip's word.
      UUIDs are GPU-<node>-<index>, DCU-<node>-<index>, NPU-<node>-<index> and <node>-cambricon-mlu-<index>.
  add_namespace(labels=None) -> name
  running(pod) / phase(pod, "Failed") / gone(target)   wait, and return the pod. A pod is a name or an object.
  unschedulable(pod, "text") -> the PodScheduled message, once it contains the text
  slices(pod) -> [[(uuid, MiB, cores), ...] per container, init first]      finish(pod, exit_code=0)
      On a mig-layouts card the uuid has its suffix, as in GPU-a-0[1-2].
  instances(pod) -> [(uuid, profile, start), ...], from the records of a pod on a node of kind mig
  lock(node, pod)  bind(pod, node, "GPU-a-0,NVIDIA,3000,30:;", lock=True, extra={...})   # by hand, as HAMi
      would. `extra` has the further annotations that MIG 2.10, Ascend and Cambricon need.
  kubeconfig   kubeconfig_for("account", namespace=None) -> Path   # creates the ServiceAccount if need be
  type_errors(policies) -> what Kubernetes' type check finds in these admission policies, by name
  acting_as(kubeconfig) -> the same API under that identity (ours is in system:masters)
  proxy() -> .kubeconfig, .pause() (bytes wait), .cut() (connections drop and are refused), .resume()
  control_plane.api_server / .scheduler / .controller_manager: .stop() .start() .restart()
  control_plane.use_scheduler(config)   add_scheduler(config, kubeconfig=None, leader_election=False)

`cluster.extender` (tests/harness/extender.py); `cluster.add_extender()` is a second one, not yet started
  post("/filter", dict or bytes) -> (.status, .text)    call("/filter", dict) -> decoded answer of a 200
  get("/metrics") -> (.status, .text)    ready()    log() -> this test's part
  logged("admitted") -> the entries of that part with this `event`
  port, webhook_port, metrics_port
  kill()  stop() -> exit code  pause()  resume()
  start(*flags, kubeconfig=None, wait=True)   restart(...the same)   # restart is kill -9, then start
  The watch is down: `proxy = cluster.proxy(); cluster.extender.restart(kubeconfig=proxy.kubeconfig)`.

FROM tests.harness
  until(fn, timeout=20) -> fn's first true value. A failed assert or missing object or key is "not yet".
  stays(fn, seconds=1)      await eventually(fn)   # `until` for async tests; fn may be async
  container(name="main", gpu=, gpumem=, gpumem_percentage=, gpucores=, dcu=, dcumem=, dcucores=,
            cpu=, memory=, limits={...}, sidecar=False)
  pod(name, queue=, labels=, annotations=, scheduler=, containers=[...], init=[...], spec={...}, **container)
  job(name, parallelism=1, queue=, labels=, job_spec={...}, **pod)   # annotations go on its pods
  deployment(name, replicas=1, queue=, labels=, **pod)    stateful_set(...the same)

THE SIMULATED KUBELET obeys annotations in `extender.sandbox.keys`. On pods: RUN_SECONDS, STAY_IN_INIT,
NEVER_READY, LINGER (each until removed) and ADMITTED (with spec.nodeName: runs without Allocate, like a pod
from before our time). On nodes: ALLOCATE_SECONDS, and PAUSED (pods stay Pending and the lock stays).
For Helm, call `extender.sandbox.binaries.helm_binary()`.
"""

import gc
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, contextmanager

import coverage
import hypothesis
import pytest

pytest.register_assert_rewrite("tests.harness")

from extender.kube.client import Client, connect  # noqa: E402
from extender.sandbox.cluster import open_sandbox  # noqa: E402
from tests.harness.api import Api  # noqa: E402
from tests.harness.ordering import in_order_of_setups  # noqa: E402
from tests.harness.stage import Cluster, Stage, extender_options  # noqa: E402

# Every run tries the same examples. `--hypothesis-profile search` tries new ones, and many more.
hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(hypothesis.HealthCheck),
    max_examples=200,
)
hypothesis.settings.register_profile(
    "search", hypothesis.settings.get_profile("seeded"), derandomize=False, max_examples=3000
)
hypothesis.settings.load_profile("seeded")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "extender(config, hami, kueue, audit): how `cluster` runs the extender"
    )


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    items[:] = in_order_of_setups(items)


def pytest_collection_finish() -> None:
    """Spare the garbage collector the modules and the tests, which all live to the end."""
    gc.freeze()


@contextmanager
def _without_coverage() -> Iterator[None]:
    """Pause the measuring of coverage. A thread that starts meanwhile is never measured.

    pytest-cov's own `no_cover` pauses only one of the two measurements that it starts in each worker.
    """
    paused = []
    while (measurement := coverage.Coverage.current()) is not None:
        measurement.stop()
        paused.append(measurement)
    try:
        yield
    finally:
        for measurement in reversed(paused):
            measurement.start()


@pytest.fixture
def untraced() -> Iterator[None]:
    """Leave a test out of the coverage, since measuring makes heavy work two or three times as slow."""
    with _without_coverage():
        yield


@pytest.fixture(scope="session")
def stage() -> Iterator[Stage]:
    with ExitStack() as exits:
        with _without_coverage():  # of the threads of the client and the kubelets
            sandbox = exits.enter_context(open_sandbox())
        yield Stage(sandbox)


@pytest.fixture
def api(stage: Stage) -> Iterator[Api]:
    with stage.bare() as bare:
        yield bare


@pytest.fixture
def cluster(stage: Stage, request: pytest.FixtureRequest) -> Iterator[Cluster]:
    with ExitStack() as exits:
        with _without_coverage():
            running = exits.enter_context(stage.with_extender(**extender_options(request.node)))
        yield running


@pytest.fixture
async def client(api: Api) -> AsyncIterator[Client]:
    async with connect(api.kubeconfig) as connected:
        yield connected

"""Demands on a cluster that is only a ledger."""

from extender.provisioning.config import read_config
from extender.provisioning.demands import Demand, NeededPods, Order, Standing
from extender.provisioning.planner import Planner
from extender.provisioning.templates import TemplateWriter
from extender.values.objects import Key
from tests.harness import pod
from tests.provisioning.objects import config_object
from tests.queueing.world import DEFAULTS, World

TWO_T4 = {"nvidia.com/gpu.count": "2", "nvidia.com/gpu.memory": "15360"}


class Pool(World):
    """Its nodes and its demands are all of the flavor t4."""

    def __init__(self, *, advertises_cards=True):
        super().__init__()
        self._options = {"advertises_cards": advertises_cards}
        self._workloads = {}

    def demand(self, name, *pod_sets, labels=None, standing=Standing.NEW, **config):
        """Each pod set is a number of pods and the arguments of `pod`. The flavor selects by `labels` too."""
        needed, written = [], []
        for number, (pods, options) in enumerate(pod_sets):
            template = {part: pod(name, **options)[part] for part in ("metadata", "spec")}
            read = self.templates.read(template, "ns")
            rules = read.rules.adding({"flavor": "t4"} | (labels or {}), ())
            needed.append(NeededPods(f"set{number}", pods, read, rules))
            written.append({"name": f"set{number}", "template": template})
        self._workloads[name] = {"spec": {"podSets": written}}
        return Demand(Key("ns", name), "grow", read_config(config_object(**config)), tuple(needed), standing)

    def verdicts(self, *demands, growth=()):
        with self.measuring():
            planner = Planner(self.placer.simulate(), **self._options)
        self.drive(planner.expect(growth))
        return [self.drive(planner.judge(each)) for each in demands]

    def stand_ins(self, demand):
        (order,) = self.verdicts(demand)
        assert isinstance(order, Order), order
        writer = TemplateWriter(DEFAULTS.devices, **self._options)
        return self.drive(writer.stand_ins(self._workloads[demand.workload.name], demand, order))

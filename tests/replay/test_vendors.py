"""A recorded trace of MIG, Ascend and Cambricon nodes replays with their instances and sizes."""

import orjson
import yaml

from extender.replay.recording import TraceWriter
from tests.devices.rig import SETTINGS, simulated_node
from tests.devices.test_ascend import SOFT, npus
from tests.harness import pod
from tests.harness.device_config import ALL_VENDORS


def test_each_pod_gets_what_the_server_would_give_it(folder):
    lines = []
    writer = TraceWriter(lines.append, SETTINGS.devices, began=0)
    for kind, fields in {"mig": {}, "ascend": {"soft_split": True}, "cambricon": {}}.items():
        writer.node(kind, simulated_node(kind, kind=kind, **fields))
    pods = {
        "halves": {"gpu": 2, "gpumem": 11000},
        "no-room": {"gpumem": 100},
        "soft": {"limits": npus(memory=10000), "annotations": SOFT},
        "template": {"limits": npus(memory=10000)},
        "mlu": {"limits": {"cambricon.com/vmlu": 1, "cambricon.com/mlu.smlu.vmemory": 20}},
    }
    for name, template in pods.items():
        writer.pod(name, pod(name, **template), now=0)
    trace = folder.trace(*map(orjson.loads, lines[1:]))
    hami = folder.write("hami.yaml", yaml.safe_dump(ALL_VENDORS))
    placed = {name: node for name, node, _ in folder.placements(*trace, "--fill", "--hami-config", hami)}
    assert placed == {"halves": "mig", "no-room": "", "soft": "ascend", "template": "", "mlu": "cambricon"}

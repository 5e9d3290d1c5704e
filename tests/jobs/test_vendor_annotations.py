"""The queue sees the annotations of a configured vendor, whatever their domain, as the scheduler does."""

from dataclasses import replace

from extender.config.settings import ConfigPaths, load_settings
from extender.devices.settings import DeviceSettings
from extender.devices.vendors.nvidia import NVIDIA
from extender.jobs.framework.pods import read_pod
from extender.queueing.model.templates import TemplateReader
from tests.harness import pod
from tests.jobs.objects import member

USE_UUID = "example.com/only-these"


def test_a_workloads_template_keeps_them():
    reader = TemplateReader(DeviceSettings((replace(NVIDIA, use_uuid_annotation=USE_UUID),)))
    (wanted,) = reader.read(pod("p", gpu=1, annotations={USE_UUID: "GPU-1"}), "ns").request.slices
    assert wanted.filter.use_uuids == {"GPU-1"}


def test_members_of_a_group_that_differ_in_them_have_different_shapes(tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text(f"vendors: {{nvidia: {{useUuidAnnotation: {USE_UUID}}}}}")
    names = load_settings(ConfigPaths(config)).queueing.vendor_annotations
    members = [member("p", annotations={USE_UUID: uuid}) for uuid in ("GPU-1", "GPU-1", "GPU-2")]
    first, same, other = (read_pod(each, "", names).membership.shape for each in members)
    assert first == same != other

"""`vgpu-extender demo`, on a control plane of its own."""

import re
import subprocess
import sys


def test_the_demo_shows_slices_the_lab_and_a_job_that_waits_for_a_card(tmp_path):
    command = [sys.executable, "-m", "extender", "demo"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    shown = re.sub(r"[\s|]+", " ", done.stdout)
    for fact in (
        "dcu-worker Running DCU-dcu-0 16000 MiB, 25 cores",
        "no GPU has 24000 MiB free now",
        "third Suspended no pod Quota in use: gpu 2 of 2, total-gpucores 100 of 100, total-gpumem 8192 of",
        "third Running GPU-t4-0",
        "no GPU has 4096 MiB free now (the most free on one card is 3360 MiB)",
        "fourth Running GPU-t4-0",
    ):
        assert fact in shown

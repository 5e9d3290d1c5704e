import pytest

from extender.kube.resources import CRDS, QUESTIONS
from tests.deploy.release import Release, kueue_crds
from tests.harness.chart import NAME


@pytest.fixture
def release(api):
    """Not installed yet, in a cluster without the chart's CRDs."""
    crds = kueue_crds(api) + [
        each for each in api.items(CRDS) if each["spec"]["names"]["kind"] == QUESTIONS.kind
    ]
    for crd in crds:
        api.delete(crd)
    for crd in crds:
        api.gone(crd)
    release = Release(api)
    yield release
    print(release.extender.log() if release.extender.process.log_file.exists() else "")
    try:
        release.stop()
    finally:
        release.helm("uninstall", NAME, "--ignore-not-found")
        for crd in kueue_crds(api):  # They stay, and `doctor` would warn later tests of their owner.
            api.patch(crd, {"metadata": {"annotations": None, "labels": None}})

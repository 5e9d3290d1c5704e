"""What tests import. The guide is at the top of tests/conftest.py."""

from tests.harness.builders import container, deployment, job, pod, stateful_set
from tests.harness.waiting import eventually, stays, until

__all__ = ["container", "deployment", "eventually", "job", "pod", "stateful_set", "stays", "until"]

"""A test in the part of kube-scheduler, which holds a Lease."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from extender.kube.resources import LEASES
from extender.values.objects import Json, Key
from tests.harness.api import Api

_RENEW_SECONDS = 0.3


def record(key: Key, holder: str, *, transitions: int = 0, seconds: int = 10) -> Json:
    spec = {
        "holderIdentity": holder,
        "leaseTransitions": transitions,
        "leaseDurationSeconds": seconds,
        "renewTime": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}",
    }
    return {"apiVersion": LEASES.api_version, "kind": LEASES.kind, "metadata": key._asdict(), "spec": spec}


@contextmanager
def holding(api: Api, key: Key, holder: str, **fields: int) -> Iterator[None]:
    """On leaving, the renewals stop and the record stays."""
    done = threading.Event()

    def renew() -> None:
        while not done.wait(_RENEW_SECONDS):
            api.apply(record(key, holder, **fields))

    api.apply(record(key, holder, **fields))
    thread = threading.Thread(target=renew)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()

"""Changing an annotation of a pod, so that its resourceVersion moves on."""

import time

from extender.devices import keys
from extender.kube.client import Client
from extender.kube.errors import ApiError, NotFoundError
from extender.kube.resources import PODS
from extender.sync.cluster import Cluster
from extender.values.objects import Json, Key


async def touch(client: Client, cluster: Cluster, key: Key, uid: str) -> Json | None:
    """Change the pod and return it, or None if it is gone.

    kube-scheduler then retries it, and any Binding still on its way fails its precondition. So the pod that
    comes back, which the ledger takes in, is either bound already or will not be by an earlier bind.
    """
    patch = {"metadata": {"uid": uid, "annotations": {keys.TOUCHED: str(time.time_ns())}}}
    try:
        obj = await client.patch(PODS, key, patch)
    except NotFoundError:
        return None
    except ApiError as error:
        if error.status == 422 and "metadata.uid" in str(error):  # Another pod has the name now.
            return None
        raise
    cluster.pod_informer.observe(obj)
    return obj

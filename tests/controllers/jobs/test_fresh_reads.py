"""Reading a job from the API server, past the cache."""

from extender.controllers.jobs.api import JobApi
from extender.controllers.jobs.cache import JobCache
from extender.controllers.jobs.feeder import Feeder
from extender.jobs.framework.scope import POD_GROUP, JobKey, Scope
from extender.kube.informers import Informers
from extender.queueing import keys
from extender.queueing.settings import QueueingSettings
from tests.harness import pod


async def test_the_pods_of_a_group_are_found_however_they_name_it(api, client):
    long_name = "g" * 70  # too long for a label
    for name, label, annotation in (
        ("labelled", "g", None),
        ("annotated", None, "g"),
        ("empty-label", "", "g"),
        ("other", "other", "g"),
        ("long", "", long_name),
    ):
        labels = {keys.MANAGED: "true"} | ({} if label is None else {keys.POD_GROUP_NAME: label})
        annotations = {} if annotation is None else {keys.POD_GROUP_NAME: annotation}
        api.create(pod(name, scheduler="none", labels=labels, annotations=annotations))
    scope = Scope(QueueingSettings(), "ours")
    job_api = JobApi(client, JobCache(Informers(client), scope, Feeder(lambda _: None)), scope)

    async def pods_of(group):
        objects = await job_api.read_afresh(JobKey(POD_GROUP, api.key(group)))
        return {each.key.name for each in objects.pods.all()}

    assert await pods_of("g") == {"labelled", "annotated", "empty-label"}
    assert await pods_of(long_name) == {"long"}

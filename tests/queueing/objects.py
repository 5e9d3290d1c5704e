"""Short ways to write quotas."""

from extender.values.conditions import set_condition

GPU, MEMORY, CORES = "nvidia.com/gpu", "nvidia.com/total-gpumem", "nvidia.com/total-gpucores"
HALF = {"gpu": 1, "gpumem": 7680}  # of a T4


def resource_groups(quotas):
    """One group, from {flavor: {resource: nominal or (nominal, borrowing limit, lending limit)}}.

    A flavor with a bare quota covers the count of GPUs alone.
    """
    flavors = []
    for flavor, amounts in quotas.items():
        resources = []
        for name, quota in (amounts if isinstance(amounts, dict) else {GPU: amounts}).items():
            values = quota if isinstance(quota, tuple) else (quota,)
            fields = zip(("nominalQuota", "borrowingLimit", "lendingLimit"), values, strict=False)
            resources.append({"name": name} | {field: value for field, value in fields if value is not None})
        flavors.append({"name": flavor, "resources": resources})
    return [{"coveredResources": [each["name"] for each in flavors[0]["resources"]], "flavors": flavors}]


def as_kueue_left(world, name, unready_reason=None):
    """Rewrite an admission as one that Kueue made two hours ago. A `restart` then takes it over."""
    obj, long_ago = world.objects[name], world.now - 7200
    obj["status"] = {"admission": obj["status"]["admission"]}
    for kind in ("QuotaReserved", "Admitted"):
        set_condition(obj, kind, True, kind, "", long_ago)
    if unready_reason:
        set_condition(obj, "PodsReady", False, unready_reason, "", long_ago)

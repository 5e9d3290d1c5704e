"""Short ways to write quotas."""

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

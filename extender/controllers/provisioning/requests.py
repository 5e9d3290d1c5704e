"""Reading, making and deleting ProvisioningRequests and their PodTemplates."""

from collections.abc import Callable, Sequence

from extender.kube.client import Client
from extender.kube.errors import ApiError
from extender.kube.informers import Informers
from extender.kube.resources import POD_TEMPLATES, PROVISIONING_REQUESTS, Resource
from extender.provisioning.requests import Request, controller_reference, owning_workload, read_request
from extender.values.objects import Json, Key, key_of


class RefusedError(ApiError):
    """An object could not be made, for a reason that the Workload's owner should hear."""

    def __init__(self, resource: Resource, obj: Json, reason: object) -> None:
        super().__init__(422, f'Error creating {resource.kind} "{key_of(obj).name}": {reason}')


class Requests:
    """The requests that Workloads own. Every write can be made again after a restart."""

    def __init__(self, client: Client, informers: Informers, on_change: Callable[[Key], None]) -> None:
        """`on_change` is called with the Workload whose request has changed."""
        self._client = client
        self._on_change = on_change
        self._by_workload: dict[Key, dict[Key, Request]] = {}
        self._workload_of: dict[Key, Key] = {}
        self.under_way: dict[Key, Request] = {}  # those whose nodes other Workloads may count on
        self._owning_templates: set[Key] = set()  # the requests that are known to own theirs
        self._informer = informers.of_optional(PROVISIONING_REQUESTS)
        self._informer.subscribe(self._on_request)

    def of(self, workload: Key) -> list[Request]:
        """List the requests of a Workload, and of any earlier one with its name."""
        return list(self._by_workload.get(workload, {}).values())

    async def create(self, request: Json, templates: Sequence[Json]) -> bool:
        """Make the templates and then the request, unless it exists. Say whether it was made."""
        # The answer to an earlier try may have been lost, and the templates must then stay as they are.
        existing = await self._client.find(PROVISIONING_REQUESTS, key_of(request))
        if existing is not None:
            if _workload_uid(existing) != _workload_uid(request):
                raise RefusedError(PROVISIONING_REQUESTS, request, "it exists, and has another owner")
            self._informer.observe(existing)
            return False
        for template in templates:
            await self._put_template(template, key_of(request).name)
        self._informer.observe(await self._create(PROVISIONING_REQUESTS, request))
        return True

    async def hand_over_templates(self, request: Request) -> None:
        """Make a request the owner of its templates, in place of its Workload."""
        obj = None if request.key in self._owning_templates else self._informer.get(request.key)
        if obj is None:
            return
        owner = controller_reference(PROVISIONING_REQUESTS.api_version, PROVISIONING_REQUESTS.kind, obj)
        for name in request.templates:
            template = await self._client.find(POD_TEMPLATES, Key(request.key.namespace, name))
            if template is not None and _workload_uid(template) == request.workload_uid:
                metadata = {
                    "resourceVersion": template["metadata"]["resourceVersion"],
                    "ownerReferences": [owner],
                }
                await self._client.patch(POD_TEMPLATES, key_of(template), {"metadata": metadata})
        if request.key in self._workload_of:
            self._owning_templates.add(request.key)

    async def delete(self, request: Request) -> None:
        """Delete a request, unless the autoscaler has answered it meanwhile. Its templates go with it."""
        preconditions = {"uid": request.uid, "resourceVersion": request.version}
        await self._client.delete(
            PROVISIONING_REQUESTS, request.key, preconditions=preconditions, propagationPolicy="Background"
        )

    async def _put_template(self, template: Json, request_name: str) -> None:
        """Make a template, in place of one that an earlier try or request of this name has left."""
        left = await self._client.find(POD_TEMPLATES, key_of(template))
        if left is not None:
            owners = [(each["kind"], each["name"]) for each in left["metadata"].get("ownerReferences") or ()]
            workload = template["metadata"]["ownerReferences"][0]["name"]
            if owners not in ([("Workload", workload)], [(PROVISIONING_REQUESTS.kind, request_name)]):
                raise RefusedError(POD_TEMPLATES, template, "it exists, and has another owner")
            await self._client.delete(POD_TEMPLATES, key_of(left), left["metadata"]["uid"])
        await self._create(POD_TEMPLATES, template)

    async def _create(self, resource: Resource, obj: Json) -> Json:
        try:
            return await self._client.create(resource, obj)
        except ApiError as error:
            if error.status in (0, 409, 429):  # No answer, a race or throttling: the next try will tell.
                raise
            raise RefusedError(resource, obj, error) from error

    def _on_request(self, key: Key, obj: Json | None) -> None:
        self.under_way.pop(key, None)
        if (workload := self._workload_of.pop(key, None)) is not None:
            del self._by_workload[workload][key]
            if not self._by_workload[workload]:
                del self._by_workload[workload]
            self._on_change(workload)
        if obj is None or (owner := owning_workload(obj)) is None:
            self._owning_templates.discard(key)
            return
        request = read_request(obj)
        workload = self._workload_of[key] = Key(key.namespace, owner["name"])
        self._by_workload.setdefault(workload, {})[key] = request
        if request.growth and request.may_bring_nodes:
            self.under_way[key] = request
        self._on_change(workload)


def _workload_uid(obj: Json) -> str | None:
    return (owning_workload(obj) or {}).get("uid")

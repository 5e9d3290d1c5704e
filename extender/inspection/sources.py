"""Where a command's answers come from: its own engine if it may list the cluster, and else the leader."""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import orjson

from extender.answers.errors import QuestionError
from extender.answers.filters import Filters
from extender.api.questions import QuestionSpec, StatusQuestion
from extender.config.settings import Settings
from extender.inspection.answerer import Answerer
from extender.inspection.listed_cluster import ListedCluster, list_cluster
from extender.kube.client import Client
from extender.kube.errors import ApiError, ForbiddenError
from extender.kube.informers import Informers
from extender.kube.pacing import run_paced
from extender.kube.resources import NAMESPACES, PODS, QUESTIONS, Resource
from extender.values.objects import Json, Key

log = logging.getLogger(__name__)

_NO_FILTERS = Filters()
_ACCESS_REVIEWS = Resource("authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews")
_SECONDS_TO_FIND_LEADER = 15.0
_RETRY_SECONDS = 0.1
_REFRESH_SECONDS = 5.0


class NoAnswerError(ApiError):
    """The caller may not list the cluster, and the leader did not answer either."""


class Source(ABC):
    @property
    @abstractmethod
    def revision(self) -> int:
        """A number that changes when an answer may have."""

    @abstractmethod
    async def ask(self, namespace: str, question: QuestionSpec) -> Json:
        """Return the answer, or raise `QuestionError` or `NoAnswerError`."""

    def workload_with_uid(self, uid: str) -> Key | None:
        """Find a Workload in any namespace, if the caller may."""
        return None

    async def status(self, filters: Filters = _NO_FILTERS) -> Json:
        """Return what `status --json` prints."""
        question = StatusQuestion(node=filters.node, queue=filters.queue, model=filters.model)
        return await self.ask(filters.namespace, QuestionSpec(status=question))


class _Listed(Source):
    """Answers from an engine of its own, which `watch` can keep current."""

    def __init__(self, client: Client, informers: Informers, listed: ListedCluster) -> None:
        self._client = client
        self._informers = informers
        self._listed = listed
        self._answerer = Answerer(client, listed.cluster, listed.sync)
        self._changes = 0
        self._restored_at: int | None = None  # the count of changes when holds and nominations were read
        self._outage: ApiError | None = None
        self._turn = asyncio.Lock()

    @property
    def revision(self) -> int:
        return self._changes

    async def ask(self, namespace: str, question: QuestionSpec) -> Json:
        if self._outage is not None:
            raise self._outage
        async with self._turn:
            await self._restore_kept_room()
            return await self._answerer.answer(namespace, question, for_tenant=False)

    def workload_with_uid(self, uid: str) -> Key | None:
        return next((each.key for each in self._listed.workloads if each.uid == uid), None)

    async def watch(self) -> None:
        """Follow the cluster until cancelled. If that fails, so does every later question."""
        try:
            await self._follow()
        except Exception as error:
            log.exception("cannot watch the cluster")
            self._outage = ApiError(0, f"the watches have failed: {error!r}")
            self._note_change()

    async def _follow(self) -> None:
        """Run the watches. One that is cut off or refused is silent, so the API server is polled too."""
        async with asyncio.TaskGroup() as group:
            for informer in self._informers:
                if informer.is_served:
                    informer.subscribe(lambda _key, _obj: self._note_change())
                    group.create_task(informer.run(), name=f"watch-{informer.resource.plural}")
            while True:
                await asyncio.sleep(_REFRESH_SECONDS)
                before, self._outage = self._outage, await self._why_unreachable()
                if before or self._outage:
                    self._note_change()

    async def _why_unreachable(self) -> ApiError | None:
        try:
            await asyncio.wait_for(_check_right_to_watch(self._client), _REFRESH_SECONDS)
        except ApiError as error:
            return error
        except TimeoutError:
            return ApiError(0, "the API server does not answer")
        return None

    def _note_change(self) -> None:
        self._changes += 1

    async def _restore_kept_room(self) -> None:
        """Read from the Workloads what the leader holds and keeps. No watch updates that."""
        changes = self._changes
        if self._restored_at == changes:
            return
        if self._restored_at is not None or changes:
            await run_paced(self._listed.engine.step_down())
            await self._listed.take_over()
        await run_paced(self._listed.restore_nominations())
        self._restored_at = changes


class _Leader(Source):
    """Asks the leader, by creating a Question as a dry run."""

    def __init__(self, client: Client, namespace: str, refusal: ForbiddenError) -> None:
        """`namespace` is for questions that name none. `refusal` is why the cluster was not listed."""
        self._client = client
        self._namespace = namespace
        self._refusal = refusal

    @property
    def revision(self) -> int:
        return int(time.monotonic() / _REFRESH_SECONDS)

    async def ask(self, namespace: str, question: QuestionSpec) -> Json:
        namespace = namespace or self._namespace
        try:
            reply = await self._reply_of_leader(namespace, question)
        except ForbiddenError as error:
            raise NoAnswerError(
                error.status,
                f"you may neither read the cluster nor ask about namespace {namespace}. Name yours with "
                f"-n, or have the role vgpu-extender-tenant bound in it ({self._refusal}; {error})",
            ) from error
        except ApiError as error:
            raise NoAnswerError(error.status, f"vgpu-extender cannot be asked: {error}") from error
        if reply.get("error"):
            raise QuestionError(reply["error"])
        if not reply.get("answer"):
            raise NoAnswerError(503, "no replica of vgpu-extender that admits work has had time to answer")
        answer: Json = orjson.loads(reply["answer"])
        return answer

    async def _reply_of_leader(self, namespace: str, question: QuestionSpec) -> Json:
        uid = (await self._client.get(NAMESPACES, Key("", namespace)))["metadata"]["uid"]
        spec = question.model_dump(by_alias=True, exclude_none=True) | {"namespaceUid": uid}
        obj = {"metadata": {"namespace": namespace, "name": "question"}, "spec": spec}
        give_up_at = time.monotonic() + _SECONDS_TO_FIND_LEADER
        while True:
            reply = await self._client.create(QUESTIONS, obj, dryRun="All")
            if not reply.get("retry") or time.monotonic() > give_up_at:
                return reply
            await asyncio.sleep(_RETRY_SECONDS)


async def _check_right_to_watch(client: Client) -> None:
    question = {"resourceAttributes": {"verb": "watch", "resource": PODS.plural}}
    review = await client.create(_ACCESS_REVIEWS, {"metadata": {}, "spec": question})
    if not review["status"]["allowed"]:
        raise ForbiddenError(403, "you may not watch the cluster's pods, as vgpu-extender-inspector may")


async def open_source(client: Client, settings: Settings, namespace: str) -> Source:
    """List the cluster once or, if the caller may not, get ready to ask the leader about this namespace."""
    informers = Informers(client)
    try:
        return _Listed(client, informers, await list_cluster(client, settings, informers))
    except ForbiddenError as refusal:
        return _Leader(client, namespace, refusal)


@asynccontextmanager
async def watching(client: Client, settings: Settings, namespace: str) -> AsyncIterator[Source]:
    """Open a source whose answers stay current for the length of the block."""
    source = await open_source(client, settings, namespace)
    if not isinstance(source, _Listed):
        yield source
        return
    await _check_right_to_watch(client)
    watch = asyncio.create_task(source.watch(), name="watch")
    try:
        yield source
    finally:
        watch.cancel()
        await asyncio.wait([watch])

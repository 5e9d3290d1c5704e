"""Answering tenants, who may not list the cluster and so cannot judge it themselves.

A tenant creates a Question as a dry run. The API server checks its right to do that in the namespace, and
sends the object to this hook, which writes the answer into it. Nothing is stored.
"""

import asyncio
import hmac
import logging
import time
from collections.abc import Callable

import orjson
from pydantic import ValidationError

from extender.answers.errors import QuestionError
from extender.api.questions import QuestionSpec
from extender.inspection.answerer import Answerer
from extender.kube.informers import Informers
from extender.kube.resources import NAMESPACES
from extender.values.objects import Json, Key
from extender.webhooks.review import DeniedError, Review

log = logging.getLogger(__name__)

_SECONDS_TO_WAIT = 2.0  # for a turn
_SECONDS_TO_ANSWER = 7.0  # With the wait, it is within the webhook's timeout.
_MAX_ANSWER_BYTES = 2**20


class QuestionHook:
    """Answers one question at a time, and takes at most half of the process's time for that."""

    def __init__(self, informers: Informers, answerer: Answerer, is_admitting: Callable[[], bool]) -> None:
        self._answerer = answerer
        self._is_admitting = is_admitting
        self._namespace_uids: dict[str, str] = {}
        self._asking: set[str] = set()  # Each namespace has one place in the line.
        self._turn = asyncio.Lock()
        informers.of(NAMESPACES).subscribe(self._on_namespace)

    async def answer(self, review: Review) -> None:
        if not review.is_dry_run:
            raise DeniedError("a Question can be created only as a dry run")
        try:
            spec = QuestionSpec.model_validate(review.object.get("spec"))
        except ValidationError as error:
            raise DeniedError(f"not a valid Question: {error!s:.500}") from error
        uid = self._namespace_uids.get(review.namespace)
        if uid is not None and not hmac.compare_digest(spec.namespace_uid.encode(), uid.encode()):
            raise DeniedError(f"spec.namespaceUid is not that of namespace {review.namespace}")
        if uid is None or review.namespace in self._asking or not self._is_admitting():
            review.object["retry"] = True
            return
        self._asking.add(review.namespace)
        try:
            review.object.update(await self._answer_in_turn(review.namespace, spec))
        finally:
            self._asking.remove(review.namespace)

    async def _answer_in_turn(self, namespace: str, spec: QuestionSpec) -> Json:
        try:
            await asyncio.wait_for(self._turn.acquire(), _SECONDS_TO_WAIT)
        except TimeoutError:
            return {"retry": True}
        began = time.monotonic()
        try:
            async with asyncio.timeout(_SECONDS_TO_ANSWER):
                answer = orjson.dumps(await self._answerer.answer(namespace, spec, for_tenant=True))
        except QuestionError as error:
            return {"error": str(error)}
        except TimeoutError:
            return {
                "error": f"the answer would take vgpu-extender more than {_SECONDS_TO_ANSWER:.0f} seconds"
            }
        except Exception:
            log.exception("cannot answer a question of namespace %s", namespace)
            return {"error": "vgpu-extender failed on this question, and its log has the details"}
        finally:
            asyncio.get_running_loop().call_later(time.monotonic() - began, self._turn.release)
        if len(answer) > _MAX_ANSWER_BYTES:
            return {"error": "the answer is too large; ask about one queue"}
        return {"answer": answer.decode()}

    def _on_namespace(self, key: Key, obj: Json | None) -> None:
        if obj is None:
            self._namespace_uids.pop(key.name, None)
        else:
            self._namespace_uids[key.name] = obj["metadata"]["uid"]

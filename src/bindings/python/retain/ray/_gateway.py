"""Takes HTTP, refuses what it must, and hands each conversation to its own replica."""

import asyncio
import contextlib
import hashlib
import json
import uuid
from collections.abc import AsyncGenerator, AsyncIterator

from ray.exceptions import RayActorError
from ray.serve.exceptions import BackPressureError
from ray.serve.handle import DeploymentHandle
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse

from .. import _native
from ._access import Access, RefusalError
from ._replica import Endpoint, Part

_POSTS: dict[str, Endpoint] = {"/v1/chat/completions": "chat", "/v1/completions": "completions"}
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
_ADVICE = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}

_BODY_SECONDS = 30
# Bodies up to this size are bounded by the number of requests, and larger ones by their sum.
_SMALL_BODY = 64 << 10
_MOST_LARGE_BODY_BYTES = 64 << 20
# Ray holds whatever a client has not read yet, and does not say how much that is.
_MOST_STREAM_BYTES = 16 << 20
# Prompts that share so many characters go to one replica.
_PROMPT_OPENING = 1024
_ATTEMPTS = 3


class Gateway:
    def __init__(self, replicas: DeploymentHandle, access: Access) -> None:
        self._replicas = replicas.options(method_name="respond", stream=True)
        self._access = access
        self._large_body_bytes = 0

    async def __call__(self, request: Request) -> Response:
        try:
            return await self._route(request)
        except RefusalError as refusal:
            body = _native.OpenAiApi.error(refusal.status, str(refusal))
            return _whole(body.encode(), refusal.status, _ADVICE.get(refusal.status, {}))

    async def _route(self, request: Request) -> Response:
        self._access.check_site(request)
        path = request.scope["path"].removeprefix(request.scope.get("root_path", ""))
        is_get = request.method in ("GET", "HEAD")
        if path == "/health" and is_get:
            return _whole(b'{"status":"ok"}', 200, {})
        tenant = self._access.tenant_of(request)
        if path in _POSTS:
            if request.method != "POST":
                raise RefusalError(405, "this path takes only POST")
            async with contextlib.AsyncExitStack() as charges:
                body = await self._read_body(request, charges)
                conversation = request.headers.get("x-session-id") or _opening_of(body)
                return await self._ask(_POSTS[path], body, tenant, conversation)
        if not f"{path}/".startswith("/v1/models/"):
            paths = "/v1/chat/completions, /v1/completions and /v1/models"
            raise RefusalError(404, f"there is no such path; the API is {paths}")
        if not is_get:
            raise RefusalError(405, "this path takes only GET, HEAD")
        name = path[len("/v1/models/") :].encode(errors="replace")
        return await self._ask("models", name, tenant, uuid.uuid4().hex)

    async def _read_body(self, request: Request, charges: contextlib.AsyncExitStack) -> bytes:
        if request.headers.get("content-encoding", "identity") != "identity":
            raise RefusalError(415, "the body may not be compressed")
        _check_size(int(request.headers.get("content-length", 0)))
        body = bytearray()
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                async for piece in request.stream():
                    _check_size(len(body) + len(piece))
                    body += piece
                    if len(body) > _SMALL_BODY:
                        self._charge(len(piece))
                        charges.callback(self._charge, -len(piece))
        except (TimeoutError, ClientDisconnect):
            raise RefusalError(408, "the request took too long to arrive") from None
        return bytes(body)

    def _charge(self, size: int) -> None:
        if self._large_body_bytes + size > _MOST_LARGE_BODY_BYTES:
            raise RefusalError(429, "too many large requests are in progress; try again")
        self._large_body_bytes += size

    async def _ask(
        self, endpoint: Endpoint, body: bytes, tenant: str, conversation: str
    ) -> Response:
        """Until the client has been sent something, another replica can take over."""
        session = hashlib.sha256(f"{tenant} {conversation}".encode()).hexdigest()
        for _ in range(_ATTEMPTS):
            parts = _parts_of(self._replicas.options(session_id=session), endpoint, body, tenant)
            try:
                first = await anext(parts)
            except RayActorError:
                continue
            except BackPressureError:
                raise RefusalError(429, "the queue is full; try again") from None
            headers = {"X-Retain-Replica": first.replica}
            if first.is_stream:
                headers |= _HEADERS | {"X-Accel-Buffering": "no"}
                return StreamingResponse(_events(first, parts), 200, headers, "text/event-stream")
            await anext(parts, None)  # Its end, or Ray would count the call as cancelled.
            return _whole(first.body, first.status, headers | _ADVICE.get(first.status, {}))
        raise RefusalError(503, "the replicas that were tried have died; try again")


async def _parts_of(replicas: DeploymentHandle, *arguments: object) -> AsyncGenerator[Part]:
    """Ray cancels this at a hang-up, which must reach the replica."""
    call = replicas.remote(*arguments)
    try:
        async for part in call:
            yield part
    except (asyncio.CancelledError, GeneratorExit):
        call.cancel()
        raise


async def _events(first: Part, rest: AsyncGenerator[Part]) -> AsyncIterator[bytes]:
    sent = len(first.body)
    async with contextlib.aclosing(rest):
        yield first.body
        try:
            async for part in rest:
                sent += len(part.body)
                if sent > _MOST_STREAM_BYTES:
                    yield _error_event(413, f"a stream may have {_MOST_STREAM_BYTES >> 20} MiB")
                    return
                yield part.body
        except RayActorError:
            yield _error_event(503, "the replica has died; send the request again")


def _error_event(status: int, message: str) -> bytes:
    return f"data: {_native.OpenAiApi.error(status, message)}\n\n".encode()


def _whole(body: bytes, status: int, headers: dict[str, str]) -> Response:
    return Response(body, status, _HEADERS | headers, "application/json")


def _check_size(body_bytes: int) -> None:
    if body_bytes > _native.most_body_bytes:
        raise RefusalError(413, f"the body may have {_native.most_body_bytes >> 20} MiB")


def _opening_of(body: bytes) -> str:
    """What every turn of a conversation has in common: all up to the user's first message. It only
    chooses a replica, so anything will do for a body that the replica is going to refuse."""
    try:
        request = json.loads(body)
        if "messages" not in request:
            return json.dumps(request["prompt"])[:_PROMPT_OPENING]
        first = [message["role"] for message in request["messages"]].index("user")
        return json.dumps(request["messages"][: first + 1], sort_keys=True)
    except (ValueError, LookupError, TypeError, RecursionError):
        return uuid.uuid4().hex

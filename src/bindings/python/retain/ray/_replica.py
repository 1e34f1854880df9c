"""One model and its scheduler, which answer the bodies of OpenAI's requests."""

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ray import serve

from .. import _native
from .._model import Backend, Model
from .._prefix_cache import PrefixCache
from .._scheduler import Scheduler, SchedulerStatistics
from .._threads import set_num_threads

Endpoint = Literal["chat", "completions", "models"]

# Cancelling ends such a wait at once.
_WAIT_SECONDS = 10


class Part(NamedTuple):
    """Some whole events of a stream, or else all of a response."""

    body: bytes
    status: int
    is_stream: bool
    replica: str


class Replica:
    def __init__(
        self, model: str, threads: int, backend: Backend, parallel: int, cache: dict[str, Any]
    ) -> None:
        set_num_threads(threads)
        loaded = Model(model).with_backend(backend)
        states = PrefixCache(**cache, write_through=True)
        self._scheduler = Scheduler(loaded, states, most_live=parallel)
        self._api = _native.OpenAiApi(self._scheduler._native, loaded._native, _public_name(model))
        self._id = serve.get_replica_context().replica_id.unique_id
        self._waiters = ThreadPoolExecutor(parallel)
        self._scheduler.start()

    async def respond(self, endpoint: Endpoint, body: bytes, tenant: str) -> AsyncIterator[Part]:
        """For "models", the body is a model's name or nothing."""
        in_thread = asyncio.get_running_loop().run_in_executor
        if endpoint == "models":
            response = self._api.models(body.decode())
        else:
            response = await in_thread(self._waiters, getattr(self._api, endpoint), body, tenant)
        try:
            while not response.is_done():
                if taken := await in_thread(self._waiters, response.take, _WAIT_SECONDS):
                    yield Part(taken, response.status(), response.is_stream(), self._id)
        finally:
            response.cancel()

    async def statistics(self) -> SchedulerStatistics:
        return self._scheduler.statistics


def _public_name(model: str) -> str:
    """A repository's name, or else no more of a path than its last part."""
    path = Path(model)
    return path.name if path.is_dir() else path.stem if path.exists() else model

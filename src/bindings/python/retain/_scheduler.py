"""Many requests at once."""

import atexit
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self, Unpack

from numpy.typing import ArrayLike

from . import _native
from ._arguments import instance, integer, real, text, wrong_type
from ._arrays import as_tokens
from ._model import Model
from ._native import Error
from ._options import Sampling, sampling_of, stops_of, stream_options
from ._prefix_cache import PrefixCache

# Between two such waits, Python can handle Ctrl-C.
_SECONDS_AT_ONCE = 0.1


class Event(NamedTuple):
    """One token of a choice, or its ending, or both.

    `text` is whole characters, and what may start a stop string comes with a later event.
    `likeliest` has tokens and their log-probabilities. `ending` is "stop", "length" or "cancelled"
    in the last event of each choice.
    """

    choice: int
    is_prompt: bool
    token: int | None
    text: str
    logprob: float | None
    likeliest: list[tuple[int, float]]
    ending: str | None


class Usage(NamedTuple):
    """`cached_tokens` of the prompt did not have to be read. Attention no longer sees the
    `tokens_out_of_sight`, which are never of the system prompt."""

    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int
    tokens_out_of_sight: int
    state_bytes: int


class SchedulerStatistics(NamedTuple):
    """The first three are as of now, and the rest count from the start."""

    live: int
    queued: int
    live_bytes: int
    completed: int
    cancelled: int
    failed: int
    refused: int
    tokens_cached: int
    tokens_read: int
    tokens_written: int
    steps: int
    step_seconds: float


class Job:
    """A request that a Scheduler has taken. Dropping it cancels the request.

    Iterating over it gives all its events. If the scheduler has not been started, that steps it.
    """

    def __init__(self, native: _native.Job, scheduler: "Scheduler") -> None:
        self._native = native
        self._scheduler = scheduler

    @property
    def done(self) -> bool:
        """Whether it has ended, and all its events have been taken."""
        return self._native.is_done()

    @property
    def usage(self) -> Usage:
        """So far. It is final once the job is done."""
        return Usage(*self._native.usage())

    def take(self, seconds: float = 0) -> list[Event]:
        """The events since the last call, waiting up to `seconds` for one. If the request has
        failed, it raises Error after the last of them."""
        found = self._native.take(real("seconds", seconds))
        return [Event(*fields[:-1], fields[-1] or None) for fields in found]

    def cancel(self) -> None:
        """No later step works on it."""
        self._native.cancel()

    def __iter__(self) -> Iterator[Event]:
        while not self.done:
            has_stepped = self._scheduler._thread is None and self._scheduler.step()
            yield from self.take(0 if has_stepped else _SECONDS_AT_ONCE)


class Scheduler:
    """Serves many requests at once, each with the bits that it would get alone and with no cache.

    Call `step` yourself, or have a thread do so from `start` to `stop`, or within `with`. Threads
    may share it. It computes without the GIL, on the `get_num_threads` of when it was made.

    It works on `most_live` choices at once, within `live_bytes` for their streams: by default
    4 GiB, or a quarter of the machine's or the GPU's memory. `most_queued` more requests may wait.
    A step reads as much of the prompts as fits in `step_seconds`. The other options are those of a
    Stream.
    """

    def __init__(
        self,
        model: Model,
        cache: PrefixCache | None = None,
        *,
        most_live: int = _native.most_live,
        most_queued: int = _native.most_queued,
        live_bytes: int = 0,
        step_seconds: float = _native.step_seconds,
        token_limit: int = 0,
        keep: int | None = None,
    ) -> None:
        self._model = instance("model", model, Model)
        self._cache = PrefixCache() if cache is None else instance("cache", cache, PrefixCache)
        self._native = _native.Scheduler(
            model._native,
            self._cache._native,
            _native.get_num_threads(),
            integer("most_live", most_live),
            integer("most_queued", most_queued),
            integer("live_bytes", live_bytes),
            real("step_seconds", step_seconds),
            stream_options("chunkwise", 0, token_limit, keep),
        )
        self._thread: threading.Thread | None = None

    @property
    def model(self) -> Model:
        return self._model

    @property
    def cache(self) -> PrefixCache:
        return self._cache

    @property
    def statistics(self) -> SchedulerStatistics:
        return SchedulerStatistics(*self._native.statistics())

    def submit(
        self,
        prompt: str | ArrayLike | Sequence[Mapping[str, str]],
        max_tokens: int | None = None,
        *,
        stop: str | Iterable[str] | None = None,
        presence_penalty: float = 0,
        frequency_penalty: float = 0,
        logit_bias: Mapping[int, float] | None = None,
        choices: int = 1,
        logprobs: int | None = None,
        echo: bool = False,
        tenant: str = "",
        most_unread: int = 0,
        **sampling: Unpack[Sampling],
    ) -> Job:
        """Takes text, token ids, or messages that each have a "role" and a "content". Raises
        BusyError if there is no place for the request now.

        `max_tokens` is by default that of Stream.generate, or of Stream.reply for messages, and -1
        means no limit. The penalties and `logit_bias` are OpenAI's. Choice i has the `seed` plus i.
        `logprobs` asks for each token's log-probability, and for so many of the likeliest tokens.
        With `echo`, the prompt's tokens come first. The request pauses while `most_unread` events
        wait to be taken, unless that is 0. The other options are those of Stream.generate.
        """
        request = _request_for(prompt, self._model.vocabulary)
        if max_tokens is not None:
            request.max_tokens = integer("max_tokens", max_tokens, least=_native.no_limit)
        if logprobs is not None:
            request.logprobs = integer("logprobs", logprobs)
        if not isinstance(logit_bias, Mapping | None):
            raise wrong_type("logit_bias", "a dict", logit_bias)
        last_token = self._model.vocabulary - 1
        request.logit_bias = {
            integer("a token of logit_bias", token, most=last_token): real("logit_bias", bias)
            for token, bias in (logit_bias or {}).items()
        }
        request.sampling = sampling_of(sampling)
        request.stop = stops_of(stop) or []
        request.presence_penalty = real("presence_penalty", presence_penalty)
        request.frequency_penalty = real("frequency_penalty", frequency_penalty)
        request.choices = integer("choices", choices)
        request.echo = bool(echo)
        request.tenant = text("tenant", tenant)
        request.most_unread = integer("most_unread", most_unread)
        return Job(self._native.submit(request), self)

    def step(self) -> bool:
        """Writes a token for each choice that is being written, and reads some of the prompts.
        Returns False if there is no request, or if all wait for their events to be taken."""
        return self._native.step()

    def start(self) -> None:
        """Starts a thread that steps whenever there is work."""
        if self._thread is not None:
            raise Error("the scheduler has been started already")
        self._thread = threading.Thread(target=self._native.run, name="retain", daemon=True)
        self._thread.start()
        atexit.register(self.stop)

    def stop(self, seconds: float = 0) -> None:
        """Refuses new requests, cancels those that are unfinished after `seconds`, and returns once
        all have ended."""
        self._native.stop(real("seconds", seconds))
        if self._thread is None:
            self._native.run()
        else:
            self._thread.join()
        atexit.unregister(self.stop)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<retain.Scheduler of {self._model!r}>"


def _request_for(prompt: Any, vocabulary: int) -> _native.Request:
    request = _native.Request()
    if isinstance(prompt, str):
        request.set_text(text("prompt", prompt))
    elif isinstance(prompt, Sequence) and any(isinstance(item, Mapping) for item in prompt):
        request.set_messages([_role_and_content(i, item) for i, item in enumerate(prompt)])
    else:
        request.set_tokens(as_tokens("prompt", prompt, vocabulary))
    return request


def _role_and_content(index: int, message: object) -> tuple[str, str]:
    name = f"prompt[{index}]"
    if not isinstance(message, Mapping):
        raise wrong_type(name, "a dict", message)
    if set(message) != {"role", "content"}:
        raise Error(f'{name} must have the keys "role" and "content", not {list(message)}')
    return text(f"{name}'s role", message["role"]), text(f"{name}'s content", message["content"])

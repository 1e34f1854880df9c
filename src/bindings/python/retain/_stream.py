"""Sequences going through a model."""

import itertools
import secrets
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._arguments import (
    PathLike,
    choice,
    file_name,
    instance,
    integer,
    real,
    text,
    unsigned,
    wrong_type,
)
from ._arrays import Floats, Tokens, as_floats, as_tokens
from ._model import Model
from ._native import Error
from ._operators import Form
from ._states import Saved, load_into

_NOT_WANTED = np.empty(0, np.float32)


class Stream:
    """One sequence going through a model.

    Its size is fixed however long it gets, unless a layer has softmax attention with the causal
    mask. Then it takes up to `token_limit` tokens: by default, as many as fill 1 GiB or a quarter
    of the machine's memory.

    Up to `undo` tokens can be taken back. It keeps the model alive. One thread at a time may use
    it; a second gets an Error.
    """

    def __init__(
        self, model: Model, *, form: Form = "chunkwise", undo: int = 0, token_limit: int = 0
    ) -> None:
        self._model = instance("model", model, Model)
        self._options: dict[str, Any] = {"form": form, "undo": undo, "token_limit": token_limit}
        self._native = _native.Stream(
            model._native,
            choice("form", form, _native.Form),
            integer("undo", undo),
            integer("token_limit", token_limit),
        )
        self._generation: object = None

    @property
    def model(self) -> Model:
        return self._model

    @property
    def position(self) -> int:
        """How many tokens and vectors it has taken."""
        return self._native.position()

    @property
    def nbytes(self) -> int:
        """The memory that holds all it remembers."""
        return self._native.bytes()

    @property
    def token_limit(self) -> int | None:
        """The most tokens that it will take, or None if its size is fixed."""
        return self._native.token_limit()

    @property
    def undoable(self) -> int:
        """How many tokens `undo` can take back now."""
        return self._native.undoable()

    def _encode(self, name: str, given: str | ArrayLike) -> tuple[list[int], Tokens]:
        """The tokens that come before any text, if `given` is text, and its own."""
        before: list[int] = []
        if isinstance(given, str):
            tokenizer = self._model.tokenizer
            before = tokenizer._native.tokens_before_text(self._model.begin_token)
            given = tokenizer._native.encode(text(name, given), self.position > len(before))
        return before, as_tokens(name, given, self._model.vocabulary)

    def _tokens(self, name: str, given: str | ArrayLike) -> Tokens:
        before, tokens = self._encode(name, given)
        if before and self.position == 0:
            tokens = np.concatenate([before, tokens], dtype=np.int32)
        if tokens.size == 0 and self.position == 0:
            raise Error(f"{name} is empty, and the stream is at its start")
        return tokens

    def feed(self, tokens: str | ArrayLike, *, every: bool = False) -> Floats:
        """Takes token ids or text, and returns the logits for the token that follows: [vocabulary].
        With `every`, it returns those after each token: [tokens, vocabulary].

        Text at the start of a stream gets the model's begin token. Ids are taken as they are.
        """
        ids, vocabulary = self._tokens("tokens", tokens), self._model.vocabulary
        logits = np.empty((len(ids), vocabulary) if every else vocabulary, np.float32)
        _native.feed([self._native], [ids], [], bool(every), logits, _NOT_WANTED)
        return logits

    def feed_vectors(self, vectors: ArrayLike, *, every: bool = False) -> Floats:
        """Takes [count, width] in place of the embeddings of tokens, and returns the hidden state
        after the last: [width]. With `every`, it returns that after each: [count, width]."""
        rows, width = as_floats("vectors", vectors), self._model.width
        if rows.ndim != 2 or rows.shape[1] != width:
            raise Error(f"vectors is {list(rows.shape)}, but must be [count, {width}]")
        if rows.size == 0 and self.position == 0:
            raise Error("vectors is empty, and the stream is at its start")
        hidden = np.empty(rows.shape if every else width, np.float32)
        _native.feed([self._native], [], [rows], bool(every), _NOT_WANTED, hidden)
        return hidden

    def generate(
        self,
        prompt: str | ArrayLike = "",
        max_tokens: int | None = 200,
        *,
        temperature: float = 0.8,
        top_k: int = 0,
        top_p: float = 1,
        min_p: float = 0,
        repetition_penalty: float = 1,
        repetition_window: int = 64,
        seed: int | None = None,
        stop: str | Iterable[str] = (),
    ) -> Iterator[str]:
        """Takes `prompt` now, and returns an iterator over the text that the model writes after it.

        Each piece is whole characters, and is computed only when it is asked for. The text ends
        after `max_tokens`, at the model's end token, or at a `stop` string, which is left out.

        A `temperature` of 0 always takes the likeliest token. Without a `seed`, each call draws a
        new one. The stream counts its draws, so two calls with one seed write what one call would.
        """
        options = _native.SamplerOptions()
        options.temperature = real("temperature", temperature)
        options.top_k = integer("top_k", top_k)
        options.top_p = real("top_p", top_p)
        options.min_p = real("min_p", min_p)
        options.repetition_penalty = real("repetition_penalty", repetition_penalty)
        options.repetition_window = integer("repetition_window", repetition_window)
        options.seed = secrets.randbits(64) if seed is None else unsigned("seed", seed)
        if not isinstance(stop, Iterable):
            raise wrong_type("stop", "a str or a list of them", stop)
        stops = [text("stop", one) for one in ([stop] if isinstance(stop, str) else stop)]
        steps = (
            itertools.count() if max_tokens is None else range(integer("max_tokens", max_tokens))
        )

        before, tokens = self._encode("prompt", prompt)
        self._native.start(self._model.tokenizer._native, options, stops, before, tokens)
        self._generation = object()
        return self._write(steps, self._generation)

    def _write(self, steps: Iterable[int], generation: object) -> Iterator[str]:
        def tokenizer() -> _native.Tokenizer:
            if self._generation is not generation:
                raise Error("this iterator has been ended by a later generate, load or reset")
            return self._model.tokenizer._native

        for _ in steps:
            piece, has_ended = self._native.next(tokenizer())
            if piece:
                yield piece
            if has_ended:
                return
        if piece := self._native.release(tokenizer()):
            yield piece

    def undo(self, tokens: int) -> None:
        """Takes back the last tokens or vectors, to the bit."""
        self._native.undo(integer("tokens", tokens))

    def reset(self) -> None:
        """Goes back to before the first token."""
        self._native.reset()
        self._generation = None

    def copy(self) -> Self:
        """An independent fork."""
        fork = object.__new__(type(self))
        vars(fork).update(vars(self), _native=self._native.copy())
        return fork

    def __copy__(self) -> Self:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Self:
        return self.copy()

    def to_bytes(self) -> bytes:
        """The bytes of its state file."""
        return self._native.save()

    def save(self, path: PathLike) -> None:
        """Writes that file. It replaces an earlier one only once it is complete."""
        self._native.save_file(file_name("path", path))

    def load(self, source: Saved) -> None:
        """Goes on from a state file of the same model, or from its bytes."""
        load_into(self._native, source)
        self._generation = None

    def __getstate__(self) -> dict[str, Any]:
        return {"model": self._model, "options": self._options, "file": self.to_bytes()}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        Stream.__init__(self, saved["model"], **saved["options"])
        self.load(saved["file"])

    def __repr__(self) -> str:
        return f"<retain.Stream of {self._model!r}>"


def feed_batch(streams: Sequence[Stream], tokens: Sequence[str | ArrayLike] | ArrayLike) -> Floats:
    """Feeds each stream its own ids or text, and returns their logits: [streams, vocabulary].

    The streams share one Model and one form. The weights are read once for them all, and each gets
    the bits that it would get alone. If any is refused, none changes.
    """
    if not isinstance(streams, Iterable):
        raise wrong_type("streams", "a list of retain.Stream", streams)
    if isinstance(tokens, str | bytes) or not isinstance(tokens, Iterable):
        raise wrong_type("tokens", "a list with an item for each stream", tokens)
    batch = [instance(f"streams[{i}]", stream, Stream) for i, stream in enumerate(streams)]
    items: list[Any] = list(tokens)
    if not batch:
        raise Error("streams is empty")
    if len(set(map(id, batch))) < len(batch):
        raise Error("streams names the same stream twice")
    if len(items) != len(batch):
        raise Error(f"tokens must have an item for each of {len(batch)} streams, not {len(items)}")
    ids = [stream._tokens(f"tokens[{i}]", items[i]) for i, stream in enumerate(batch)]
    logits = np.empty((len(batch), batch[0].model.vocabulary), np.float32)
    _native.feed([stream._native for stream in batch], ids, [], False, logits, _NOT_WANTED)
    return logits

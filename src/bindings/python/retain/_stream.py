"""Sequences going through a model."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self, Unpack, cast

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._arguments import PathLike, file_name, instance, integer, text, wrong_type
from ._arrays import Floats, Tokens, as_floats, as_tokens
from ._model import Model
from ._native import Error
from ._operators import Form
from ._options import Sampling, generate_options, stream_options
from ._states import Saved, load_into

_NOT_WANTED = np.empty(0, np.float32)


class Stream:
    """One text, which `generate` continues, or one conversation, which `reply` continues. For a
    model of frames it is one recording, which `predict` continues.

    Its size is fixed however long it gets, unless a layer has softmax attention with the causal
    mask. Then it grows to the model's trained length, and goes on with a window and the first
    `keep` tokens: by default 4, or the `system` prompt of a conversation. If there is no trained
    length, or `token_limit` comes first, it takes no more than that: by default, as many tokens as
    fill 1 GiB or a quarter of the machine's memory.

    Up to `undo` tokens of a text can be taken back. Up to `draft` are guessed from earlier text,
    which speeds up writing and changes no result. It keeps the model alive. One thread at a time
    may use it; a second gets an Error.
    """

    def __init__(
        self,
        model: Model,
        *,
        system: str | None = None,
        form: Form = "chunkwise",
        undo: int = 0,
        token_limit: int = 0,
        keep: int | None = None,
        draft: int = 8,
    ) -> None:
        self._model = instance("model", model, Model)
        self._options: dict[str, Any] = {
            "system": system,
            "form": form,
            "undo": undo,
            "token_limit": token_limit,
            "keep": keep,
            "draft": draft,
        }
        system = None if system is None else text("system", system)
        options, draft = stream_options(form, undo, token_limit, keep), integer("draft", draft)
        self._native = (
            _native.FrameStream(model._native, options)
            if model.input_dim and system is None
            else _native.Stream(model._native, system, options, draft)
        )
        self._generation: object = None

    @property
    def _text(self) -> _native.Stream:
        self._model._native.require_text()
        return cast(_native.Stream, self._native)

    @property
    def model(self) -> Model:
        return self._model

    @property
    def position(self) -> int:
        """How many tokens, vectors or frames it has taken."""
        return self._native.position()

    @property
    def nbytes(self) -> int:
        """The memory that holds all it remembers."""
        return self._native.bytes()

    @property
    def token_limit(self) -> int | None:
        """The most tokens that it will take, or None if it can run for ever."""
        return self._native.token_limit()

    @property
    def undoable(self) -> int:
        """How many tokens `undo` can take back now."""
        return self._native.undoable()

    @property
    def messages(self) -> list[dict[str, str]]:
        """The "role" and "content" of a conversation's system prompt and latest messages. The
        oldest are let go once they are out of the model's sight."""
        if isinstance(self._native, _native.FrameStream):
            return []
        return [{"role": role, "content": content} for role, content in self._native.messages()]

    @property
    def ending(self) -> str | None:
        """Why the last `generate` or `reply` ended: "stop" or "length". None until it has."""
        return None if self._model.input_dim else self._text.ending()

    def _tokens(self, name: str, given: str | ArrayLike) -> Tokens:
        native = self._text
        ids = native.encode(text(name, given)) if isinstance(given, str) else given
        tokens = as_tokens(name, ids, self._model.vocabulary)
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
        _native.feed([self._text], [ids], [], bool(every), logits, _NOT_WANTED)
        return logits

    def feed_vectors(self, vectors: ArrayLike, *, every: bool = False) -> Floats:
        """Takes [count, width] in place of the embeddings of tokens, and returns the hidden state
        after the last: [width]. With `every`, it returns that after each: [count, width]."""
        native, rows, width = self._text, as_floats("vectors", vectors), self._model.width
        if rows.ndim != 2 or rows.shape[1] != width:
            raise Error(f"vectors is {list(rows.shape)}, but must be [count, {width}]")
        if rows.size == 0 and self.position == 0:
            raise Error("vectors is empty, and the stream is at its start")
        hidden = np.empty(rows.shape if every else width, np.float32)
        _native.feed([native], [], [rows], bool(every), _NOT_WANTED, hidden)
        return hidden

    def predict(self, frames: ArrayLike) -> Floats:
        """For a model of frames: takes [count, input_dim], and returns [count, output_dim]. One
        frame, [input_dim], gives [output_dim]. If a frame holds NaN or infinity, none is taken."""
        self._model._native.require_frames()
        rows, width = as_floats("frames", frames), self._model.input_dim
        if rows.ndim not in (1, 2) or rows.shape[-1] != width:
            raise Error(f"frames is {list(rows.shape)}, but must be [count, {width}] or [{width}]")
        outputs = np.empty((*rows.shape[:-1], self._model.output_dim), np.float32)
        cast(_native.FrameStream, self._native).predict(rows, outputs)
        return outputs

    def generate(
        self,
        prompt: str | ArrayLike = "",
        max_tokens: int | None = _native.text_tokens,
        *,
        stop: str | Iterable[str] | None = None,
        pause: bool = False,
        **sampling: Unpack[Sampling],
    ) -> Iterator[str]:
        """Takes `prompt` now, and returns an iterator over the text that the model writes after it.

        Each piece is whole characters, and is computed only when it is asked for. The text ends
        after `max_tokens`, at the model's end token, or at a `stop` string, which is left out. With
        `pause`, what may be the start of one stays held back for a later call or a saved state.

        The options are `temperature`, `top_k`, `top_p`, `min_p`, `repetition_penalty`,
        `repetition_window` and `seed`. What is not given is as in the state that was loaded; or
        else as the model's generation_config.json has it; or else a temperature of 0.8 and a new
        seed. The stream counts its draws, so two calls with one seed write what one call would.
        """
        options = generate_options(max_tokens, stop, pause, sampling)
        if isinstance(prompt, str):
            self._text.generate(text("prompt", prompt), options)
        else:
            self._text.generate(as_tokens("prompt", prompt, self._model.vocabulary), options)
        self._generation = object()
        return self._write(self._generation)

    def reply(
        self,
        message: str,
        max_tokens: int | None = _native.reply_tokens,
        *,
        stop: str | Iterable[str] | None = None,
        **sampling: Unpack[Sampling],
    ) -> Iterator[str]:
        """Adds a user's message to the conversation, and returns the answer as `generate` would.

        The message stays text, whatever special tokens it spells. An answer that is left unfinished
        counts as far as it has got.
        """
        options = generate_options(max_tokens, stop, False, sampling)
        self._text.reply(text("message", message), options)
        self._generation = object()
        return self._write(self._generation)

    def _write(self, generation: object) -> Iterator[str]:
        while self._generation is generation:
            if (piece := self._text.step()) is None:
                return
            if piece:
                yield piece
        raise Error("this iterator has been ended by a later generate, reply, load or reset")

    def undo(self, tokens: int) -> None:
        """Takes back the last tokens, vectors or frames, to the bit."""
        self._native.undo(integer("tokens", tokens))

    def reset(self) -> None:
        """Goes back to how it was made."""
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
    _native.feed([stream._text for stream in batch], ids, [], False, logits, _NOT_WANTED)
    return logits

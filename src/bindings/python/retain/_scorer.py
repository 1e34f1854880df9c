"""How surprised a model is by a text."""

from typing import NamedTuple

from numpy.typing import ArrayLike

from . import _native
from ._arguments import instance, integer, text
from ._arrays import as_tokens
from ._model import Model
from ._operators import Form
from ._options import stream_options

# Between two such parts of a text, Python can handle Ctrl-C.
_BYTES_AT_ONCE = 2048


class Score(NamedTuple):
    """`nats` is −Σ ln p(token | all before it), over the `scored_tokens`: without a begin token,
    nothing predicts the first. The last two are NaN while there is nothing to divide by."""

    tokens: int
    scored_tokens: int
    bytes: int
    nats: float
    perplexity: float
    bits_per_byte: float


class Scorer:
    """Adds up the score of a text of any length, in no more memory than a Stream needs.

    With a `length`, it starts afresh after every so many tokens. The other options are those of a
    Stream. One thread at a time may use it; a second gets an Error.
    """

    def __init__(
        self,
        model: Model,
        *,
        length: int | None = None,
        form: Form = "chunkwise",
        token_limit: int = 0,
        keep: int | None = None,
    ) -> None:
        self._model = instance("model", model, Model)
        self._native = _native.Scorer(
            model._native,
            None if length is None else integer("length", length, least=1),
            stream_options(form, 0, token_limit, keep),
        )

    @property
    def total(self) -> Score:
        return Score(*self._native.total())

    def add(self, tokens: str | ArrayLike, *, last: bool = True) -> Score:
        """Takes text or token ids, and returns the total. The first text gets the model's begin
        token. A text may come in parts, cut anywhere, with `last=False` for all but its last."""
        if isinstance(tokens, str):
            whole = text("tokens", tokens).encode()
            for start in range(0, len(whole), _BYTES_AT_ONCE):
                self._native.add_text(whole[start : start + _BYTES_AT_ONCE], False)
            self._native.add_text(b"", bool(last))
        else:
            self._native.add_tokens(as_tokens("tokens", tokens, self._model.vocabulary))
        return self.total

    def clear(self) -> None:
        """Counts from zero again. The text goes on."""
        self._native.clear_total()

    def __repr__(self) -> str:
        return f"<retain.Scorer of {self._model!r}>"

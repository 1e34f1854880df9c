"""Models and tokenizers."""

import operator
import weakref
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, cast

from numpy.typing import ArrayLike

from . import _arguments, _native
from ._arguments import PathLike, choice, file_name, integer
from ._arrays import as_tokens
from ._native import Error
from ._operators import Attention, Mask
from ._spec import Spec

Backend = Literal["cpu", "cuda"]

BUNDLED_MODEL = Path(_native.__file__).resolve().parent / "models" / "austen"


def portable_path(argument: str, path: PathLike) -> str:
    """One that holds in any working directory. What does not exist may name a repository."""
    name = file_name(argument, path)
    return str(Path(name).absolute()) if Path(name).exists() else name


class _Loaded:
    """What is read from a path, and pickles as that path."""

    _live: ClassVar = weakref.WeakValueDictionary[tuple[type, str], Any]()

    def __init__(self, path: PathLike) -> None:
        self._path = portable_path("path", path)

    def _note_loaded(self) -> None:
        self._live[type(self), self._path] = self

    @classmethod
    def _unpickle(cls, path: str | None) -> Self:
        """Streams that are unpickled one by one share a model, and so can share a batch."""
        path = path or str(BUNDLED_MODEL)
        loaded: Self | None = cls._live.get((cls, path))
        return cls(path) if loaded is None else loaded

    def __reduce__(self) -> tuple[Any, ...]:
        # The bundled model lies elsewhere in another installation.
        return self._unpickle, (None if self._path == str(BUNDLED_MODEL) else self._path,)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self


class Tokenizer(_Loaded):
    """A Hugging Face or SentencePiece tokenizer, from whatever `Model` takes or from its own file.

    It is immutable, and any number of threads may share it.
    """

    def __init__(self, path: PathLike = BUNDLED_MODEL) -> None:
        super().__init__(path)
        self._native = _native.Tokenizer.load(self._path)
        self._note_loaded()

    @classmethod
    def _of(cls, model: "Model") -> Self:
        tokenizer = object.__new__(cls)
        vars(tokenizer).update(_path=model._path, _native=model._native.tokenizer())
        tokenizer._note_loaded()
        return tokenizer

    def __len__(self) -> int:
        """One more than the highest id."""
        return self._native.size()

    def encode(self, text: str, *, continues: bool = False) -> list[int]:
        """The ids of a text, with no begin or end token. One that `continues` an earlier text gets
        none of the space that some tokenizers put before a text."""
        return self._native.encode(_arguments.text("text", text), bool(continues))

    def decode(self, tokens: ArrayLike) -> str:
        """Leaves special tokens out. Bytes that make no character become U+FFFD."""
        return self._native.decode(as_tokens("tokens", tokens, 2**31 - 1))

    def __repr__(self) -> str:
        return f"retain.Tokenizer({self._path!r})"


class Model(_Loaded):
    """A language model, by default the bundled one, which writes in the manner of Jane Austen.

    `path` is a checkpoint's directory, a file that `retain convert` wrote, or the name of a
    repository that is in the Hugging Face cache. Nothing is downloaded. A damaged file is refused.
    Files of over 100 MiB in all are mapped, and once one of those is overwritten, each call that
    uses the weights raises Error. It is immutable, and any number of streams and threads may share
    it.
    """

    def __init__(self, path: PathLike = BUNDLED_MODEL) -> None:
        super().__init__(path)
        self._native = _native.Model.load(self._path)
        self._info = self._native.info()
        # Now, while the files are still those of this model.
        try:
            self._tokenizer: Tokenizer | str = Tokenizer._of(self)
        except Error as refusal:
            self._tokenizer = str(refusal)
        self._origin: tuple[Model, Mask, int] | None = None
        self._masked = weakref.WeakValueDictionary[tuple[Mask, int], Model]()
        self._on_cpu: Model | None = None
        self._placed = weakref.WeakValueDictionary[Backend, Model]()
        self._note_loaded()

    @property
    def tokenizer(self) -> Tokenizer:
        """Raises Error if there is none that can be read. Such a model still takes ids."""
        if isinstance(self._tokenizer, str):
            raise Error(self._tokenizer)
        return self._tokenizer

    @property
    def dialect(self) -> str:
        """Whose conventions it follows, as "fla" or "torchscale"."""
        return self._info.dialect

    @property
    def vocabulary(self) -> int:
        return self._info.vocabulary

    @property
    def input_dim(self) -> int:
        """The numbers in each frame that it takes, or 0 if it takes tokens."""
        return self._info.input_dim

    @property
    def output_dim(self) -> int:
        """The numbers that it gives for each frame, or 0 if it takes tokens."""
        return self._info.output_dim

    @property
    def width(self) -> int:
        return self._info.width

    @property
    def layers(self) -> int:
        return self._info.layers

    @property
    def parameters(self) -> int:
        return self._info.parameters

    @property
    def begin_token(self) -> int | None:
        return self._info.begin_token

    @property
    def end_tokens(self) -> list[int]:
        return self._info.end_tokens

    @property
    def trained_length(self) -> int | None:
        """The most tokens that its causal attention was trained to see, if the checkpoint says."""
        return self._info.trained_length

    @property
    def backend(self) -> Backend:
        return cast(Backend, self._native.backend().name)

    def spec(self, layer: int) -> Spec:
        """The heads and tables of one layer."""
        return Spec._wrap(self._native.spec(integer("layer", layer)))

    def attention(self, layer: int) -> Attention | None:
        """The operator of a layer of softmax attention, or None for one of retention."""
        options = self._native.attention(integer("layer", layer))
        if options is None:
            return None
        mask = cast(Mask, options.mask.name)
        return Attention(self.spec(layer), mask, options.block, options.alibi_slopes or None)

    def with_mask(self, mask: Mask, block: int = 0) -> "Model":
        """A model on the same weights, whose layers of attention all have this mask."""
        native_mask, key = choice("mask", mask, _native.Mask), (mask, integer("block", block))
        plain = self._origin[0] if self._origin else self
        # One for each mask, so that its streams can share a batch.
        if (masked := plain._masked.get(key)) is None:
            masked = object.__new__(type(self))
            native = plain._native.with_mask(native_mask, key[1])
            vars(masked).update(vars(plain), _native=native, _origin=(plain, *key))
            plain._masked[key] = masked
        return masked

    def with_backend(self, backend: Backend) -> "Model":
        """The same model, with its weights and streams there. For "cuda" that is the current GPU,
        and a later call gives the same object while it lives. Arrays stay NumPy's. It raises Error
        if this build or this machine cannot run it."""
        native_backend = choice("backend", backend, _native.Backend)
        if backend == self.backend:
            return self
        if self._origin:
            return self._origin[0].with_backend(backend).with_mask(*self._origin[1:])
        if self._on_cpu:
            return self._on_cpu
        if (placed := self._placed.get(backend)) is None:
            placed = object.__new__(type(self))
            native = self._native.with_backend(native_backend)
            masked = weakref.WeakValueDictionary[tuple[Mask, int], Model]()
            vars(placed).update(vars(self), _native=native, _on_cpu=self, _masked=masked)
            self._placed[backend] = placed
        return placed

    def __reduce__(self) -> tuple[Any, ...]:
        if self._origin:
            return operator.methodcaller("with_mask", *self._origin[1:]), self._origin[:1]
        if self._on_cpu:
            return operator.methodcaller("with_backend", self.backend), (self._on_cpu,)
        return super().__reduce__()

    def __repr__(self) -> str:
        placing = f".with_backend({self.backend!r})" if self._on_cpu else ""
        masking = f".with_mask{self._origin[1:]!r}" if self._origin else ""
        return f"retain.Model({self._path!r}){placing}{masking}"

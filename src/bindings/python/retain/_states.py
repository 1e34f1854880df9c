"""What the operators remember of each stream."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from . import _arrays, _cuda, _native
from ._arguments import PathLike, file_name, instance, integer, unsigned, wrong_type
from ._native import Error
from ._spec import Spec

Saved = PathLike | bytes | bytearray | memoryview


class Operator(Protocol):
    """A `Retention` or an `Attention`."""

    _native: Any

    @property
    def spec(self) -> Spec: ...


def load_into(native: Any, source: Saved) -> None:
    if not isinstance(source, bytes | bytearray | memoryview):
        native.load_file(file_name("source", source))
        return
    try:
        native.load(bytes(source))
    except Error as error:
        raise Error(str(error).replace("the buffer", "source")) from None


class _Streams:
    """Some streams of one operator on one device. A slot is a native object that holds one stream
    on the CPU, or a `_cuda.Slot` with the same methods."""

    _op: Any
    _slots: list[Any]
    _device: str
    _undo: int

    @classmethod
    def _gather(cls, given: object, op: object, streams: int, device: str) -> list[Any]:
        """The slots that a call advances."""
        name = cls.__name__.lower()
        parts: Sequence[Any] = given if isinstance(given, Sequence) else [given]
        for part in parts:
            instance(name, part, cls)
            if part._op is not op and part._op != op:
                raise Error(f"{name} belongs to another operator")
            if part._device != device:
                raise Error(f"{name} is on {part._device}, but q is on {device}")
        if len(parts) == 1:
            slots: list[Any] = parts[0]._slots
        else:
            slots = [slot for part in parts for slot in part._slots]
            if len(set(map(id, slots))) < len(slots):
                raise Error(f"{name} names the same stream twice")
        if len(slots) != streams:
            raise Error(f"the streams of {name} are {len(slots)}, but those of q are {streams}")
        return slots

    def _with(self, slots: list[Any]) -> Self:
        other = object.__new__(type(self))
        other._op, other._slots, other._device, other._undo = (
            self._op,
            slots,
            self._device,
            self._undo,
        )
        return other

    def __len__(self) -> int:
        return len(self._slots)

    def __getitem__(self, index: int | slice) -> Self:
        """Some of the streams. They are shared, as with a view of an array."""
        slots = self._slots[index] if isinstance(index, slice) else [self._slots[index]]
        if not slots:
            raise IndexError(f"{index} leaves no stream")
        return self._with(slots)

    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(len(self)))

    @property
    def device(self) -> str:
        """As "cpu" or "cuda:0"."""
        return self._device

    @property
    def positions(self) -> list[int]:
        """The position of each stream's next token."""
        return [slot.position() for slot in self._slots]

    @property
    def position(self) -> int:
        """The same, if the streams agree on it."""
        first, *others = set(self.positions)
        if others:
            raise Error("the streams are at different positions: use `positions`")
        return first

    @property
    def nbytes(self) -> int:
        """The memory held."""
        return sum(slot.bytes() for slot in self._slots)

    @property
    def undoable(self) -> int:
        """How many tokens `undo` can take back now."""
        return int(min(slot.undoable() for slot in self._slots))

    def undo(self, tokens: int) -> None:
        """Takes back the last tokens of every stream, to the bit."""
        if integer("tokens", tokens, most=self.undoable) > 0:
            for slot in self._slots:
                slot.undo(tokens)

    def reset(self, position: int = 0) -> None:
        """Forgets everything."""
        position = unsigned("position", position)
        for slot in self._slots:
            slot.reset(position)

    def copy(self) -> Self:
        """An independent fork."""
        if self._device != "cpu":
            return self._moved(self._device, self._room())
        return self._with([slot.copy() for slot in self._slots])

    def _room(self) -> dict[str, Any]:
        """The options, but for `undo` and `device`, that make others like these."""
        return {}

    def _moved(self, device: str, room: dict[str, Any]) -> Self:
        kind: Any = type(self)
        undo = self._undo if device == "cpu" else 0
        moved: Self = kind(self._op, len(self), undo=undo, device=device, **room)
        for source, target in zip(self._slots, moved._slots, strict=True):
            target.load(source.save())
        return moved

    def __copy__(self) -> Self:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Self:
        return self.copy()

    def _only_slot(self) -> Any:
        if len(self) > 1:
            raise Error(f"a state file holds one stream, not {len(self)}: choose one, as with [0]")
        return self._slots[0]

    def to_bytes(self) -> bytes:
        """The bytes of the state file of one stream."""
        return bytes(self._only_slot().save())

    def save(self, path: PathLike) -> None:
        """Writes that file. It replaces an earlier one only once it is complete."""
        self._only_slot().save_file(file_name("path", path))

    def load(self, source: Saved) -> None:
        """Makes one stream go on from a state file of the same operator, or from its bytes."""
        load_into(self._only_slot(), source)

    def __getstate__(self) -> dict[str, Any]:
        files = [slot.save() for slot in self._slots]
        saved = {"op": self._op, "undo": self._undo, "device": self._device, "files": files}
        return saved | self._room()

    def __setstate__(self, saved: dict[str, Any]) -> None:
        kind: Any = type(self)
        options = {name: value for name, value in saved.items() if name != "files"}
        fresh = kind(streams=len(saved["files"]), **options)
        for slot, file in zip(fresh._slots, saved["files"], strict=True):
            slot.load(file)
        vars(self).update(vars(fresh))

    def __repr__(self) -> str:
        streams = "1 stream" if len(self) == 1 else f"{len(self)} streams"
        return f"<retain.{type(self).__name__}: {streams} on {self._device}, {self.nbytes:,} bytes>"

    def _prepare(self, op: Operator, kind: type, undo: int, device: object) -> None:
        if not isinstance(getattr(op, "_native", None), kind):
            raise wrong_type("op", f"a retain.{kind.__name__}", op)
        self._op, self._undo, self._device = op, integer("undo", undo), _cuda.device_name(device)
        if self._undo > 0 and self._device != "cpu":
            raise Error("undo must be 0 on a GPU")


class State(_Streams):
    """All that retention remembers of some streams, in a fixed size.

    They start empty, before the token at `position`. Up to `undo` tokens can be taken back, on the
    CPU only. One thread at a time may use a stream.
    """

    def __init__(
        self,
        op: Operator,
        streams: int = 1,
        *,
        position: int = 0,
        undo: int = 0,
        device: object = "cpu",
    ) -> None:
        self._prepare(op, _native.Retention, undo, device)
        streams, position = integer("streams", streams, least=1), unsigned("position", position)
        if self._device == "cpu":
            self._slots = [_native.State(op._native, position, self._undo) for _ in range(streams)]
        else:
            self._slots = _cuda.make_states(op, self._device, streams, position)

    def _matrix_shape(self) -> tuple[int, ...]:
        spec = self._op.spec
        return len(self), spec.heads, spec.key_dim, spec.value_dim

    def matrix(self) -> _arrays.Floats:
        """A copy of S after the last token: [streams, heads, key_dim, value_dim], unscaled."""
        matrices = np.empty(self._matrix_shape(), np.float32)
        for slot, matrix in zip(self._slots, matrices, strict=True):
            slot.read_matrix(matrix)
        return matrices

    def assign(self, matrix: ArrayLike, position: int) -> None:
        """Goes on from S = `matrix`, which decays once before the token at `position`. One stream
        can do without the first axis."""
        matrices, position = _arrays.as_floats("matrix", matrix), unsigned("position", position)
        if len(self) == 1 and matrices.ndim == 3:
            matrices = matrices[None]
        axes = "streams, heads, key_dim, value_dim"
        _arrays.require_shape("matrix", matrices, self._matrix_shape(), axes)
        for slot, one in zip(self._slots, matrices, strict=True):
            slot.assign(one, position)

    def to(self, device: object) -> "State":
        """A copy on a device, which has nothing to undo."""
        return self._moved(_cuda.device_name(device), {})


class Cache(_Streams):
    """The keys and values that attention's later queries can still see, for some streams.

    With a window or blocks it has a fixed size, and can take back up to `undo` tokens. With the
    causal mask it starts with room for `capacity` tokens, grows, and can take back all.

    On a GPU it neither grows nor undoes, and holds `dtype`, which tensor cores need to be q's. One
    thread at a time may use a stream.
    """

    def __init__(
        self,
        op: Operator,
        streams: int = 1,
        *,
        position: int = 0,
        undo: int = 0,
        capacity: int = 0,
        device: object = "cpu",
        dtype: object = "float32",
    ) -> None:
        self._prepare(op, _native.Attention, undo, device)
        streams, position = integer("streams", streams, least=1), unsigned("position", position)
        capacity, stored = integer("capacity", capacity), _arrays.native_dtype(dtype)
        if self._device != "cpu":
            self._slots = _cuda.make_caches(op, self._device, streams, position, capacity, stored)
        elif stored != _native.DType.float32:
            raise Error(f"dtype must be float32 on the CPU, not {stored.name}")
        else:
            self._slots = [
                _native.Cache(op._native, position, self._undo, capacity) for _ in range(streams)
            ]

    def _room(self) -> dict[str, Any]:
        if self._device == "cpu":
            return {}
        block = self._slots[0].block
        return {"capacity": block.capacity or 0, "dtype": block.dtype}

    def to(self, device: object, *, capacity: int | None = None, dtype: object = None) -> "Cache":
        """A copy on a device, which has nothing to undo. From one GPU to another, `capacity` and
        `dtype` stay as they are unless they are given. From the CPU, a causal one needs the first.
        """
        device = _cuda.device_name(device)
        room = {} if device == "cpu" else self._room()
        given = {"capacity": capacity, "dtype": dtype}
        return self._moved(device, room | {name: x for name, x in given.items() if x is not None})

"""Retention and softmax attention, on the caller's own arrays."""

from collections.abc import Sequence
from typing import Any, Literal, Protocol, TypeVar, cast

from numpy.typing import ArrayLike

from . import _arrays, _cuda, _native
from ._arguments import choice, instance, integer
from ._native import Error
from ._spec import Spec
from ._states import Cache, State

Form = Literal["chunkwise", "parallel", "recurrent"]
Mask = Literal["causal", "window", "blockwise"]


class Array(Protocol):
    """A NumPy array or a PyTorch tensor."""

    @property
    def shape(self) -> tuple[int, ...]: ...


Result = TypeVar("Result", bound=Array)


def _given_gates(spec: Spec, g: Any, beta: Any) -> dict[str, Any]:
    gates = {}
    for name, array, is_wanted, option in (
        ("g", g, spec.gate != "none", "gate"),
        ("beta", beta, spec.delta_rule, "delta_rule"),
    ):
        if is_wanted and array is None:
            raise Error(f"{name} is missing, but the spec has a {option}")
        if not is_wanted and array is not None:
            raise Error(f"{name} is given, but the spec has no {option}")
        if is_wanted:
            gates[name] = array
    return gates


class _Call:
    """The arrays of one call, checked against the spec and against one another."""

    def __init__(
        self,
        spec: Spec,
        q: Any,
        k: Any,
        v: Any,
        out: Any,
        lengths: object,
        g: Any = None,
        beta: Any = None,
    ) -> None:
        self.device = _arrays.device_of("q", q)
        if q.ndim not in (3, 4):
            raise Error(
                f"q is {list(q.shape)}, but must be [streams, heads, tokens, key_dim] "
                "or [heads, tokens, key_dim]"
            )
        self.streams: int = q.shape[0] if q.ndim == 4 else 1
        self.tokens: int = q.shape[-2]
        self.lengths = None if lengths is None else self._checked_lengths(lengths)

        batch, axes = tuple(q.shape[:-3]), "streams, " * (q.ndim - 3)
        shape = spec._native.shape
        q_heads = "qk_heads" if shape.qk_heads < shape.heads else "heads"
        k_heads = "qk_heads" if shape.qk_heads < shape.heads else "kv_heads"
        expected = [
            ("q", q, shape.qk_heads, [shape.key_dim], f"{q_heads}, tokens, key_dim"),
            ("k", k, shape.key_heads, [shape.key_dim], f"{k_heads}, tokens, key_dim"),
            ("v", v, shape.kv_heads, [shape.value_dim], "kv_heads, tokens, value_dim"),
        ]
        if out is not None:
            expected.append(
                ("out", out, shape.heads, [shape.value_dim], "heads, tokens, value_dim")
            )
        gates = _given_gates(spec, g, beta)
        for name, array in gates.items():
            if name == "g" and spec.gate == "channel":
                expected.append(
                    (name, array, shape.heads, [shape.key_dim], "heads, tokens, key_dim")
                )
            else:
                expected.append((name, array, shape.heads, [], "heads, tokens"))
        for name, array, heads, channels, meaning in expected:
            if array is not q and (device := _arrays.device_of(name, array)) != self.device:
                raise Error(f"{name} is on {device}, but q is on {self.device}")
            _arrays.require_shape(
                name, array, (*batch, heads, self.tokens, *channels), axes + meaning
            )

        if out is None:
            size = (*batch, shape.heads, self.tokens, shape.value_dim)
            out = _arrays.allocate(q, size, zeroed=lengths is not None)
        else:
            _arrays.require_writable(out, {"q": q, "k": k, "v": v, **gates})
            _arrays.note_written(out)
        self.out = out
        self.arrays = [_arrays.export(array) for array in (q, k, v, out)]
        #: g and beta, if the spec has them, each with an axis of channels.
        self.gates = [
            _arrays.export(array if array.ndim == q.ndim else array[..., None])
            for array in gates.values()
        ]

    def _checked_lengths(self, lengths: object) -> list[int]:
        counts = _arrays.as_numpy("lengths", lengths, "iu", "integers")
        _arrays.require_shape("lengths", counts, (self.streams,), "streams")
        return [integer("lengths", count, most=self.tokens) for count in counts.tolist()]


class _Operator:
    _native: Any

    def __init__(self, spec: Spec) -> None:
        self._spec = instance("spec", spec, Spec)
        self._on_gpus: dict[int, Any] = {}

    @property
    def spec(self) -> Spec:
        return self._spec

    def _run(self, call: _Call, slots: list[Any], *options: object) -> Any:
        if call.device == "cpu":
            lengths = call.lengths or [call.tokens] * call.streams
            self._native.run(slots, lengths, *call.arrays, *options)
        elif slots:
            _cuda.run(slots, call.tokens, call.lengths, *call.arrays, *options)
        return call.out

    def _run_from_empty_on_gpu(self, call: _Call, *options: object) -> Any:
        if call.streams > 0:
            _cuda.run_from_empty(self, call.device, call.lengths, *call.arrays, *options)
        return call.out


class Retention(_Operator):
    """The operator o_m = Σ_{n ≤ m} score(m, n) · v_n, with the score that `spec` defines.

    It is immutable, and any number of threads may share it.
    """

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self._native = _native.Retention(spec._native)

    def __call__(
        self,
        q: Result,
        k: Array,
        v: Array,
        state: State | Sequence[State] | None = None,
        *,
        g: Array | None = None,
        beta: Array | None = None,
        form: Form = "chunkwise",
        lengths: ArrayLike | None = None,
        out: Result | None = None,
    ) -> Result:
        """Advances `state` by any number of tokens, and returns their outputs.

        q is [streams, heads, tokens, key_dim], k is [streams, kv_heads, tokens, key_dim], and v is
        [streams, kv_heads, tokens, value_dim]; one stream can do without the first axis. They come
        unrotated and unscaled, in float32, bfloat16 or float16, with any strides, and are read in
        place. The result is [streams, heads, tokens, value_dim], of q's kind, dtype and device,
        unless it is written into `out`.

        With `qk_heads`, q and k have those heads. The gate `g`, a logarithm from 0 down to −inf, is
        [streams, heads, tokens], or [streams, heads, tokens, key_dim] for each channel. `beta`,
        from 0 to 2, is [streams, heads, tokens].

        `state` has a stream for each of q's, or is a list of states that have as many together.
        With none, the streams start empty. Stream i takes only its first `lengths[i]` tokens: the
        rest of its result is zero, or left alone in `out`.
        """
        native_form = choice("form", form, _native.Form)
        call = _Call(self._spec, q, k, v, out, lengths, g, beta)
        if state is None and call.device != "cpu":
            return cast(Result, self._run_from_empty_on_gpu(call, native_form, call.gates))
        if state is None:
            state = State(self, call.streams) if call.streams else []
        slots = State._gather(state, self, call.streams, call.device)
        result: Result = self._run(call, slots, native_form, call.gates)
        return result

    def __eq__(self, other: object) -> bool:
        return self._spec == other._spec if isinstance(other, Retention) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._spec)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._spec,)

    def __repr__(self) -> str:
        return f"retain.Retention({self._spec!r})"


class Attention(_Operator):
    """The operator o_m = Σ_n softmax_n(score(m, n)) · v_n, with the score that `spec` defines.

    The "causal" mask lets all keys n ≤ m through, "window" the last `block` of them, and
    "blockwise" those of the query's own block and the one before. With `alibi_slopes`, [heads],
    −slope · (m − n) is added to each score. Beside a window, a cache's first `keep` tokens stay in
    sight, at distance min(m, keep + block − 1) − n. It is immutable, and threads may share it.
    """

    def __init__(
        self,
        spec: Spec,
        mask: Mask = "causal",
        block: int = 0,
        alibi_slopes: ArrayLike | None = None,
        keep: int = 0,
    ) -> None:
        super().__init__(spec)
        slopes: list[float] = []
        if alibi_slopes is not None:
            table = _arrays.as_numpy("alibi_slopes", alibi_slopes, "fiu", "an array of numbers")
            _arrays.require_shape("alibi_slopes", table, (spec.heads,), "heads")
            slopes = table.astype(float).tolist()
        self._mask, self._block, self._slopes = mask, integer("block", block), tuple(slopes) or None
        self._keep = integer("keep", keep)
        native_mask = choice("mask", mask, _native.Mask)
        self._native = _native.Attention(spec._native, native_mask, self._block, slopes, self._keep)

    @property
    def mask(self) -> Mask:
        return self._mask

    @property
    def block(self) -> int:
        return self._block

    @property
    def keep(self) -> int:
        return self._keep

    @property
    def alibi_slopes(self) -> tuple[float, ...] | None:
        return self._slopes

    def __call__(
        self,
        q: Result,
        k: Array,
        v: Array,
        cache: Cache | Sequence[Cache] | None = None,
        *,
        lengths: ArrayLike | None = None,
        out: Result | None = None,
    ) -> Result:
        """As a call of `Retention`, with a cache in place of the state."""
        call = _Call(self._spec, q, k, v, out, lengths)
        if cache is None and call.device != "cpu":
            return cast(Result, self._run_from_empty_on_gpu(call))
        if cache is None and call.streams > 0:
            cache = Cache(self, call.streams, capacity=call.tokens)
        slots = Cache._gather([] if cache is None else cache, self, call.streams, call.device)
        result: Result = self._run(call, slots)
        return result

    def _arguments(self) -> tuple[object, ...]:
        return self._spec, self._mask, self._block, self._slopes, self._keep

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Attention):
            return NotImplemented
        return self._arguments() == other._arguments()

    def __hash__(self) -> int:
        return hash(self._arguments())

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments()

    def __repr__(self) -> str:
        kept = f", keep={self._keep}" if self._keep else ""
        return f"retain.Attention({self._spec!r}, mask={self._mask!r}, block={self._block}{kept})"


def alibi_slopes(heads: int) -> list[float]:
    """The usual slopes, which for a power of two of heads are 2^(−8/heads), … 2^(−8)."""
    return _native.alibi_slopes(integer("heads", heads))

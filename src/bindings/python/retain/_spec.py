"""The shape and the two tables that define an operator."""

import math
from typing import Any, Literal, Self, TypedDict, Unpack, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._arguments import choice, integer, real, wrong_type
from ._arrays import as_numpy
from ._native import Error

Layout = Literal["interleaved", "half"]
Gate = Literal["none", "head", "channel"]


class Options(TypedDict, total=False):
    kv_heads: int | None
    rotary_dim: int | None
    layout: Layout
    scale: float | None
    qk_heads: int | None
    gate: Gate
    delta_rule: bool


def _shape(
    heads: int,
    key_dim: int,
    value_dim: int,
    kv_heads: int | None,
    rotary_dim: int | None,
    qk_heads: int | None = None,
) -> _native.Shape:
    return _native.Shape(
        integer("heads", heads),
        integer("key_dim", key_dim),
        integer("value_dim", value_dim),
        integer("kv_heads", heads if kv_heads is None else kv_heads),
        integer("rotary_dim", key_dim if rotary_dim is None else rotary_dim),
        integer("qk_heads", heads if qk_heads is None else qk_heads),
    )


def _table(name: str, value: ArrayLike, shape: _native.Shape) -> NDArray[Any]:
    table = as_numpy(name, value, "fiu", "an array of numbers")
    size = [shape.heads, shape.key_dim // 2]
    try:
        return np.broadcast_to(table, size).reshape(-1)
    except ValueError:
        raise Error(
            f"{name} is {list(table.shape)}, but must broadcast to [heads, key_dim / 2], {size}"
        ) from None


class Spec:
    """All that defines the score of query m against key n ≤ m in head h:

        score(m, n) = scale · Σ_i λ[h,i]^(m−n) · ⟨ R(m·θ[h,i]) q_m⁽ⁱ⁾, R(n·θ[h,i]) k_n⁽ⁱ⁾ ⟩

    `theta` is θ in radians per token, and `log_decay` is ln λ, from 0 down to −inf. Both broadcast
    to [heads, key_dim / 2]. A `theta` of uint64 is in units of 2⁻⁶⁴ turns, which is how it is kept.

    Head h reads key/value head h // (heads / kv_heads). Only the first `rotary_dim` channels turn.
    Pair i is channels (2i, 2i + 1) if `layout` is "interleaved", and (i, i + rotary_dim / 2) if it
    is "half". `scale` is 1 / √key_dim by default. A spec is immutable.

    The rest are for retention only. With `qk_heads` in place of `kv_heads`, it is q and k that have
    fewer heads. A `gate`, "head" or "channel", has each call bring `g`, which is added to ln λ.
    With `delta_rule`, each brings `beta`, and a token writes β · (v − Sᵀ k) once S has decayed.
    """

    __slots__ = ("_native",)

    def __init__(
        self,
        heads: int,
        key_dim: int,
        value_dim: int,
        *,
        theta: ArrayLike,
        log_decay: ArrayLike,
        kv_heads: int | None = None,
        rotary_dim: int | None = None,
        layout: Layout = "interleaved",
        scale: float | None = None,
        qk_heads: int | None = None,
        gate: Gate = "none",
        delta_rule: bool = False,
    ) -> None:
        if not isinstance(delta_rule, bool | np.bool_):
            raise wrong_type("delta_rule", "a bool", delta_rule)
        shape = _shape(heads, key_dim, value_dim, kv_heads, rotary_dim, qk_heads)
        angles = _table("theta", theta, shape)
        if angles.dtype == np.uint64:
            units = angles.tolist()
        else:
            units = [_native.angle_units(angle) for angle in angles.astype(float).tolist()]
        self._native = _native.Spec(
            shape,
            units,
            _table("log_decay", log_decay, shape).astype(float).tolist(),
            choice("layout", layout, _native.PairLayout),
            None if scale is None else real("scale", scale),
            choice("gate", gate, _native.Gate),
            bool(delta_rule),
        )

    @classmethod
    def _wrap(cls, native: _native.Spec) -> Self:
        spec = cls.__new__(cls)
        spec._native = native
        return spec

    @classmethod
    def _preset(
        cls, sizes: tuple[int, int, int], has_gamma: bool, scale_base: float, options: Options
    ) -> Self:
        shape = _shape(*sizes, options.get("kv_heads"), options.get("rotary_dim"))
        preset = _native.Spec.xpos_retention if has_gamma else _native.Spec.xpos
        return cls._wrap(preset(shape, real("scale_base", scale_base))).replace(**options)

    @classmethod
    def xpos_retention(
        cls,
        heads: int,
        key_dim: int,
        value_dim: int,
        *,
        scale_base: float = 512,
        **options: Unpack[Options],
    ) -> Self:
        """ln λ[h,i] = ln γ_h + ln ζ_i / scale_base, where over the P pairs that turn,
        θ_i = 10000^(−i/P), ζ_i = (i/P + 0.4) / 1.4, and γ_h = 1 − 2^(−5−h)."""
        return cls._preset((heads, key_dim, value_dim), True, scale_base, options)

    @classmethod
    def xpos(
        cls,
        heads: int,
        key_dim: int,
        value_dim: int,
        *,
        scale_base: float = 512,
        **options: Unpack[Options],
    ) -> Self:
        """As `xpos_retention`, with γ = 1."""
        return cls._preset((heads, key_dim, value_dim), False, scale_base, options)

    @classmethod
    def retnet(cls, heads: int, key_dim: int, value_dim: int, **options: Unpack[Options]) -> Self:
        """As `xpos_retention`, with ζ = 1."""
        return cls._preset((heads, key_dim, value_dim), True, math.inf, options)

    @classmethod
    def rope(cls, heads: int, key_dim: int, value_dim: int, **options: Unpack[Options]) -> Self:
        """As `xpos_retention`, with γ = ζ = 1."""
        return cls._preset((heads, key_dim, value_dim), False, math.inf, options)

    @classmethod
    def gated(cls, heads: int, key_dim: int, value_dim: int, **options: Unpack[Options]) -> Self:
        """No turn and no decay, but for the `gate`, which here is "head" by default."""
        options.setdefault("gate", "head")
        return cls(heads, key_dim, value_dim, theta=0, log_decay=0, **options)

    def replace(self, **changes: Any) -> Self:
        """A spec with other values for some of the constructor's arguments."""
        return type(self)(**self._arguments() | changes)

    def _arguments(self) -> dict[str, Any]:
        names = ("heads", "key_dim", "value_dim", "kv_heads", "rotary_dim", "layout")
        return {name: getattr(self, name) for name in (*names, "gate", "delta_rule")} | {
            "qk_heads": self.qk_heads if self.qk_heads < self.heads else None,
            "scale": self._native.scale,
            "theta": self._read(self._native.theta, np.uint64),
            "log_decay": self.log_decay,
        }

    def _read(self, table: ArrayLike, dtype: type[np.generic]) -> NDArray[Any]:
        array = np.array(table, dtype).reshape(self.heads, -1)
        array.flags.writeable = False
        return array

    @property
    def heads(self) -> int:
        return self._native.shape.heads

    @property
    def key_dim(self) -> int:
        return self._native.shape.key_dim

    @property
    def value_dim(self) -> int:
        return self._native.shape.value_dim

    @property
    def kv_heads(self) -> int:
        return self._native.shape.kv_heads

    @property
    def qk_heads(self) -> int:
        return self._native.shape.qk_heads

    @property
    def gate(self) -> Gate:
        return cast(Gate, self._native.gate.name)

    @property
    def delta_rule(self) -> bool:
        return self._native.delta_rule

    @property
    def rotary_dim(self) -> int:
        return self._native.shape.rotary_dim

    @property
    def layout(self) -> Layout:
        return "half" if self._native.layout == _native.PairLayout.half else "interleaved"

    @property
    def scale(self) -> float:
        return self._native.scale

    @property
    def theta(self) -> NDArray[np.float64]:
        """[heads, key_dim / 2], in radians from −π."""
        units = self._read(self._native.theta, np.uint64).view(np.int64)
        return self._read(units * (math.pi * 2.0**-63), np.float64)

    @property
    def log_decay(self) -> NDArray[np.float64]:
        """[heads, key_dim / 2]"""
        return self._read(self._native.log_decay, np.float64)

    def __eq__(self, other: object) -> bool:
        return self._native.equals(other._native) if isinstance(other, Spec) else NotImplemented

    def __hash__(self) -> int:
        return hash((self.heads, self.key_dim, self.value_dim))

    def __getstate__(self) -> dict[str, Any]:
        return self._arguments()

    def __setstate__(self, arguments: dict[str, Any]) -> None:
        Spec.__init__(self, **arguments)

    def __repr__(self) -> str:
        usual = {"qk_heads": self.heads, "gate": "none", "delta_rule": False}
        others = "".join(
            f", {name}={getattr(self, name)!r}"
            for name, value in usual.items()
            if getattr(self, name) != value
        )
        return (
            f"<retain.Spec: {self.heads} heads of {self.key_dim}×{self.value_dim}, "
            f"kv_heads={self.kv_heads}, rotary_dim={self.rotary_dim}, layout={self.layout!r}"
            f"{others}>"
        )

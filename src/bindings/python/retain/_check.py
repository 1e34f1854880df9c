"""Holds somebody else's function to the float64 reference, and names its mistake."""

import importlib
import inspect
import json
import sys
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from . import _arrays, _native
from ._arguments import integer, unsigned, wrong_type
from ._native import DType, Error
from ._operators import Attention, Retention
from ._spec import Spec

Library = Literal["numpy", "torch"]


@dataclass(frozen=True)
class Check:
    """One comparison. Those of your own results are "expected.output" and "expected.state"."""

    name: str
    status: Literal["pass", "fail", "skip"]
    error: float | None  # None if it was skipped, or is not finite.
    tolerance: float | None
    against: str  # What it was compared with, or why it was skipped.


@dataclass(frozen=True)
class Diagnosis:
    """The mistakes that reproduce a wrong result, or why the input cannot tell."""

    cause: str  # As "pair_layout", or "unknown" if no usual mistake does.
    explanation: str
    first: tuple[int, int, int] | None  # The stream, head and token that go wrong first.
    causes: tuple[str, ...] = ()  # Every mistake that was needed. `cause` is the first.
    # The stated and the fitted value of entries such as "gamma[2]", if a fit explains the result.
    fitted: dict[str, tuple[float, float]] = field(default_factory=dict, hash=False)


class Report:
    """What `check` found. It is true if it passed, and prints as a summary.

    On input that cannot tell right from wrong, it has neither `passed` nor `failed`.
    """

    def __init__(self, native: _native.Report) -> None:
        self._native = native
        found = json.loads(native.json())
        self.passed: bool = found["passed"]
        self.failed: bool = found["failed"]
        self.subject: str = found["subject"]
        self.notes: list[str] = found["notes"]
        self.checks = [
            Check(against=check.pop("reason", None) or check.pop("against"), **check)
            for check in found["checks"]
        ]
        self.diagnosis: Diagnosis | None = None
        if diagnosis := found.get("diagnosis"):
            place = diagnosis["first"]
            first = place and (place["stream"], place["head"], place["token"])
            fitted = {row["name"]: (row["stated"], row["fitted"]) for row in diagnosis["fitted"]}
            causes = tuple(diagnosis["causes"])
            self.diagnosis = Diagnosis(
                diagnosis["cause"], diagnosis["explanation"], first, causes, fitted
            )

    def json(self) -> str:
        """As `retain check --json` prints it."""
        return self._native.json()

    def html(self) -> str:
        """One self-contained page, with charts."""
        return self._native.html()

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        lines = [self.subject]
        for check in self.checks:
            if check.status == "skip" and check.name.startswith("expected."):
                lines.append(f"skip  {check.name}: {check.against}")
            elif check.status == "fail" or check.name.startswith("expected."):
                error = "not finite" if check.error is None else f"{check.error:.1e}"
                lines.append(
                    f"{check.status}  {check.name}: error {error}, tolerance {check.tolerance:.1e}"
                )
        if self.diagnosis:
            if self.diagnosis.first:
                lines.append(
                    "First wrong at stream {}, head {}, token {}.".format(*self.diagnosis.first)
                )
            causes = self.diagnosis.causes or (self.diagnosis.cause,)
            title = f"{'Causes' if causes[1:] else 'Cause'}: {', '.join(causes)}"
            title = title if self.failed else "Inconclusive"
            lines += textwrap.wrap(f"{title}. {self.diagnosis.explanation}", 100)
            if self.diagnosis.fitted:
                lines.append(f"{'table':14}{'stated':14}fitted")
            for name, (stated, fitted) in self.diagnosis.fitted.items():
                lines.append(f"{name:14}{stated:<14.6g}{fitted:.6g}")
        return "\n".join([*lines, self._native.summary()])


def _convert(values: _arrays.Floats, library: Library, dtype: DType, device: object) -> Any:
    if library == "numpy":
        return values.astype(dtype.name)
    torch = importlib.import_module("torch")
    return torch.tensor(values).to(device, getattr(torch, dtype.name))


def _libraries(library: Library | None, dtype: DType, device: object) -> list[Library]:
    """Those to try, in turn."""
    needs_torch = dtype == DType.bfloat16 or str(device) != "cpu"
    if library not in ("numpy", "torch", None):
        raise Error(f"library must be 'numpy' or 'torch', not {library!r}")
    if library == "numpy" and needs_torch:
        raise Error(f"library is 'numpy', which has no {dtype.name} on {device}")
    if library or needs_torch:
        return [library or "torch"]
    return ["numpy", "torch"] if "torch" in sys.modules else ["numpy"]


def _keywords(function: Callable[..., Any]) -> list[str]:
    """The parameters that it takes by name alone."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # A compiled function may have no signature.
        return []
    return [each.name for each in parameters if each.kind == each.KEYWORD_ONLY]


class _Trial:
    """The case that the checker gets: what the function was given, and what it gave back."""

    def __init__(self, op: Retention | Attention, position: int, axes: str, qk_norm: str) -> None:
        if axes not in ("bhtd", "bthd"):
            raise Error(f"axes must be 'bhtd' or 'bthd', not {axes!r}")
        if qk_norm not in ("none", "l2"):
            raise Error(f"qk_norm must be 'none' or 'l2', not {qk_norm!r}")
        self.case = _native.Case(op._native, unsigned("position", position))
        self._op, self._tokens_first = op, axes == "bthd"
        self._normalises = qk_norm == "l2"
        self._streams = self._tokens = 0
        self.gates = ["g"] * (op.spec.gate != "none") + ["beta"] * op.spec.delta_rule

    def shape(self, name: str, streams: int, tokens: int) -> tuple[int, ...]:
        spec = self._op.spec
        heads = spec.kv_heads if name in ("k", "v") else spec.heads
        if name in ("q", "k"):
            heads = min(heads, spec.qk_heads)
        rows = streams, *((tokens, heads) if self._tokens_first else (heads, tokens))
        if name == "beta" or (name == "g" and spec.gate == "head"):
            return rows
        return *rows, spec.key_dim if name in ("q", "k", "g") else spec.value_dim

    def draw(
        self, name: str, random: np.random.Generator, sizes: tuple[int, int]
    ) -> _arrays.Floats:
        shape, spec = self.shape(name, *sizes), self._op.spec
        if name == "beta":
            return random.random(shape, np.float32)
        if name == "g":
            steepest = np.geomspace(1 / 2, 1 / 64, spec.heads, endpoint=False, dtype=np.float32)
            later_axes = len(shape) - (3 if self._tokens_first else 2)
            return random.random(shape, np.float32) * -steepest.reshape(-1, *[1] * later_axes)
        values = random.standard_normal(shape, np.float32)
        if name != "v" and spec.delta_rule and not self._normalises:
            values /= np.linalg.norm(values, axis=-1, keepdims=True)
        return values

    def state_shape(self, streams: int) -> tuple[int, ...]:
        spec = self._op.spec
        return streams, spec.heads, spec.key_dim, spec.value_dim

    @staticmethod
    def _precision(array: Any) -> DType:
        """float64 is judged as float32."""
        name = _arrays.dtype_name(getattr(array, "dtype", None))
        return DType.__members__.get(name, DType.float32)

    def _rows(self, name: str, array: Any) -> tuple[_arrays.Floats, DType]:
        values = _arrays.as_floats(name, array)
        middle = "tokens, heads" if self._tokens_first else "heads, tokens"
        if name == "q" and values.ndim == 4:
            self._streams, self._tokens = values.shape[0], values.shape[2 - self._tokens_first]
        elif name == "q":
            raise Error(f"q is {list(values.shape)}, but must be [streams, {middle}, channels]")
        shape = self.shape(name, self._streams, self._tokens)
        channels = ", channels" if len(shape) == 4 else ""
        _arrays.require_shape(name, values, shape, f"streams, {middle}{channels}")
        values = values if channels else values[..., None]
        values = values.swapaxes(1, 2) if self._tokens_first else values
        return np.ascontiguousarray(values), self._precision(array)

    def _state(self, name: str, array: Any) -> _arrays.Floats:
        if isinstance(self._op, Attention):
            raise Error(f"attention has no state, but there is {name}")
        values = _arrays.as_floats(name, array)
        axes = "streams, heads, key_dim, value_dim"
        _arrays.require_shape(name, values, self.state_shape(self._streams), axes)
        return values

    def run(self, function: Callable[..., Any], inputs: Sequence[Any]) -> Any:
        # They are noted first, since the function may change them.
        self.case.set_q(*self._rows("q", inputs[0]))
        self.case.set_k(*self._rows("k", inputs[1]))
        self.case.set_v(*self._rows("v", inputs[2]))
        if self._normalises:
            self.case.normalise_qk()
        gates, state = (
            dict(zip(self.gates, inputs[3:], strict=False)),
            inputs[3 + len(self.gates) :],
        )
        for name, gate in gates.items():
            setter = self.case.set_g if name == "g" else self.case.set_beta
            setter(self._rows(name, gate)[0])
        if state:
            self.case.set_initial_state(self._state("an initial state", state[0]))
        named = {name: gates.pop(name) for name in _keywords(function) if name in gates}
        return function(*inputs[:3], *gates.values(), *state, **named)

    def judge(self, result: Any) -> Report:
        if isinstance(result, tuple | list) and len(result) == 2:
            result, state = result
            if state is not None:
                values = self._state("a final state", state)
                self.case.set_final_state(values, self._precision(state))
        self.case.set_output(*self._rows("the function's output", result))
        return Report(self.case.check())


def check(
    function: Callable[..., Any],
    op: Retention | Attention | Spec | None = None,
    *,
    streams: int = 2,
    tokens: int = 200,
    dtype: object = "float32",
    device: object = "cpu",
    library: Library | None = None,
    axes: Literal["bhtd", "bthd"] = "bhtd",
    initial_state: bool = False,
    position: int = 0,
    seed: int = 0,
    inputs: Sequence[Any] | None = None,
    g: Any = None,
    beta: Any = None,
    qk_norm: Literal["none", "l2"] = "none",
) -> Report:
    """Calls `function(q, k, v)` on random input, and diagnoses its result if that is wrong.

    `op` is what the function is meant to compute: by default, xPos retention with 4 heads of 64×64.
    q, k and v are [streams, heads, tokens, channels], or with `axes` "bthd" have tokens before
    heads. They are unrotated and unscaled, and the first token is at `position`. The function
    returns its output, before any norm or gate, or a pair of that and its final state,
    [streams, heads, key_dim, value_dim]. With `initial_state` it gets one as its last argument.

    If `op` has a gate or the delta rule, `g` and `beta` follow v, as [streams, heads, tokens], and
    a gate for each channel with key_dim after those. They are random unless you give them, and
    then their shape replaces `streams` and `tokens`. With `qk_norm` "l2" the function is to divide
    each row of q and k by √(Σx² + 1e-6). Otherwise the delta rule's random ones have unit length.

    Without a `library` it gets NumPy arrays, and if that raises, PyTorch tensors. `inputs` are
    arguments of your own, in place of the random ones.
    """
    if not callable(function):
        raise wrong_type("function", "callable", function)
    op = Spec.xpos_retention(4, 64, 64) if op is None else op
    op = Retention(op) if isinstance(op, Spec) else op
    if not isinstance(op, Retention | Attention):
        raise wrong_type("op", "a retain.Retention, Attention or Spec", op)
    trial = _Trial(op, position, axes, qk_norm)
    given = {name: gate for name, gate in (("g", g), ("beta", beta)) if gate is not None}
    if extra := [name for name in given if name not in trial.gates]:
        raise Error(f"there is {extra[0]}, but op has no use for it: make one with Spec.gated")
    names = ["q", "k", "v", *trial.gates]
    if inputs is not None:
        wanted = [name for name in names if name not in given]
        listed = ", ".join(wanted)
        if not isinstance(inputs, tuple | list) or len(inputs) - len(wanted) not in (0, 1):
            raise TypeError(f"inputs must be ({listed}), or ({listed}, initial_state)")
        if initial_state and len(inputs) == len(wanted):
            raise Error(f"initial_state is set, so inputs must be ({listed}, initial_state)")
        if (dtype, str(device), library) != ("float32", "cpu", None):
            raise Error("inputs are passed as they are: dtype, device and library do not apply")
        given |= dict(zip(wanted, inputs, strict=False))
        arguments = [*(given[name] for name in names), *inputs[len(wanted) :]]
        return trial.judge(trial.run(function, arguments))

    gates = {name: _arrays.as_floats(name, gate) for name, gate in given.items()}
    if shapes := [gate.shape for gate in gates.values() if gate.ndim >= 3]:
        streams, tokens = shapes[0][0], shapes[0][axes.index("t")]
    sizes = integer("streams", streams, least=1), integer("tokens", tokens, least=1)
    precision, random = _arrays.native_dtype(dtype), np.random.default_rng(unsigned("seed", seed))
    values = [
        (
            gates[name] if name in gates else trial.draw(name, random, sizes),
            DType.float32 if name in trial.gates else precision,
        )
        for name in names
    ]
    if initial_state:
        values.append(
            (random.standard_normal(trial.state_shape(sizes[0]), np.float32), DType.float32)
        )
    trial.case.is_zero_mean = True

    def attempt(first: Library, *others: Library) -> Any:
        try:
            return trial.run(function, [_convert(x, first, kind, device) for x, kind in values])
        except Exception as error:
            error.add_note(f"retain.check had called the function with library={first!r}.")
            if not others:
                raise
            return attempt(*others)

    return trial.judge(attempt(*_libraries(library, precision, device)))

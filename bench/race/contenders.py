"""retain and its peers, each set up to compute the same function of the same numbers."""

import ctypes
import time
import weakref
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from functools import cache

import onnxruntime
import torch
from onnx import TensorProto, helper
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from . import machine
from .machine import RaceError

#: Tokens that retain folds at a time. A timing of single steps covers whole chunks.
CHUNK = 16
#: In the order of retain::Form.
FORMS = ("chunkwise", "parallel", "recurrent")
#: xPos's default, written out here so that the peers do not take their tables from retain.
SCALE_BASE = 512


@dataclass(frozen=True)
class Shape:
    streams: int
    heads: int
    tokens: int  #: In one step.
    key_dim: int
    value_dim: int

    def describe_streams(self) -> str:
        return "one stream" if self.streams == 1 else f"{self.streams} streams"

    def __str__(self) -> str:
        return f"{self.heads} head{'s' * (self.heads > 1)} of {self.key_dim}×{self.value_dim}"


class Problem:
    """Random q, k and v as [streams, heads, tokens, channels], and the tables of xPos retention."""

    def __init__(self, shape: Shape, dtype: torch.dtype = torch.float32) -> None:
        self.shape = shape
        rows = (shape.streams, shape.heads, shape.tokens)
        self.q, self.k, self.v = (
            torch.randn(*rows, width).to(dtype)
            for width in (shape.key_dim, shape.key_dim, shape.value_dim)
        )
        place = torch.arange(0, shape.key_dim, 2, dtype=torch.float64) / shape.key_dim
        self.theta = 10000.0**-place
        self.log_zeta = ((place + 0.4) / 1.4).log() / SCALE_BASE
        heads = torch.arange(shape.heads, dtype=torch.float64)[:, None]
        #: A single token comes second, after itself, so that there is a state for it to read.
        self.position = 1 if shape.tokens == 1 else 0
        #: [heads, pairs]
        self.log_decay = torch.log1p(-(2.0 ** (-5 - heads))) + self.log_zeta

    def turned(self, x: Tensor, growth: Tensor | float = 0) -> Tensor:
        """For the peers that leave position to their caller, and are not charged for it."""
        positions = self.position + torch.arange(self.shape.tokens)[:, None]
        return times(x, (positions * (growth + 1j * self.theta)).exp().to(torch.complex64))

    def state(self) -> Tensor:
        """Before `position`, as [streams, heads, Dk, Dv]."""
        return self.k[:, :, : self.position].mT @ self.v[:, :, : self.position]

    def token_major(self) -> list[Tensor]:
        """Turned q and k, v and ln λ, as [streams, tokens, heads, channels]."""
        log_decay = self.log_decay.float().repeat_interleave(2, -1)[:, None].expand_as(self.k)
        arrays = (self.turned(self.q), self.turned(self.k), self.v, log_decay)
        return [x.transpose(1, 2).contiguous() for x in arrays]


def times(x: Tensor, factor: Tensor) -> Tensor:
    """Takes neighbouring channels as complex numbers, which PyTorch has none of in bfloat16."""
    pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * factor).flatten(-2).to(x.dtype)


@dataclass
class Contender:
    run: Callable[[int], object]  #: Takes that many steps.
    output: Callable[[], Tensor]  #: Of the last step, in the layout of the problem's v.
    state_bytes: int = 0

    def seconds(self, steps: int = 1) -> float:
        start = time.perf_counter()
        self.run(steps)
        return time.perf_counter() - start

    def steps_per_second(self, steps: int = 1, least_seconds: float = 0.3) -> float:
        """The best of as many timings of `steps` steps as it takes to fill the time."""
        times = [self.seconds(steps)]
        while sum(times) < least_seconds:
            times.append(self.seconds(steps))
        return steps / min(times)


def from_function(step: Callable[[], Tensor]) -> Contender:
    last: list[Tensor] = []

    def run(steps: int) -> None:
        for _ in range(steps):
            last.clear()  # So that the next output can take its memory.
            last.append(step())

    return Contender(run, lambda: last[0])


@cache
def retain_library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(machine.built("retain_contender", "bench/libretain_contender.so")))
    library.code_path.restype = ctypes.c_char_p
    library.bytes.restype = ctypes.c_size_t
    library.run.argtypes = [ctypes.c_void_p, ctypes.c_int64]
    return library


@cache
def ggml_library() -> ctypes.CDLL:
    flags = ("-shared", "-fPIC", "-lggml", "-lggml-base", "-lggml-cpu")
    library = ctypes.CDLL(str(machine.compile_native("ggml_contender.cpp", *flags)))
    library.version.restype = ctypes.c_char_p
    return library


def setting() -> str:
    code_path = retain_library().code_path().decode()
    if not code_path:
        raise RaceError("RETAIN_CODE_PATH names no code path that this machine can run")
    return f"{machine.processor()}, {machine.cores()} cores, code path {code_path}"


def versions() -> str:
    return (
        f"PyTorch {torch.__version__.split('+')[0]}, ggml {ggml_library().version().decode()}, "
        f"ONNX Runtime {onnxruntime.__version__}"
    )


def from_native(
    opener: "ctypes._NamedFuncPointer",
    shape: Shape,
    threads: int,
    arrays: Sequence[Tensor | None],
    output: Tensor,
    *numbers: int,
) -> Contender:
    """`arrays` are q, k, v and out, for contender.hpp's Problem, and then the opener's own."""
    addresses = [0 if array is None else array.data_ptr() for array in arrays]
    problem = (ctypes.c_int64 * 10)(*astuple(shape), threads, *addresses[:4])
    opener.restype = ctypes.c_void_p
    handle = ctypes.c_void_p(opener(problem, *map(ctypes.c_int64, [*addresses[4:], *numbers])))
    library = retain_library()
    contender = Contender(
        lambda steps: library.run(handle, steps), lambda: output, library.bytes(handle)
    )
    # The arrays must outlive the handle.
    weakref.finalize(contender, lambda _arrays: library.destroy(handle), arrays)
    return contender


def retain(
    problem: Problem, threads: int = 1, *, staggered: bool = False, form: str = "chunkwise"
) -> Contender:
    out = torch.zeros_like(problem.v)
    arrays = [problem.q, problem.k, problem.v, out]
    if out.dtype == torch.bfloat16:
        return from_native(retain_library().open_bfloat16, problem.shape, threads, arrays, out)
    opener = retain_library().open_retention
    return from_native(opener, problem.shape, threads, arrays, out, staggered, FORMS.index(form))


def retain_attention(problem: Problem, depth: int = 0) -> Contender:
    out = torch.zeros_like(problem.v)
    arrays = [problem.q, problem.k, problem.v, out]
    return from_native(retain_library().open_attention, problem.shape, 1, arrays, out, depth)


def ggml(problem: Problem) -> Contender:
    """Its gated linear attention, which needs Dk = Dv."""
    q, k, v, log_decay = problem.token_major()
    return ggml_on(problem, q, k, v, log_decay.exp())


def ggml_on(
    problem: Problem, q: Tensor, k: Tensor, v: Tensor, decay: Tensor, beta: Tensor | None = None
) -> Contender:
    """On arrays as ggml_contender.cpp takes them."""
    state = problem.state()
    result = torch.zeros(v.numel() + state.numel())
    out = result[: v.numel()].view_as(v).transpose(1, 2)
    arrays = [q, k, v, result, decay, state, beta]
    return from_native(ggml_library().open_ggml, problem.shape, 1, arrays, out)


def onnx_runtime(problem: Problem) -> Contender:
    """Its LinearAttention, on arrays that are bound once, so that a step copies nothing."""
    state = problem.state()
    q, k, v, log_decay = (x.flatten(2) for x in problem.token_major())
    inputs = {"q": q, "k": k, "v": v, "state": state, "log_decay": log_decay}
    outputs = {"out": torch.zeros_like(v), "next_state": torch.zeros_like(state)}
    heads = problem.shape.heads
    node = helper.make_node(
        "LinearAttention",
        list(inputs),
        list(outputs),
        domain="com.microsoft",
        q_num_heads=heads,
        kv_num_heads=heads,
        update_rule="gated",
    )
    sources, results = (
        [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, x.shape)
            for name, x in side.items()
        ]
        for side in (inputs, outputs)
    )
    model = helper.make_model(
        helper.make_graph([node], "retention", sources, results),
        ir_version=10,
        opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)],
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    binding = session.io_binding()
    for bind, side in (
        (binding.bind_ortvalue_input, inputs),
        (binding.bind_ortvalue_output, outputs),
    ):
        for name, x in side.items():
            bind(name, onnxruntime.OrtValue.ortvalue_from_numpy(x.numpy()))

    out: Tensor = outputs["out"].unflatten(2, (heads, -1)).transpose(1, 2)

    def step(_kept: object = (inputs, outputs)) -> Tensor:
        session.run_with_iobinding(binding)
        return out

    return from_function(step)


def pytorch(problem: Problem, chunk: int) -> Contender:
    """A careful chunkwise form on the BLAS, rotation and decay included, for one stream."""
    q, k, v = problem.q[0], problem.k[0], problem.v[0]
    rate = (problem.log_decay + 1j * problem.theta)[:, None]
    steps = torch.arange(1, chunk + 1)[:, None]
    up, down, carry = (
        factor.to(torch.complex64)
        for factor in (
            (rate * steps).exp() * q.shape[2] ** -0.5,
            (-rate.conj() * steps).exp(),
            (rate.conj() * chunk).exp(),
        )
    )
    out = torch.zeros_like(v)

    def step() -> Tensor:
        state = torch.zeros(len(v), v.shape[2], q.shape[2], dtype=v.dtype)
        for first in range(0, q.shape[1], chunk):
            span = slice(first, first + chunk)
            qc, kc, vc = times(q[:, span], up), times(k[:, span], down), v[:, span]
            out[:, span] = torch.bmm(qc, state.mT).baddbmm_(torch.bmm(qc, kc.mT).tril_(), vc)
            state.baddbmm_(vc.mT, kc)
            if state.dtype == torch.float32:
                torch.view_as_complex(state.unflatten(-1, (-1, 2))).mul_(carry)
            else:
                state = times(state, carry)
        return out[None]

    return from_function(step)


def flash_attention(problem: Problem) -> Contender:
    """PyTorch's, on q and k that already carry xPos."""
    q, k = problem.turned(problem.q, problem.log_zeta), problem.turned(problem.k, -problem.log_zeta)

    def step() -> Tensor:
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            return scaled_dot_product_attention(q, k, problem.v, is_causal=True)

    return from_function(step)

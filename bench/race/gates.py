"""What gates and the delta rule cost, beside plain retention and beside their peers."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, normalize
from transformers.models.qwen3_5 import modeling_qwen3_5

from . import contenders
from .contenders import Contender, Problem, Shape
from .operators import lead_row, require_same_output, share_row
from .table import Row, best_in_turns

SHAPE = Shape(1, 16, 4096, 128, 128)
#: Each with the channels of its gate, whether it has β, and its targets: the share of plain
#: retention's speed, and the lead over the fastest peer.
FAMILY = [
    ("A gate for each head", 1, False, 0.90, None),
    ("A gate for each channel", SHAPE.key_dim, False, 0.70, None),
    ("The gated delta rule", 1, True, 0.55, 3.0),
]


def retain(problem: Problem, g: Tensor, beta: Tensor | None) -> Contender:
    out = torch.zeros_like(problem.v)
    arrays = [problem.q, problem.k, problem.v, out, g, beta]
    opener = contenders.retain_library().open_gated
    return contenders.from_native(opener, problem.shape, 1, arrays, out, g.shape[-1])


def ggml(problem: Problem, g: Tensor, beta: Tensor | None) -> Contender:
    gates = [g.exp().expand_as(problem.k)] if beta is None else [g, beta]
    inputs = (problem.q, problem.k, problem.v, *gates)
    return contenders.ggml_on(problem, *(x.transpose(1, 2).contiguous() for x in inputs))


def transformers(problem: Problem, g: Tensor, beta: Tensor, chunk: int) -> Contender:
    """It wants tokens before heads, and turns that round at once, which here costs it nothing."""
    inputs = [x.transpose(1, 2) for x in (problem.q, problem.k, problem.v, g[..., 0], beta[..., 0])]
    rule = partial(modeling_qwen3_5.torch_chunk_gated_delta_rule, *inputs, chunk_size=chunk)
    return contenders.from_function(lambda: rule()[0].transpose(1, 2))


def rows(rounds: int) -> Iterator[Row]:
    problem = Problem(SHAPE)
    problem.k = normalize(problem.k, dim=-1)
    plain = contenders.retain(problem)
    sizes = problem.k.shape[:3]
    for work, gate_dim, has_beta, share, lead in FAMILY:
        g = logsigmoid(4 + torch.randn(*sizes, gate_dim))
        beta = torch.rand(*sizes, 1) if has_beta else None
        field = {"retain": retain(problem, g, beta), "ggml": ggml(problem, g, beta)}
        if beta is not None:
            for chunk in (32, 64):
                field[f"transformers in chunks of {chunk}"] = transformers(problem, g, beta, chunk)
        require_same_output(problem, field)
        runners = {name: each.steps_per_second for name, each in (field | {"": plain}).items()}
        speeds = {
            name: rate * SHAPE.tokens for name, rate in best_in_turns(runners, rounds).items()
        }
        without = speeds.pop("")
        of_what = f"{without:,.0f} tokens/s without"
        yield share_row(f"{work}, {SHAPE}", speeds["retain"] / without, of_what, share)
        fastest = max(speeds.keys() - {"retain"}, key=lambda name: speeds[name])
        yield lead_row("The same, against its peers", speeds, fastest, lead)

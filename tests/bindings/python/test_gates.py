"""Gates and the delta rule, held to transformers' and FLA's own functions."""

import os
import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from definitions import error
from torch.nn.functional import logsigmoid, normalize, softplus
from transformers.models.mamba2 import modeling_mamba2
from transformers.models.qwen3_5 import modeling_qwen3_5

import retain

in_every_form = pytest.mark.parametrize("form", ["chunkwise", "parallel", "recurrent"])
STREAMS, TOKENS, HEADS, GROUPS, KEY_DIM, VALUE_DIM = 2, 150, 6, 2, 16, 24


def draw(gate="head", delta_rule=False, groups=HEADS, **options):
    """A spec, its inputs with tokens before heads as the peers have them, and a state."""
    spec = retain.Spec.gated(
        HEADS, KEY_DIM, VALUE_DIM, qk_heads=groups, gate=gate, delta_rule=delta_rule, **options
    )
    torch.manual_seed(0)
    rows = (STREAMS, TOKENS)
    x = {
        "q": torch.randn(*rows, groups, KEY_DIM),
        "k": normalize(torch.randn(*rows, groups, KEY_DIM), dim=-1),
        "v": torch.randn(*rows, HEADS, VALUE_DIM),
    }
    if gate != "none":
        x["g"] = logsigmoid(3 + 2 * torch.randn(*rows, HEADS, *[KEY_DIM] * (gate == "channel")))
    if delta_rule:
        x["beta"] = 2 * torch.rand(*rows, HEADS)
    return spec, x, torch.randn(STREAMS, HEADS, KEY_DIM, VALUE_DIM)


def heads_first(x):
    return {name: array.transpose(1, 2) for name, array in x.items()}


def assert_agrees(spec, x, initial, form, their_output, their_state):
    op = retain.Retention(spec)
    state = retain.State(op, STREAMS)
    state.assign(initial, 0)
    output = op(**heads_first(x), state=state, form=form)
    assert error(output.transpose(1, 2), their_output) < 1e-5
    assert error(state.matrix(), their_state) < 1e-5


@in_every_form
def test_mamba2_is_transformers_scan(form):
    spec, x, initial = draw(groups=GROUPS, scale=1)
    step, rate = softplus(torch.randn(STREAMS, TOKENS, HEADS) - 2), -torch.rand(HEADS)
    theirs, final = modeling_mamba2.mamba2_chunk_scan(
        x["v"], step, rate, x["k"], x["q"], 32, initial_states=initial.mT, return_final_states=True
    )
    x |= {"v": x["v"] * step[..., None], "g": step * rate}
    assert_agrees(spec, x, initial, form, theirs, final.mT)


@in_every_form
@pytest.mark.parametrize("kind", ["chunk", "recurrent"])
def test_gated_deltanet_is_transformers_rule(form, kind):
    spec, x, initial = draw(delta_rule=True, groups=GROUPS)
    q, k = (x[name].repeat_interleave(HEADS // GROUPS, 2) for name in "qk")
    theirs = getattr(modeling_qwen3_5, f"torch_{kind}_gated_delta_rule")(
        q, k, x["v"], x["g"], x["beta"], initial_state=initial.clone(), output_final_state=True
    )
    assert_agrees(spec, x, initial, form, *theirs)


@in_every_form
@pytest.mark.parametrize(
    ("family", "options", "arguments"),
    [
        ("simple_gla", {}, "q k v g"),
        ("gla", {"gate": "channel"}, "q k v g"),
        ("gated_delta_rule", {"delta_rule": True}, "q k v beta g"),
        ("kda", {"gate": "channel", "delta_rule": True, "groups": GROUPS}, "q k v g beta"),
    ],
)
def test_each_family_is_flas_naive_recurrence(form, family, options, arguments):
    if "RETAIN_FLA" not in os.environ:
        pytest.skip("RETAIN_FLA does not name the folder of FLA's package")
    # By its path, since importing the package needs Triton.
    naive = runpy.run_path(Path(os.environ["RETAIN_FLA"], "ops", family, "naive.py"))
    spec, x, initial = draw(**options)
    theirs = naive[f"naive_recurrent_{family}"](
        *map(x.get, arguments.split()), initial_state=initial.clone(), output_final_state=True
    )
    assert_agrees(spec, x, initial, form, *theirs)


def test_a_gated_stream_is_cut_undone_pickled_and_batched_to_the_bit():
    spec, x, _ = draw("channel", True, GROUPS)
    op = pickle.loads(pickle.dumps(retain.Retention(spec)))
    assert op.spec == spec != spec.replace(gate="head")
    assert (spec.qk_heads, spec.gate, spec.delta_rule) == (GROUPS, "channel", True)
    x = {name: array.numpy() for name, array in heads_first(x).items()}
    whole = op(**x)
    state = retain.State(op, STREAMS, undo=8)
    op(**x, state=state, lengths=[35, 9])
    state.undo(8)
    rest = {name: array[0, :, 27:] for name, array in x.items()}
    assert np.array_equal(op(**rest, state=pickle.loads(pickle.dumps(state[0]))), whole[0, :, 27:])


def test_bad_gates_are_refused_by_name():
    spec, x, _ = draw(delta_rule=True)
    op, x = retain.Retention(spec), heads_first(x)
    for change, message in [
        ({"g": None}, "g is missing"),
        ({"g": x["g"].exp()}, "at stream 0, head 0, token 0, but a gate is the logarithm"),
        ({"g": x["q"]}, r"\[streams, heads, tokens\] must be"),
        ({"beta": x["beta"] * np.nan}, "beta is -?nan"),
        ({"beta": x["beta"].bfloat16() + 2}, "must be from 0 to 2"),
    ]:
        with pytest.raises(retain.Error, match=message):
            op(**x | change)
    with pytest.raises(retain.Error, match="beta is given, but the spec has no delta_rule"):
        retain.Retention(spec.replace(delta_rule=False))(**x)
    with pytest.raises(retain.Error, match="retention only"):
        retain.Attention(spec)
    with pytest.raises(retain.Error, match="another operator"):
        op(**x, state=retain.State(retain.Retention(spec.replace(gate="channel")), STREAMS))

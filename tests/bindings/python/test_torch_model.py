import copy
import json
import math
import pickle
import re
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from test_torch_operator import seeded_on_one_thread  # noqa: F401

import retain
from retain.torch import Layer, Model, State

LAYER = {"hidden_size": 24, "intermediate_size": 40, "num_heads": 4, "key_dim": 8, "value_dim": 6}
FRAMES = LAYER | {"num_hidden_layers": 2, "input_dim": 5, "output_dim": 3}
TOKENS = LAYER | {"num_hidden_layers": 2, "vocab_size": 50}
LEARNED = {"learn_theta": True, "learn_decay": True}
KINDS = {
    "plain": {},
    "learned": LEARNED | {"pair_layout": "half", "rotary_dim": 4, "num_kv_heads": 2},
    "biases": {
        **dict.fromkeys(["qkv_bias", "output_bias", "ffn_bias", "gate_bias"], True),
        **dict.fromkeys(["block_norm", "final_norm", "embedding_norm", "qk_norm"], "layer"),
        "ffn_inner_norm": "rms",
        "ffn_activation": "gelu_new",
        "gate_activation": "sigmoid",
        "feature_map": "tanh",
        "embedding_scale": 3,
        "norm_eps": 1e-3,
    },
    "torchscale": {
        **dict.fromkeys(["post_norm", "divide_by_decay_sum", "learn_decay"], True),
        "residual_scale": 1.4,
        "head_norm": "none",
        "ffn_gate": False,
        "ffn_activation": "relu2",
    },
    "mamba": {
        **dict.fromkeys(["decay_gate", "step_scales_value", "skip", "gate_before_norm"], True),
        "intermediate_size": 0,
        "tables": False,
        "num_qk_heads": 2,
        "convolution_taps": 4,
        "convolution_bias": True,
        "norm_groups": 2,
        "min_step": 0.01,
        "max_step": 0.05,
        "scale": 1,
    },
    "delta": {
        **dict.fromkeys(["decay_gate", "delta_rule", "learn_theta"], True),
        "qk_norm": "l2",
        "convolution_taps": 2,
        "convolution_activation": "gelu",
        "output_gate": False,
        "head_norm_weight": False,
    },
}
ATTENTION = {
    "window": {"mixer": "attention", "mask": "window", "block": 9, "alibi": True},
    "steep": {"mixer": "attention", "log_decay": [-3, -0.1, -0.01, 0], "num_kv_heads": 1},
}
each_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


def frames(tokens=150):
    return torch.randn(2, tokens, 5) * torch.tensor([1, 1, 0.01, 50, 0]) + 100


def as_if_trained(**keys):
    """No weight is left at a value that would hide a mistake."""
    net = Model(**keys).requires_grad_(False)
    for weight in net.parameters():
        weight += 0.1 * torch.randn_like(weight)
    if "input_dim" in keys:
        net.fit_features(frames())
    return net


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("kind", (KINDS | ATTENTION).values(), ids=KINDS | ATTENTION)
def test_the_runtime_computes_the_same_and_loading_loses_nothing(kind, tmp_path):
    net, x = as_if_trained(**FRAMES | kind), frames()[:1]
    net.save(tmp_path / "first")
    expected = net(x)[0]
    out = retain.Stream(retain.Model(tmp_path / "first")).predict(x[0].numpy())
    assert (torch.as_tensor(out) - expected).abs().max() < 1e-5 * expected.abs().max()

    again = Model.load(tmp_path / "first")
    assert torch.equal(again(x)[0], expected)
    again.save(tmp_path / "second")
    assert contents(tmp_path / "first") == contents(tmp_path / "second")


@pytest.mark.parametrize(
    ("keys", "version"),
    [
        ({"tie_word_embeddings": True, "eos_token_id": [1, 2], "num_qk_heads": 4}, 1),
        ({"mixer": "attention", "delta_rule": False}, 2),
        ({"qk_norm": "rms"}, 3),
        ({"trained_length": 99, "sampling": {"top_k": 5}}, 3),
        ({"qk_norm": "l2"}, 4),
        ({"intermediate_size": 0}, 4),
        ({"logit_scale": 0.5}, 4),
    ],
)
def test_a_model_of_tokens_is_saved_in_the_earliest_version(keys, version, tmp_path):
    net, ids = as_if_trained(**TOKENS | keys), torch.randint(50, (70,))
    net.save(tmp_path)
    assert json.loads((tmp_path / "config.json").read_text())["format_version"] == version
    expected = net(ids[None])[0, -1]
    logits = retain.Stream(retain.Model(tmp_path)).feed(ids.tolist())
    assert (torch.as_tensor(logits) - expected).abs().max() < 1e-5 * expected.abs().max()


def test_the_bundled_model_loads_and_saves_to_the_bit(tmp_path):
    net = Model.load(retain.BUNDLED_MODEL)
    golden = load_file(Path(__file__).parents[2] / "data/austen_logits.safetensors")
    error = net(golden["input_ids"][None])[0] - golden["logits"]
    assert error.abs().max() < 1e-5 * golden["logits"].abs().max()
    net.save(tmp_path, torch.bfloat16)
    assert contents(tmp_path)["model.safetensors"] == (
        Path(retain.BUNDLED_MODEL, "model.safetensors").read_bytes()
    )


@each_kind
def test_batches_with_a_state_train_as_one_sequence_does(kind):
    net, x = as_if_trained(**FRAMES | kind).double().requires_grad_(), frames(80)
    state, pieces = State(), []
    for piece in x.tensor_split([1, 3, 3, 50], 1):
        y, state = net(piece, state)
        pieces.append(y)
    whole, parts = net(x), torch.cat(pieces, 1)
    torch.testing.assert_close(parts, whole)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.square().sum(), [*net.parameters()]) for y in (parts, whole))
    )
    assert state.position == 80
    # That has freed the graph, so this fails if anything in the state still leads to it.
    net(x, state.detach())[0].sum().backward()


@each_kind
def test_it_trains_under_autocast_in_16_bits_and_on_another_device(kind):
    net, x = as_if_trained(**FRAMES | kind).requires_grad_(), frames(20)
    expected = net(x)
    with torch.autocast("cpu"):
        results = [net(x, State())]
    results.append(copy.deepcopy(net).bfloat16()(x, State()))
    for y, state in results:
        assert (y - expected).norm() < 0.1 * expected.norm()
        assert state.layers[0].matrix.dtype == torch.float32
        y.sum().backward()
    fixed = {name: value for name, value in kind.items() if name not in LEARNED}
    assert Model(**FRAMES | fixed).to("meta")(x.to("meta")).is_meta


def test_decay_and_theta_are_learned(tmp_path):
    keys = FRAMES | {"theta": 0.3, "log_decay": -0.1}
    teacher, x = as_if_trained(**keys), frames(60)
    teacher.save(tmp_path)
    net = Model.load(tmp_path, **LEARNED)
    changes = [weight for name, weight in net.named_parameters() if ".tables." in name]
    for change in changes:
        change.data.fill_(0.05)
    target, losses = teacher(x), []
    for _ in range(30):
        losses.append((net(x) - target).square().mean())
        for change, gradient in zip(changes, torch.autograd.grad(losses[-1], changes), strict=True):
            change.data -= 0.002 * gradient.sign()
    assert losses[-1] < losses[0] / 10


@pytest.mark.parametrize("value", [-1e30, 1e30])
def test_tables_stay_valid_however_they_are_trained(value, tmp_path):
    net = as_if_trained(**FRAMES | LEARNED, log_decay=[0, -0.1, -9, -math.inf])
    for name, weight in net.named_parameters():
        if ".tables." in name:
            weight.fill_(value)
    net.requires_grad_()(frames(40)).sum().backward()
    assert all(weight.grad.isfinite().all() for weight in net.parameters())
    net.save(tmp_path)


def test_copies_of_a_model_have_its_tables(tmp_path):
    keys = FRAMES | {"mixer": "attention", "alibi": True}
    net, other, x = as_if_trained(**keys, theta=0.7, log_decay=-0.2), Model(**keys), frames(20)
    torch.save(net.state_dict(), tmp_path / "checkpoint")
    other.load_state_dict(torch.load(tmp_path / "checkpoint", weights_only=True))
    other.requires_grad_(False)
    assert torch.equal(other(x), net(x))
    assert torch.equal(pickle.loads(pickle.dumps(net))(x), net(x))
    bare = Layer(**LAYER, tables=False)
    assert not bare.load_state_dict(bare.state_dict()).missing_keys


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_tables_outlast_a_cast_or_a_mean_of_state_dicts(dtype):
    net, other = Model(**FRAMES, theta=0.7, log_decay=-0.2), Model(**FRAMES)
    unlike = other.state_dict()
    other.load_state_dict({k: ((v + v + v) / 3).to(dtype) for k, v in net.state_dict().items()})
    for name, tables in net._tables().items():
        assert (other._tables()[name].spec.theta == tables.spec.theta).all()
        assert (other._tables()[name].spec.log_decay == tables.spec.log_decay).all()
    with pytest.raises(retain.Error, match="a mean of unlike ones"):
        other.load_state_dict({k: (v + unlike[k]) / 2 for k, v in net.state_dict().items()})


def test_the_delta_rule_gets_keys_of_unit_length_unless_told_otherwise(tmp_path):
    torch.manual_seed(0)
    Model(**FRAMES, delta_rule=True).save(tmp_path)
    out = retain.Stream(retain.Model(tmp_path)).predict(torch.randn(5000, 5))
    assert torch.as_tensor(out).isfinite().all()
    assert Model.load(tmp_path).config.qk_norm == "l2"
    assert Layer(**LAYER, delta_rule=True).config.qk_norm == "l2"
    Model(**FRAMES, delta_rule=True, qk_norm="none").save(tmp_path)
    assert Model.load(tmp_path).layers[0].config.qk_norm == "none"


def test_a_feature_is_not_scaled_up_from_its_rounding():
    x = torch.randn(200, 5, dtype=torch.float64)
    x[:, 0] += 1.7e9
    x[:, 1], x[0, 1] = 9.81, 9.810001
    x[:, 2] += 101325
    net = Model(**FRAMES)
    with pytest.warns(UserWarning, match=r"features \[0, 1\] vary only"):
        net.fit_features(x)
    assert net.input.spread.tolist() == pytest.approx([1.7e9, 9.81, 1, 1, 1], rel=0.3)


def test_features_take_their_mean_and_spread_from_data():
    net = Model(**FRAMES)
    net.fit_features([[1, 0, 0, 0.1, 5], [3, 8, 0, 0.1, -5]])
    assert net.input.mean.tolist() == pytest.approx([2, 4, 0, 0.1, 0])
    assert net.input.spread.tolist() == [1, 4, 1, 1, 5]
    with pytest.raises(retain.Error, match="feature 2 of frame 1 is not finite"):
        net.fit_features([[0] * 5, [0, 0, math.nan, 0, 0]])
    with pytest.raises(retain.Error, match=r"frames are \[5, 2\]"):
        net.fit_features(torch.zeros(5, 2))


def test_saving_over_a_folder_loses_nothing(tmp_path):
    Model(**TOKENS).save(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    before, net = contents(tmp_path), Model(**FRAMES)
    net.input.spread.zero_()
    with pytest.raises(retain.Error, match=r"input\.spread"):
        net.save(tmp_path)
    net.input.spread.fill_(1)
    net.output.bias.data[0] = 1e6
    with pytest.raises(retain.Error, match=r"output\.bias is not finite in torch\.float16"):
        net.save(tmp_path, torch.float16)
    assert contents(tmp_path) == before

    net.save(tmp_path)
    assert contents(tmp_path).keys() == before.keys()
    assert Model.load(tmp_path).config.input_dim == 5
    (tmp_path / "config.json").write_text('{"model_type": "llama"}')
    with pytest.raises(retain.Error, match="no part of a model of our own dialect"):
        net.save(tmp_path)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"side_mixers": [{}], "num_head": 3}, "has no key 'side_mixers', 'num_head'"),
        ({"key_dim": None}, "are needed: key_dim"),
        ({"key_dim": 7}, "key_dim must be even"),
        ({"head_norm": "batch"}, "head_norm must be one of"),
        ({"output_dim": None}, "there is no output_dim"),
        ({"vocab_size": 9}, "vocab_size is 9, but the model takes frames"),
        ({"skip": True, "num_kv_heads": 2}, "skip is True, but heads share"),
        ({"alibi": True}, "the mixer is retention"),
        ({"tables": False, "learn_decay": True}, "tables is False"),
    ],
)
def test_the_constructor_refuses_by_name(keys, message):
    with pytest.raises(retain.Error, match=re.escape(message)):
        Model(**FRAMES | keys)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"format_version": 2, "layer_groups": [{"layers": [0], "scale": 2}]}, "'layer_groups'"),
        ({"qk_norm": "rms"}, "qk_norm needs format_version 3"),
        ({"hidden_size": 30}, "embedding.weight"),
    ],
)
def test_loading_refuses_by_name(keys, message, tmp_path):
    Model(**TOKENS).save(tmp_path)
    with pytest.raises(retain.Error, match=r"differs .* in layers\.0\.ffn\.down\.bias"):
        Model.load(tmp_path, ffn_bias=True)
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | keys), encoding="utf-8-sig")
    with pytest.raises(retain.Error, match=message):
        Model.load(tmp_path)


def test_calls_refuse_what_does_not_fit():
    net = Model(**FRAMES)
    with pytest.raises(retain.Error, match=r"must be frames, \[B, T, 5\]"):
        net(torch.zeros(9, 5))
    with pytest.raises(retain.Error, match="has 2 streams, but x has 1"):
        net(frames(3)[:1], net(frames(3), State())[1])
    with pytest.raises(retain.Error, match="only retention carries a state"):
        Model(**FRAMES, mixer="attention")(frames(3), State())
    with pytest.raises(retain.Error, match="Layer has no key 'vocab_size'"):
        Layer(**LAYER, vocab_size=5)

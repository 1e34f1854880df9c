import copy
import pickle
import tracemalloc

import numpy as np
import pytest
import torch
from definitions import SPEC, attention, draw, error, retention, tokens_of

import retain

OP = retain.Retention(SPEC)
WINDOW = retain.Attention(SPEC, "window", 20)
KEPT = retain.Attention(SPEC, "window", 20, keep=3)
CAUSAL = retain.Attention(SPEC)
KINDS = [(OP, retain.State), (WINDOW, retain.Cache), (KEPT, retain.Cache), (CAUSAL, retain.Cache)]


@pytest.mark.parametrize("form", ["chunkwise", "parallel", "recurrent"])
def test_retention_is_the_definition(form):
    out = OP(*draw(), form=form)
    assert out.dtype == np.float32
    assert error(out, retention(*draw())) < 1e-5


def test_attention_is_the_definition():
    slopes = retain.alibi_slopes(4)
    assert slopes == [2**-2, 2**-4, 2**-6, 2**-8]
    assert error(CAUSAL(*draw()), attention(*draw())) < 1e-5
    biased = retain.Attention(SPEC, "window", 20, slopes)
    assert error(biased(*draw()), attention(*draw(), window=20, slopes=slopes)) < 1e-5


def test_kept_tokens_stand_right_before_the_window():
    slopes = retain.alibi_slopes(4)
    op = retain.Attention(SPEC, "window", 20, slopes, keep=3)
    out = op(*draw())
    for m in (10, 22, 23, 69):
        seen = [n for n in range(m + 1) if n < 3 or n > m - 20]
        truth = attention(*(x[:, :, seen] for x in draw()), slopes=slopes)
        assert error(out[:, :, m], truth[:, :, -1]) < 1e-5
    assert pickle.loads(pickle.dumps(KEPT)) == KEPT != WINDOW
    assert (KEPT.keep, WINDOW.keep) == (3, 0)
    assert retain.check(op, op, tokens=60)
    assert retain.check(WINDOW, KEPT, tokens=60).diagnosis.cause == "keep"


def test_presets_fill_the_tables():
    pair, head = np.arange(8) / 8, np.arange(4)[:, None]
    gamma, zeta = np.log1p(-(2.0 ** (-5 - head))), np.log((pair + 0.4) / 1.4)
    for spec, log_decay in [
        (retain.Spec.xpos_retention(4, 16, 8, scale_base=7), gamma + zeta / 7),
        (retain.Spec.xpos(4, 16, 8), zeta / 512),
        (retain.Spec.retnet(4, 16, 8), gamma),
        (retain.Spec.rope(4, 16, 8), 0),
    ]:
        own = retain.Spec(4, 16, 8, theta=10000**-pair, log_decay=log_decay)
        np.testing.assert_allclose(spec.theta, own.theta, rtol=1e-12)
        np.testing.assert_allclose(spec.theta[3], 10000**-pair, rtol=1e-12)
        np.testing.assert_allclose(spec.log_decay, own.log_decay, rtol=1e-12)
        assert pickle.loads(pickle.dumps(spec)) == spec != spec.replace(scale=2)


def test_the_half_layout_pairs_channels_apart():
    q, k, v = draw()
    apart = [np.concatenate([x[..., 0::2], x[..., 1::2]], -1) for x in (q, k)]
    op = retain.Retention(retain.Spec.xpos_retention(4, 16, 24, kv_heads=2, layout="half"))
    assert error(op(*apart, v), retention(q, k, v)) < 1e-5


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_tensors_come_back_as_tensors(dtype):
    q, k, v = (torch.tensor(x).to(dtype) for x in draw())
    exact = torch.empty(2, 4, 70, 24)
    assert OP(q, k, v, out=exact) is exact
    assert error(exact, retention(q, k, v)) < 1e-5
    assert torch.equal(OP(q, k, v), exact.to(dtype))


def test_numpy_has_16_bit_types_too():
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    for dtype in (np.float16, bfloat16):
        inputs = [x.astype(dtype) for x in draw()]
        out = OP(*inputs)
        assert out.dtype == dtype
        assert np.array_equal(out, OP(*(x.astype(np.float32) for x in inputs)).astype(dtype))


def test_tensors_are_not_copied():
    q, k, v = (torch.tensor(x).transpose(1, 2).contiguous().transpose(1, 2) for x in draw())
    out = torch.empty(2, 70, 4, 24).transpose(1, 2)
    with torch.profiler.profile(profile_memory=True) as profile:
        OP(q, k, v, out=out)
    assert not any(event.cpu_memory_usage > 0 for event in profile.events())
    assert np.array_equal(out.numpy(), OP(*draw()))


def test_any_strides_are_used_in_place():
    q, k, v = draw(tokens=1000)
    expected = OP(q, k[:1].repeat(2, 0), v)
    packed = np.zeros((2, 1000, 4, 16 + 24), np.float32).swapaxes(1, 2)
    packed[..., :16] = q
    shared, backwards = np.broadcast_to(k[:1], k.shape), v[..., ::-1].copy()[..., ::-1]
    tracemalloc.start()
    OP(packed[..., :16], shared, backwards, out=packed[..., 16:])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < k.nbytes / 10
    assert np.array_equal(packed[..., 16:], expected)


@pytest.mark.parametrize(("op", "kind"), KINDS)
def test_cuts_and_batches_change_no_bit(op, kind):
    inputs, state = draw(), kind(op, 2)
    whole = op(*inputs)
    pieces = [op(*tokens_of(inputs, a, b), state) for a, b in [(0, 1), (1, 1), (1, 37), (37, 70)]]
    assert np.array_equal(np.concatenate(pieces, 2), whole)
    assert state.position == 70
    assert np.array_equal(op(*(x[1] for x in inputs)), whole[1])
    assert op(*(x[:0] for x in inputs)).shape == (0, 4, 70, 24)


@pytest.mark.parametrize(("op", "kind"), KINDS)
def test_each_stream_has_its_own_length(op, kind):
    inputs, state = draw(streams=3), kind(op, 3)
    whole, out = op(*inputs), op(*inputs, [state[2], state[:2]], lengths=[0, 7, 70])
    assert state.positions == [7, 70, 0]
    assert np.array_equal(out[1, :, :7], whole[1, :, :7])
    assert not out[0].any() and not out[1, :, 7:].any()
    with pytest.raises(retain.Error, match="different positions"):
        _ = state.position


@pytest.mark.parametrize(("op", "kind"), KINDS)
def test_forks_pickles_files_and_undo_go_on_alike(op, kind, tmp_path):
    inputs, state = draw(), kind(op, 2, position=2**63 + 5, undo=8)
    op(*tokens_of(inputs, 0, 37), state)
    forks = [state.copy(), copy.deepcopy(state), pickle.loads(pickle.dumps(state)), kind(op, 2)]
    state[0].save(tmp_path / "state")
    forks[-1][0].load(tmp_path / "state")
    forks[-1][1].load(state[1].to_bytes())
    op(*draw(tokens=8, seed=1), state)
    state.undo(8)
    expected = op(*tokens_of(inputs, 37), state)
    for fork in forks:
        assert np.array_equal(op(*tokens_of(inputs, 37), fork), expected)
    state.reset()
    assert np.array_equal(op(*inputs, state), op(*inputs))


def test_the_matrix_carries_a_stream_over():
    inputs, first, second = draw(), retain.State(OP, 2), retain.State(OP, 2)
    OP(*tokens_of(inputs, 0, 37), first)
    second.assign(torch.tensor(first.matrix()), 37)
    assert error(OP(*tokens_of(inputs, 37), second), retention(*inputs)[:, :, 37:]) < 1e-5


def test_gradients_are_not_dropped_in_silence():
    q, k, v = (torch.tensor(x, requires_grad=True) for x in draw())
    with pytest.raises(retain.Error, match="q requires a gradient"):
        OP(q, k, v)
    out = torch.ones(2, 4, 70, 24)
    loss = (out * torch.ones((), requires_grad=True)).sum()
    with torch.no_grad():
        assert error(OP(q, k, v, out=out), retention(*draw())) < 1e-5
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


Q, K, V = draw()
BUFFER = torch.zeros(2, 4, 70, 32)
OTHER = retain.State(retain.Retention(SPEC.replace(scale=3)), 2)


@pytest.mark.parametrize(
    ("wrong", "kind", "message"),
    [
        ({"q": None}, TypeError, "q must be a NumPy array or a PyTorch tensor, not None"),
        ({"k": K.tolist()}, TypeError, "k must be .* not list"),
        ({"v": V.astype(float)}, TypeError, "v must be float32, .* not float64"),
        ({"v": V.view(np.uint16)}, TypeError, "v must be float32, .* not uint16"),
        ({"k": K.astype(">f4")}, TypeError, "k must be float32"),
        ({"k": torch.tensor(K).to_sparse()}, TypeError, "k must be a plain"),
        ({"k": torch.empty(K.shape, device="meta")}, retain.Error, "k is on meta"),
        ({"q": np.zeros(Q.shape, "u1,f4")["f1"]}, retain.Error, "q is not aligned"),
        ({"q": Q[0, 0]}, retain.Error, r"q is \[70, 16\]"),
        ({"k": Q}, retain.Error, r"k is \[2, 4, 70, 16\], but .* must be \[2, 2, 70, 16\]"),
        ({"v": V[:1]}, retain.Error, r"v is \[1, 2, 70, 24\]"),
        ({"out": Q.copy()}, retain.Error, r"out is \[2, 4, 70, 16\]"),
        ({"out": np.broadcast_to(V[:, :1], (2, 4, 70, 24))}, retain.Error, "out is read-only"),
        ({"out": torch.zeros(4, 70, 24).expand(2, -1, -1, -1)}, retain.Error, "overlap itself"),
        ({"q": BUFFER[..., :16], "out": BUFFER[..., 8:]}, retain.Error, "out overlaps q"),
        ({"form": "fast"}, retain.Error, "form must be one of chunkwise, "),
        ({"lengths": [1, 71]}, retain.Error, "lengths must be at most 70"),
        ({"lengths": [1, -1]}, retain.Error, "lengths must be at least 0"),
        ({"lengths": [1]}, retain.Error, r"lengths is \[1\]"),
        ({"lengths": [1.5, 2]}, TypeError, "lengths must be integers"),
        ({"state": lambda state: state[0]}, retain.Error, "streams of state are 1"),
        ({"state": lambda state: [state[0], state[0]]}, retain.Error, "state names the same"),
        ({"state": lambda state: [state[0], OTHER[0]]}, retain.Error, "state belongs to another"),
        ({"state": lambda _: retain.Cache(CAUSAL, 2)}, TypeError, "state must be a retain.State"),
    ],
)
def test_a_wrong_argument_is_named_and_changes_nothing(wrong, kind, message):
    state = retain.State(OP, 2)
    OP(Q, K, V, state)
    before = pickle.dumps(state)
    arguments = {"q": Q, "k": K, "v": V, "state": lambda state: state} | wrong
    with pytest.raises(kind, match=message):
        OP(**arguments | {"state": arguments["state"](state)})
    assert pickle.dumps(state) == before


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: retain.Spec.retnet(4, 15, 8), "key_dim must be even"),
        (lambda: retain.Spec.retnet(4.0, 16, 8), "heads must be an integer"),
        (lambda: retain.Spec.retnet(4, 16, 8, layuot="half"), "layuot"),
        (lambda: SPEC.replace(log_decay=0.5), "log_decay.* at most 0"),
        (lambda: SPEC.replace(theta=[1, 2, 3]), r"theta is \[3\]"),
        (lambda: retain.Retention(None), "spec must be a retain.Spec"),
        (lambda: retain.Attention(SPEC, "window"), "block"),
        (lambda: retain.Attention(SPEC, keep=4), "only a window has kept tokens"),
        (lambda: retain.Attention(SPEC, "window", 4, keep=1.5), "keep must be an integer"),
        (lambda: retain.State(OP, position=-1), "position must be at least 0"),
        (lambda: retain.State(OP, device="gpu"), "device must be"),
        (lambda: retain.State(OP).undo(1), "tokens must be at most 0"),
        (lambda: retain.State(OP).assign(np.zeros(3), 0), r"matrix is \[3\]"),
        (lambda: retain.State(OP).load(OTHER[0].to_bytes()), "another operator"),
        (lambda: OTHER.to_bytes(), "holds one stream"),
    ],
)
def test_other_wrong_arguments(make, message):
    with pytest.raises((retain.Error, TypeError), match=message):
        make()

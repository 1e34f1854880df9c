"""These need a GPU, or a module that is linked to the emulator which RETAIN_EMULATOR names."""

import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import emulated_torch
import pytest
import torch
from definitions import SPEC, attention, draw, error, retention, tokens_of

import retain

OP = retain.Retention(SPEC)
CAUSAL = retain.Attention(SPEC)
EMULATOR = os.environ.get("RETAIN_EMULATOR")
needs_a_gpu = pytest.mark.skipif(bool(EMULATOR), reason="nothing runs alongside the emulator")


@pytest.fixture(scope="module", autouse=True)
def device():
    if EMULATOR:
        emulator = emulated_torch.Emulator(EMULATOR)
        with pytest.MonkeyPatch.context() as patch, emulated_torch.installed(emulator, patch):
            yield
        return
    try:
        retain.State(OP, device="cuda")
    except retain.Error as missing:
        pytest.skip(str(missing))
    yield


def on_gpu(dtype=torch.float32, **sizes):
    return [torch.tensor(x).to("cuda", dtype) for x in draw(**sizes)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_both_operators_are_their_definitions(dtype):
    inputs, tolerance = on_gpu(dtype), 1e-5 if dtype == torch.float32 else 1e-2
    for form in ("chunkwise", "parallel", "recurrent"):
        out = OP(*inputs, form=form)
        assert (out.device, out.dtype) == (inputs[0].device, dtype)
        assert error(out, retention(*inputs)) < tolerance
    assert error(CAUSAL(*inputs), attention(*inputs)) < tolerance
    window = retain.Attention(SPEC, "window", 20)
    assert error(window(*inputs), attention(*inputs, window=20)) < tolerance
    assert error(OP(*(x[1] for x in inputs)), retention(*inputs)[1]) < tolerance
    assert OP(*tokens_of(inputs, 0, 0)).shape == (2, 4, 0, 24)


def gated(gate="head", delta_rule=True):
    """An operator, and its inputs by name, with tokens before heads in memory."""
    op = retain.Retention(retain.Spec.gated(4, 8, 6, qk_heads=2, gate=gate, delta_rule=delta_rule))
    torch.manual_seed(0)
    x = {"q": torch.randn(2, 20, 2, 8), "k": torch.randn(2, 20, 2, 8) / 4}
    x["v"] = torch.randn(2, 20, 4, 6)
    if gate != "none":
        x["g"] = -torch.rand(2, 20, 4, *[8] * (gate == "channel"))
    if delta_rule:
        x["beta"] = torch.rand(2, 20, 4).bfloat16()
    return op, {name: array.to("cuda").transpose(1, 2) for name, array in x.items()}


@pytest.mark.parametrize(("gate", "delta"), [("head", True), ("channel", False), ("none", True)])
def test_gates_give_what_they_do_on_the_cpu(gate, delta):
    op, x = gated(gate, delta)
    on_cpu, state = retain.State(op, 2), retain.State(op, 2, device="cuda")
    truth = op(**{name: array.cpu() for name, array in x.items()}, state=on_cpu, lengths=[7, 20])
    assert error(op(**x, lengths=[7, 20], form="parallel"), truth) < 1e-5
    assert error(op(**x, state=state, lengths=[7, 20]), truth) < 1e-5
    assert error(state.matrix(), on_cpu.matrix()) < 1e-5


def test_a_bad_gate_is_named_when_its_state_is_read():
    op, x = gated()
    state = retain.State(op, 2, device="cuda")
    with pytest.raises(retain.Error, match="beta is on cpu"):
        op(**x | {"beta": x["beta"].cpu()}, state=state)
    x["g"][1, 3, 19] = 0.5
    for out in (op(**x), op(**x, state=state)):
        assert out[0].isfinite().all() and out[1].isnan().all()
    with pytest.raises(retain.Error, match="a g that is positive or NaN"):
        state.matrix()
    assert state.positions == [20, 0]


def test_strided_tensors_are_used_in_place():
    q, k, v = on_gpu()
    packed = torch.zeros(2, 70, 4, 16 + 24, device="cuda").transpose(1, 2)
    packed[..., :16] = q
    state = retain.State(OP, 2, device=q.device)
    torch.cuda.reset_peak_memory_stats()
    held = torch.cuda.memory_allocated()
    OP(packed[..., :16], k, v, state, out=packed[..., 16:])
    assert torch.cuda.max_memory_allocated() == held
    assert error(packed[..., 16:], retention(q, k, v)) < 1e-5


def test_a_state_moves_between_devices_and_pickles():
    inputs, state = on_gpu(), retain.State(OP, 2)
    OP(*tokens_of(draw(), 0, 21), state)
    state = state.to("cuda")
    OP(*tokens_of(inputs, 21, 50), state)
    expected = retention(*inputs)[:, :, 50:]
    assert error(OP(*tokens_of(draw(), 50), state.to("cpu")), expected) < 1e-5
    assigned = retain.State(OP, 2, device="cuda")
    assigned.assign(state.matrix(), 50)
    for fork in [state.copy(), pickle.loads(pickle.dumps(state)), assigned, state]:
        assert error(OP(*tokens_of(inputs, 50), fork), expected) < 1e-5
        assert fork.position == 70


@pytest.mark.parametrize("mask", [{}, {"mask": "window", "block": 9, "keep": 2}])
def test_a_cache_moves_between_devices_and_pickles(mask):
    op = retain.Attention(SPEC, **mask)
    inputs, cache = on_gpu(tokens=24), retain.Cache(op, 2)
    expected = op(*draw(tokens=24))[:, :, 20:]
    op(*tokens_of(draw(tokens=24), 0, 13), cache)
    cache = cache.to("cuda", capacity=24)
    op(*tokens_of(inputs, 13, 20), cache)
    assert error(op(*tokens_of(draw(tokens=24), 20), cache.to("cpu")), expected) < 1e-5
    narrow = cache.to("cuda", dtype=torch.bfloat16)
    assert pickle.loads(pickle.dumps(narrow)).nbytes == narrow.nbytes < cache.nbytes
    for fork in [cache.copy(), pickle.loads(pickle.dumps(cache)), cache]:
        assert error(op(*tokens_of(inputs, 20), fork), expected) < 1e-5
        assert fork.position == 24
    if not mask:
        with pytest.raises(retain.Error, match="capacity of 24 tokens, but this call needs 28"):
            op(*tokens_of(inputs, 20), cache.copy())


def test_chosen_streams_take_their_own_lengths():
    inputs = on_gpu()
    for op, state, truth in [
        (OP, retain.State(OP, 3, device="cuda"), retention(*inputs)),
        (CAUSAL, retain.Cache(CAUSAL, 3, capacity=70, device="cuda"), attention(*inputs)),
    ]:
        out = op(*inputs, [state[2], state[0]], lengths=[7, 70])
        assert state.positions == [70, 0, 7]
        assert error(out[0, :, :7], truth[0, :, :7]) < 1e-5 and error(out[1], truth[1]) < 1e-5
        assert not out[0, :, 7:].any()


@needs_a_gpu
def test_work_is_queued_on_the_current_stream_and_follows_earlier_calls():
    source, state = on_gpu(), retain.State(OP, 2, device="cuda")
    late = [torch.zeros_like(x) for x in source]
    first, second = torch.cuda.Stream(), torch.cuda.Stream()
    out = torch.empty(2, 4, 70, 24, device="cuda")
    for warming in (True, False):  # Loading a kernel may wait for the device.
        state.reset()
        for x in late:
            x.zero_()
        torch.cuda.synchronize()
        with torch.cuda.stream(first):
            torch.cuda._sleep(1 if warming else 500_000_000)
            for target, x in zip(late, source, strict=True):
                target.copy_(x)
            OP(*tokens_of(late, 0, 40), state, out=out[:, :, :40])
        with torch.cuda.stream(second):
            OP(*tokens_of(source, 40), state, out=out[:, :, 40:])
        assert warming or not first.query(), "a call waited for the GPU"
        torch.cuda.synchronize()
    assert error(out, retention(*source)) < 1e-5


@needs_a_gpu
def test_no_kind_of_call_waits():
    inputs, state = on_gpu(), retain.State(OP, 2, device="cuda")
    for warming in (True, False):
        torch.cuda._sleep(1 if warming else 500_000_000)
        OP(*inputs)
        CAUSAL(*inputs, lengths=[7, 70])
        OP(*inputs, [state[1], state[0]], lengths=[7, 70])
        assert warming or not torch.cuda.current_stream().query(), "a call waited for the GPU"
        torch.cuda.synchronize()


def test_a_graph_decodes_a_token_at_each_replay():
    inputs, state = on_gpu(tokens=9), retain.State(OP, 2, device="cuda")
    token, graph, rows = on_gpu(tokens=1), torch.cuda.CUDAGraph(), []
    with torch.cuda.graph(graph):
        out = OP(*token, state)
    for t in range(9):
        for target, x in zip(token, tokens_of(inputs, t, t + 1), strict=True):
            target.copy_(x)
        graph.replay()
        rows.append(out.clone())
    assert error(torch.cat(rows, 2), retention(*inputs)) < 1e-5
    assert state.position == 9


def test_threads_take_turns():
    inputs, state = on_gpu(tokens=3), retain.State(OP, 2, device="cuda")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: OP(*inputs, state), range(40)))
    assert state.position == 120


def test_the_checker_hands_over_cuda_tensors():
    assert retain.check(OP, SPEC, tokens=70, device="cuda", dtype=torch.bfloat16)


def test_misuse_is_named_and_changes_nothing():
    (q, k, v), state = on_gpu(), retain.State(OP, 2, device="cuda")
    cache = retain.Cache(CAUSAL, 2, capacity=100, device="cuda")
    CAUSAL(q, k, v, cache)
    for misuse, message in [
        (lambda: OP(q, k.cpu(), v, state), "k is on cpu, but q is on cuda:0"),
        (lambda: OP(*draw(), state), "state is on cuda:0, but q is on cpu"),
        (lambda: OP(q, k, v, retain.State(OP, 2)), "state is on cpu"),
        (lambda: OP(q, k, v, [state[0], state[0].copy()]), "from one state"),
        (lambda: CAUSAL(q, k, v, cache), "cache has a capacity of 100"),
        (lambda: cache.to("cuda", capacity=69), "70 tokens are more than the capacity of 69"),
        (lambda: retain.State(OP, undo=1, device="cuda"), "undo must be 0"),
        (lambda: retain.State(OP, device="cuda:99"), "device is cuda:99"),
    ]:
        with pytest.raises(retain.Error, match=message):
            misuse()
    assert (state.position, cache.position) == (0, 70)


def test_a_model_writes_scores_and_serves_as_on_the_cpu():
    cpu = retain.Model(Path(__file__).parents[2] / "data/chat")
    gpu = cpu.with_backend("cuda")
    assert (cpu.backend, gpu.backend) == ("cpu", "cuda")
    assert gpu.with_backend("cpu") is cpu
    assert cpu.with_mask("window", 8).with_backend("cuda") is gpu.with_mask("window", 8)

    here, there = retain.Stream(cpu), retain.Stream(gpu)
    assert there.feed("It") == pytest.approx(here.feed("It"), abs=1e-4)
    there = pickle.loads(pickle.dumps(there))
    assert there.model is gpu
    assert list(there.generate(" is", 3, seed=1)) == list(here.generate(" is", 3, seed=1))
    assert retain.Scorer(gpu).add("It is").nats == pytest.approx(
        retain.Scorer(cpu).add("It is").nats, abs=1e-4
    )
    served = [list(retain.Scheduler(model).submit("It", 3, seed=1)) for model in (cpu, gpu)]
    assert served[0] == served[1]

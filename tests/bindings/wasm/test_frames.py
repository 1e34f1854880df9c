"""A model of frames in the JavaScript module."""

import numpy as np
from native import ROOT
from safetensors.numpy import load_file

EXPECTED = load_file(ROOT / "tests/data/frames/expected.safetensors")
START = """const model = await Model.load("/data/converted/dialect_5.safetensors");
    const frames = Float32Array.from(given), stream = new Stream(model, { undo: 2 });"""


def test_outputs_are_numpys_however_the_stream_is_cut_undone_forked_or_saved(run):
    whole, rests, resumed = run(
        START
        + """stream.predict(frames.subarray(0, 25 * model.inputDim));
        stream.undo(2);
        const [loaded, native] = [new Stream(model), new Stream(model)];
        loaded.load(stream.toBytes());
        native.load(await (await fetch("/data/frames.state")).arrayBuffer());
        const rest = (each) => [...each.predict(frames.subarray(each.position * model.inputDim))];
        const rests = [stream.copy(), loaded].map(rest);
        stream.reset();
        return [rest(stream), rests, rest(native)];""",
        EXPECTED["frames"].ravel().tolist(),
    )
    np.testing.assert_allclose(whole, EXPECTED["outputs"].ravel(), rtol=0, atol=1e-5)
    np.testing.assert_allclose(resumed, EXPECTED["outputs"][23:].ravel(), rtol=0, atol=1e-5)
    assert rests == [whole[23 * 3 :]] * 2


def test_refusals_name_their_cause_and_change_nothing(run):
    position, (nan, width, of_text, *of_frames) = run(
        START
        + """frames[7] = NaN;
        const calls = [
            () => stream.predict(frames), () => stream.predict(frames.subarray(0, 4)),
            () => new Stream(tiny).predict(frames), () => stream.feed([1]),
            () => stream.feedVectors(frames), () => stream.generate("a"), () => stream.reply("a"),
            () => new Scorer(model), () => model.encode("a")];
        const messages = calls.map((call) => { try { call(); } catch (e) { return e.message; } });
        return [stream.position, messages];""",
        EXPECTED["frames"][:2].ravel().tolist(),
    )
    assert (position, nan) == (0, "feature 2 of frame 1 is NaN")
    assert "must be [count, 5]" in width
    assert "takes text or tokens" in of_text
    assert all("frames of 5 numbers into outputs of 3" in message for message in of_frames)

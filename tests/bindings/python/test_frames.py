import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

import retain

DATA = Path(__file__).parents[3] / "tests/data"
MODEL = retain.Model(DATA / "frames/model")
EXPECTED = load_file(DATA / "frames/expected.safetensors")
FRAMES = EXPECTED["frames"]


def whole(frames=FRAMES):
    return retain.Stream(MODEL).predict(frames)


def test_outputs_are_numpys_with_the_same_bits_frame_by_frame():
    assert (MODEL.input_dim, MODEL.output_dim, MODEL.vocabulary) == (5, 3, 0)
    np.testing.assert_allclose(whole(), EXPECTED["outputs"], rtol=0, atol=1e-5)
    stream = retain.Stream(MODEL)
    assert stream.predict(FRAMES[:0]).shape == (0, 3)
    assert np.array_equal([stream.predict(frame) for frame in FRAMES], whole())


def test_any_array_will_do():
    tensor = torch.tensor(FRAMES, requires_grad=True)
    for frames in (tensor, np.asfortranarray(FRAMES, np.float64), FRAMES.tolist()):
        assert np.array_equal(whole(frames), whole())


def test_a_stream_is_undone_forked_saved_and_reset(tmp_path):
    stream, loaded = retain.Stream(MODEL, undo=2), retain.Stream(MODEL)
    stream.predict(FRAMES[:25])
    stream.undo(2)
    stream.save(tmp_path / "state")
    loaded.load(tmp_path / "state")
    for other in (stream.copy(), pickle.loads(pickle.dumps(stream)), loaded):
        assert np.array_equal(other.predict(FRAMES[23:]), whole()[23:])
    stream.reset()
    assert (stream.position, stream.messages, stream.ending) == (0, [], None)


def test_a_bad_frame_changes_nothing():
    stream, bad = retain.Stream(MODEL), FRAMES.copy()
    bad[9, 4] = np.nan
    with pytest.raises(retain.Error, match="feature 4 of frame 9 is NaN"):
        stream.predict(bad)
    with pytest.raises(retain.Error, match=r"frames is \[5, 210\], but must be \[count, 5\]"):
        stream.predict(FRAMES.T)
    assert np.array_equal(stream.predict(FRAMES), whole())


def test_each_kind_of_model_says_what_it_is_for():
    stream = retain.Stream(MODEL)
    for call in (
        lambda: stream.feed([1]),
        lambda: stream.feed_vectors(FRAMES),
        lambda: stream.generate([1]),
        lambda: stream.reply("a"),
        lambda: retain.feed_batch([stream], ["a"]),
        lambda: retain.Stream(MODEL, system="a"),
        lambda: retain.Scorer(MODEL),
        lambda: retain.Scheduler(MODEL),
        lambda: MODEL.tokenizer,
    ):
        with pytest.raises(retain.Error, match="frames of 5 numbers into outputs of 3"):
            call()
    with pytest.raises(retain.Error, match="takes text or tokens"):
        retain.Stream(retain.Model()).predict(FRAMES)

"""`retain predict` against NumPy, on files as people save them."""

import subprocess
from pathlib import Path

import frame_model
import numpy as np
import pytest
import torch

import retain.torch

RETAIN = Path(__file__).parents[2] / "build/retain"


def predict(model, frames, output):
    subprocess.run([RETAIN, "predict", "--model", model, frames, "-o", output], check=True)
    return np.load(output)


@pytest.mark.parametrize(
    "keys",
    [
        {"input_dim": 1, "output_dim": 1},
        {"input_dim": 80, "output_dim": 100},
        {"embedding_scale": 2.5},
        {"embedding_norm": "rms", "hidden_size": 64},
    ],
    ids=str,
)
def test_outputs_are_numpys(keys, tmp_path):
    config, random = frame_model.CONFIG | keys, np.random.default_rng(1)
    tensors = frame_model.random_tensors(config, random)
    frame_model.save(config, tensors, tmp_path / "model")
    frames = frame_model.random_frames(tensors, 200, random)
    np.save(tmp_path / "x.npy", frames.squeeze())
    outputs = predict(tmp_path / "model", tmp_path / "x.npy", tmp_path / "y.npy")
    expected = frame_model.predict(config, tensors, frames)
    assert (outputs.dtype, outputs.shape) == (np.float32, expected.shape)
    assert np.abs(outputs - expected).max() < 1e-5 * np.abs(expected).max()


def test_every_way_to_save_frames_gives_the_same_bits(tmp_path):
    model = RETAIN.parents[1] / "tests/data/frames/model"
    counts = np.random.default_rng(2).integers(0, 200, (30, 5))
    for name, array in {
        "plain": counts.astype(np.float32),
        "doubles": np.asfortranarray(counts, np.float64),
        "big_endian": counts.astype(">i2"),
        "bytes": counts.astype(np.uint8),
        "batch": counts[None],
    }.items():
        np.save(tmp_path / name, array)
    np.savez_compressed(tmp_path / "named", frames=counts, labels=counts[:, 0])
    torch.save(torch.tensor(counts).T.contiguous().T, tmp_path / "tensor.pt")
    files = sorted(tmp_path.iterdir())
    assert len({predict(model, file, tmp_path / "y.npy").tobytes() for file in files}) == 1


def test_a_state_that_runs_away_is_an_error_and_is_not_saved(tmp_path):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 0, "num_hidden_layers": 1, "num_heads": 1}
    keys = {"key_dim": 64, "value_dim": 8, "delta_rule": True, "qk_norm": "none"}
    retain.torch.Model(input_dim=3, output_dim=2, **sizes, **keys).save(tmp_path / "model")
    state = tmp_path / "state"
    command = [RETAIN, "predict", "--model", tmp_path / "model", "-", "-o", "-"]
    frames = torch.randn(3000, 3).numpy().tobytes()
    run = subprocess.run([*command, "--save-state", state], input=frames, capture_output=True)
    outputs = np.frombuffer(run.stdout, np.float32)
    assert run.returncode == 2
    assert f"frame {outputs.size // 2}: the model's output is NaN" in run.stderr.decode()
    assert outputs.size > 0
    assert np.isfinite(outputs).all()
    assert not state.exists()


def test_a_table_of_text_is_told_the_formats(tmp_path):
    (tmp_path / "x.csv").write_text("1,2,3,4,5\n" * 9)
    model = Path(__file__).parents[1] / "data/frames/model"
    command = [RETAIN, "predict", "--model", model, tmp_path / "x.csv", "-o", tmp_path / "y.npy"]
    assert "frames come as .npy" in subprocess.run(command, capture_output=True, text=True).stderr

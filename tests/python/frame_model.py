"""A model of frames in NumPy and float64, written from docs/formats/model.md alone.

As a program it writes tests/data/frames, whose files are never made again.
"""

import json
import sys
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

# No size fills a vector.
CONFIG = {
    "model_type": "retain",
    "format_version": 5,
    "input_dim": 5,
    "output_dim": 3,
    "hidden_size": 18,
    "intermediate_size": 20,
    "num_hidden_layers": 2,
    "num_heads": 2,
    "key_dim": 6,
    "value_dim": 7,
}


def random_tensors(config, random):
    """The features are as a sensor's: of unlike sizes, and some far from zero."""
    width, inner, heads = config["hidden_size"], config["intermediate_size"], config["num_heads"]
    inputs, pairs = config["input_dim"], config["key_dim"] // 2
    keys, values = 2 * heads * pairs, heads * config["value_dim"]
    matrices = {"input": (width, inputs), "output": (config["output_dim"], width)}
    norms = {"final_norm": width}
    if config.get("embedding_norm") == "rms":
        norms["embedding_norm"] = width
    tensors = {
        "input.mean": np.resize([101325, 0, -9.81, 2048, 1e-4], inputs),
        "input.spread": np.resize([3, 1, 0.02, 500, 1e-5], inputs),
        "input.bias": random.normal(size=width),
        "output.bias": random.normal(size=config["output_dim"]),
    }
    for layer in range(config["num_hidden_layers"]):
        at = f"layers.{layer}."
        for name, rows in ("query", keys), ("key", keys), ("value", values), ("gate", values):
            matrices[f"{at}mixer.{name}"] = (rows, width)
        matrices[at + "mixer.output"] = (width, values)
        matrices[at + "ffn.gate"] = matrices[at + "ffn.up"] = (inner, width)
        matrices[at + "ffn.down"] = (width, inner)
        norms[at + "mixer_norm"] = norms[at + "ffn_norm"] = width
        norms[at + "mixer.head_norm"] = config["value_dim"]
        tensors[at + "mixer.theta"] = random.uniform(0, 1, (heads, pairs))
        tensors[at + "mixer.log_decay"] = -random.uniform(0.01, 0.3, (heads, pairs))
    for name, shape in matrices.items():
        tensors[name + ".weight"] = random.normal(size=shape) / shape[1] ** 0.5
    for name, size in norms.items():
        tensors[name + ".weight"] = random.uniform(0.5, 1.5, size)
    return {name: tensor.astype(np.float32) for name, tensor in tensors.items()}


def random_frames(tensors, count, random):
    noise = random.normal(size=(count, len(tensors["input.mean"])))
    return (tensors["input.mean"] + tensors["input.spread"] * noise).astype(np.float32)


def predict(config, tensors, frames):
    tensors = {name: tensor.astype(np.float64) for name, tensor in tensors.items()}
    times = np.arange(len(frames))
    distance = (times[:, None] - times)[:, :, None, None]

    def linear(name, x):
        return x @ tensors[name + ".weight"].T + tensors.get(name + ".bias", 0)

    def norm(name, x):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * tensors[name + ".weight"]

    def silu(x):
        return x / (1 + np.exp(-x))

    def retention(at, h):
        q, k, v = (
            linear(at + name, h).reshape(len(h), config["num_heads"], -1)
            for name in ("query", "key", "value")
        )
        step = tensors[at + "log_decay"] + 1j * tensors[at + "theta"]
        weights = np.exp(step * np.maximum(distance, 0)) * (distance >= 0)
        q, k = q.view(np.complex128), k.view(np.complex128)
        scores = np.einsum("mhi,nhi,mnhi->mnh", q, k.conj(), weights).real
        return np.einsum("mnh,nhc->mhc", scores, v) / config["key_dim"] ** 0.5

    x = linear("input", (frames - tensors["input.mean"]) / tensors["input.spread"])
    x *= config.get("embedding_scale", 1)
    if "embedding_norm.weight" in tensors:
        x = norm("embedding_norm", x)
    for layer in range(config["num_hidden_layers"]):
        at = f"layers.{layer}."
        h = norm(at + "mixer_norm", x)
        y = norm(at + "mixer.head_norm", retention(at + "mixer.", h)).reshape(len(x), -1)
        x = x + linear(at + "mixer.output", silu(linear(at + "mixer.gate", h)) * y)
        h = norm(at + "ffn_norm", x)
        x = x + linear(at + "ffn.down", silu(linear(at + "ffn.gate", h)) * linear(at + "ffn.up", h))
    return linear("output", norm("final_norm", x))


def save(config, tensors, folder):
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    save_file(tensors, folder / "model.safetensors")


def main(folder):
    random = np.random.default_rng(0)
    tensors = random_tensors(CONFIG, random)
    save(CONFIG, tensors, folder / "model")
    frames = random_frames(tensors, 210, random)
    outputs = predict(CONFIG, tensors, frames).astype(np.float32)
    save_file({"frames": frames, "outputs": outputs}, folder / "expected.safetensors")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

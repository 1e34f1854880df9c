"""Writes a model's step for one frame as ONNX graphs: export_step.py MODEL FOLDER.

They are written by hand, in as few nodes as we could find. Constants are folded into the matrices,
and the state turns and decays in one product, so that a step needs no position, sine or cosine.
"""

import json
import math
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

EPSILON = 1e-6
MICROSOFT = "com.microsoft"
KEYS = {"model_type", "format_version", "input_dim", "output_dim", "num_hidden_layers"}
KEYS |= {"hidden_size", "intermediate_size", "num_heads", "key_dim", "value_dim"}


class Step:
    """`is_fused` takes ONNX Runtime's LinearAttention, in place of plain products."""

    def __init__(self, folder: Path, is_fused: bool) -> None:
        self.config = json.loads((folder / "config.json").read_text())
        if others := self.config.keys() - KEYS:
            sys.exit(f"The step has no {', '.join(sorted(others))}.")
        self.tensors, self.is_fused = load_file(folder / "model.safetensors"), is_fused
        self.heads, self.key_dim, self.value_dim = (
            self.config[key] for key in ("num_heads", "key_dim", "value_dim")
        )
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def constant(self, values: Any, dtype: type = np.float32) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def node(self, op: str, *inputs: Any, to: list[str] | None = None, **options: Any) -> str:
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        outputs = to or [f"value{len(self.nodes)}"]
        self.nodes.append(helper.make_node(op, names, outputs, **options))
        return outputs[0]

    def reshape(self, x: str, *shape: int) -> str:
        return self.node("Reshape", x, self.constant(shape, np.int64))

    def matrix(self, name: str) -> Any:
        return self.tensors[f"{name}.weight"].T

    def add_and_norm(self, x: str, y: Any, norm: str) -> tuple[str, str]:
        """x + y, and its norm."""
        total, normed = f"{norm}.input", f"{norm}.output"
        op, outputs = "SkipSimplifiedLayerNormalization", [normed, "", "", total]
        self.node(op, x, y, self.matrix(norm), to=outputs, epsilon=EPSILON, domain=MICROSOFT)
        return total, normed

    def advance(self, mixer: str) -> NDArray[Any]:
        """λ · R(−θ) for each pair, as [H, Dk, Dk]."""
        theta = self.tensors[f"{mixer}.theta"] * (math.tau / 2**64)
        factor = np.exp(self.tensors[f"{mixer}.log_decay"] - 1j * theta)
        matrix, a = (
            np.zeros((self.heads, self.key_dim, self.key_dim)),
            np.arange(0, self.key_dim, 2),
        )
        matrix[:, a, a] = matrix[:, a + 1, a + 1] = factor.real
        matrix[:, a + 1, a], matrix[:, a, a + 1] = factor.imag, -factor.imag
        return matrix

    def mixer(self, h: str, index: int) -> str:
        mixer, heads = f"layers.{index}.mixer", self.heads
        parts = q, k, v, gate = [f"{mixer}.{name}" for name in ("query", "key", "value", "gate")]
        matrices = [self.matrix(q) / math.sqrt(self.key_dim), *map(self.matrix, parts[1:])]
        widths = self.constant([each.shape[1] for each in matrices], np.int64)
        self.node("Split", self.node("MatMul", h, np.hstack(matrices)), widths, to=parts, axis=-1)
        state, after = self.node("MatMul", self.advance(mixer), f"state{index}"), f"next{index}"
        if self.is_fused:
            options = {"q_num_heads": heads, "kv_num_heads": heads, "update_rule": "linear"}
            to = [f"{mixer}.heads", after]
            y = self.node(
                "LinearAttention", q, k, v, state, to=to, scale=1.0, domain=MICROSOFT, **options
            )
        else:
            update = self.node("Mul", self.reshape(k, heads, -1, 1), self.reshape(v, heads, 1, -1))
            self.node("Add", state, update, to=[after])
            y = self.reshape(self.node("MatMul", self.reshape(q, heads, 1, -1), after), 1, 1, -1)
        weight = self.matrix(f"{mixer}.head_norm")
        y = self.node("GatedRMSNorm", y, weight, gate, epsilon=EPSILON, domain=MICROSOFT)
        return self.node("MatMul", y, self.matrix(f"{mixer}.output"))

    def feed_forward(self, h: str, ffn: str) -> str:
        gate, up = (self.node("MatMul", h, self.matrix(f"{ffn}.{name}")) for name in ("gate", "up"))
        inner = self.node("Mul", self.node("QuickGelu", gate, alpha=1.0, domain=MICROSOFT), up)
        return self.node("MatMul", inner, self.matrix(f"{ffn}.down"))

    def model(self) -> Any:
        tensors, layers = self.tensors, range(self.config["num_hidden_layers"])
        first = self.matrix("input") / tensors["input.spread"][:, None]
        x = self.node("MatMul", "frame", first)
        y = (tensors["input.bias"] - tensors["input.mean"] @ first)[None, None]
        for index in layers:
            x, h = self.add_and_norm(x, y, f"layers.{index}.mixer_norm")
            x, h = self.add_and_norm(x, self.mixer(h, index), f"layers.{index}.ffn_norm")
            y = self.feed_forward(h, f"layers.{index}.ffn")
        y = self.node("MatMul", self.add_and_norm(x, y, "final_norm")[1], self.matrix("output"))
        self.node("Add", y, tensors["output.bias"], to=["output"])

        def ports(name: str, state: str, width: int) -> list[Any]:
            matrix = 1, self.heads, self.key_dim, self.value_dim
            shapes = [(name, (1, 1, width)), *((f"{state}{index}", matrix) for index in layers)]
            return [helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in shapes]

        inputs = ports("frame", "state", self.config["input_dim"])
        outputs = ports("output", "next", self.config["output_dim"])
        graph = helper.make_graph(self.nodes, "step", inputs, outputs, self.constants)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid(MICROSOFT, 1)]
        return helper.make_model(graph, ir_version=10, opset_imports=opsets)


if __name__ == "__main__":
    source, target = map(Path, sys.argv[1:])
    for name in ("fused", "plain"):
        onnx.save(Step(source, name == "fused").model(), target / f"{name}.onnx")

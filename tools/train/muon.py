"""The Muon optimiser in float32. PyTorch's own works in bfloat16, which most CPUs do slowly."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.95
# The quintic Newton-Schulz iteration, with the coefficients that torch.optim.Muon uses.
A, B, C = 3.4445, -4.7750, 2.0315


def orthogonalize(matrix: Tensor) -> Tensor:
    """Each of a stack of matrices with its singular values brought close to 1."""
    if matrix.shape[-2] > matrix.shape[-1]:
        return orthogonalize(matrix.mT).mT
    x: Tensor = matrix / (torch.linalg.matrix_norm(matrix, keepdim=True) + 1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = A * x + (B * gram + C * gram @ gram) @ x
    return x


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, orthogonalised, and scaled to take the same learning rate as AdamW."""

    def __init__(self, matrices: list[torch.nn.Parameter], lr: float, weight_decay: float) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay})

    def step(self, closure: Callable[[], float] | None = None) -> Any:
        for group in self.param_groups:
            # Matrices of one shape go together, since a GPU spends its time on launches.
            for shape in {weight.shape for weight in group["params"]}:
                weights = [weight for weight in group["params"] if weight.shape == shape]
                gradients = torch.stack([weight.grad for weight in weights])
                momentum = self.state[weights[0]].setdefault(
                    "momentum", torch.zeros_like(gradients)
                )
                momentum.lerp_(gradients, 1 - MOMENTUM)
                updates = orthogonalize(gradients.lerp(momentum, MOMENTUM))
                for weight, update in zip(weights, updates, strict=True):
                    weight.data.mul_(1 - group["lr"] * group["weight_decay"])
                    weight.data.sub_(update, alpha=group["lr"] * 0.2 * max(shape) ** 0.5)

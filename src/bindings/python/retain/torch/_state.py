"""What one call leaves for the next."""

from dataclasses import dataclass
from typing import Self

from torch import Tensor


@dataclass(frozen=True, eq=False)
class State:
    """Where a batch of streams stands. `State()` is their start, and no call changes a state.

    The operator's `matrix` is S, [B, H, Dk, Dv], as the runtime has it, in float32 or wider. A
    layer's state also has the last inputs of its convolutions, and a model's has its `layers`.
    """

    matrix: Tensor | None = None
    position: int = 0
    # The angle that each pair has reached, in 2⁻⁶⁴ turns. That is position · θ only if θ stays as
    # it is: after a step of training, that product would put the past out of phase.
    phase: Tensor | None = None
    # Zero, but for its gradient, which is the phase's.
    drift: Tensor | None = None
    tails: tuple[Tensor, ...] = ()
    layers: tuple[Self, ...] = ()

    def detach(self) -> Self:
        """The same state, at which gradients stop."""
        return type(self)(
            None if self.matrix is None else self.matrix.detach(),
            self.position,
            self.phase,
            tails=tuple(tail.detach() for tail in self.tails),
            layers=tuple(layer.detach() for layer in self.layers),
        )

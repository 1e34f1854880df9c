"""A mixer's θ, ln λ and slopes."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from .._native import Error
from .._operators import alibi_slopes
from .._spec import Spec
from ._config import LayerConfig
from ._heads import log_decay_of, units_of

MOST_LOG_FACTOR = 50


class Tables(nn.Module):
    """They start as `spec` has them, beyond the reach of `half()` and the like. What is learned is
    a factor on each entry, so no value of a parameter makes ln λ positive, and weight decay pulls
    an entry back to its start.
    """

    def __init__(
        self,
        config: LayerConfig,
        theta: ArrayLike | None,
        log_decay: ArrayLike | None,
        learn_theta: bool,
        learn_decay: bool,
    ) -> None:
        super().__init__()
        if (learn_theta or learn_decay) and config.mixer == "attention":
            raise Error("only retention learns its tables, but the mixer is attention")
        given = {"theta": theta, "log_decay": log_decay}
        start = {name: table for name, table in given.items() if table is not None}
        if not config.tables:
            if start or learn_theta or learn_decay:
                raise Error("tables is False, so there is no theta or log_decay to set or learn")
            start = {"theta": 0, "log_decay": 0}
        self.spec = Spec.xpos_retention(
            config.num_heads,
            config.key_dim,
            config.value_dim,
            kv_heads=config.num_kv_heads,
            qk_heads=config.num_qk_heads,
            rotary_dim=config.rotary_dim,
            layout=config.pair_layout,
            scale=config.scale,
            gate="head" if config.decay_gate else "none",
            delta_rule=config.delta_rule,
        ).replace(**start)
        self.are_stored = config.tables
        slopes = np.array(alibi_slopes(config.num_heads))
        self.slopes = torch.from_numpy(slopes) if config.alibi else None
        shape = self.spec.log_decay.shape
        self.theta_change = nn.Parameter(torch.zeros(shape)) if learn_theta else None
        self.decay_change = nn.Parameter(torch.zeros(shape)) if learn_decay else None

    def learned(self) -> dict[str, Tensor]:
        """Those that are being learned, in float64 on the CPU."""
        tables = {}
        if self.theta_change is not None:
            factor = 1 + self.theta_change.cpu().double()
            tables["theta"] = torch.from_numpy(self.spec.theta.copy()) * factor
        if self.decay_change is not None:
            factor = self.decay_change.cpu().double().clamp(max=MOST_LOG_FACTOR).exp()
            tables["log_decay"] = log_decay_of(self.spec) * factor
        return tables

    def _tensors(self, spec: Spec) -> dict[str, Tensor]:
        tensors = {} if self.slopes is None else {"alibi_slopes": self.slopes}
        if self.are_stored:
            tensors["theta"] = units_of(spec).view(torch.uint64)
            tensors["log_decay"] = torch.from_numpy(spec.log_decay.copy())
        return tensors

    def to_file(self) -> dict[str, Tensor]:
        """As they are now, under their names in a mixer."""
        learned = {name: table.detach() for name, table in self.learned().items()}
        return self._tensors(self.spec.replace(**learned))

    def start_from(self, tensors: dict[str, Tensor]) -> None:
        """The reverse of `to_file`."""
        if self.slopes is not None:
            self.slopes = tensors["alibi_slopes"].to("cpu", torch.float64, copy=True)
        if self.are_stored:
            theta, log_decay = tensors["theta"], tensors["log_decay"].double()
            angles = theta.numpy() if theta.dtype == torch.uint64 else theta.double().numpy()
            self.spec = self.spec.replace(theta=angles, log_decay=log_decay)

    def get_extra_state(self) -> Tensor:
        """Their start, for `state_dict`. A float for each byte outlasts casts and means."""
        parts = [x.flatten().view(torch.uint8) for x in self._tensors(self.spec).values()]
        return torch.cat([torch.empty(0, dtype=torch.uint8, device="cpu"), *parts]).float()

    def set_extra_state(self, state: Any) -> None:
        like = self._tensors(self.spec)
        sizes = [x.nbytes for x in like.values()]
        numbers = state.cpu().double()
        whole = numbers.round().clamp(0, 255)
        if numbers.shape != (sum(sizes),) or not ((numbers - whole).abs() < 0.01).all():
            raise Error("the state dict's tables are of another shape, or a mean of unlike ones")
        pairs = zip(like.items(), whole.to(torch.uint8).split(sizes or [0]), strict=False)
        self.start_from({name: part.view(x.dtype).view(x.shape) for (name, x), part in pairs})

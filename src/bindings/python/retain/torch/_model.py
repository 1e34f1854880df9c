"""A whole model, of tokens or of frames."""

import warnings
from typing import Any, Self, overload

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.nn import functional

from .._arguments import PathLike, wrong_type
from .._native import Error
from ._config import Config
from ._folder import read_folder, write_folder
from ._heads import widened
from ._layer import Layer
from ._parts import Norm
from ._state import State
from ._tables import Tables

# What `Layer` takes beside the dialect's keys.
TRAINING_OPTIONS = "theta", "log_decay", "learn_theta", "learn_decay", "dropout"
# A few of float32's steps, as a share of a number.
ROUNDING = 2**-21


class Input(nn.Linear):
    """W · ((frame − mean) / spread) + b"""

    mean: Tensor
    spread: Tensor

    def __init__(self, features: int, width: int) -> None:
        super().__init__(features, width)
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("spread", torch.ones(features))

    def forward(self, frames: Tensor) -> Tensor:
        return super().forward(((widened(frames) - self.mean) / self.spread).to(self.weight.dtype))

    def _apply(self, fn: Any, recurse: bool = True) -> Self:
        """A mean in 16 bits can be off by more than the spread, so no cast narrows the two."""
        mean, spread = self.mean, self.spread
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        if self.mean.itemsize < 4:
            self.mean, self.spread = (x.to(self.mean.device, torch.float32) for x in (mean, spread))
        return self


class Model(nn.Module):
    """Frames [B, T, input_dim] to [B, T, output_dim], or ids [B, T] to logits [B, T, vocab_size].

    `keys` are those of our own dialect, and what else `Layer` takes. It needs those that a layer
    does, `num_hidden_layers`, and either `vocab_size` or `input_dim` and `output_dim`. `config`
    has each key as an attribute.
    """

    def __init__(self, **keys: Any) -> None:
        super().__init__()
        options = {name: keys.pop(name) for name in TRAINING_OPTIONS if name in keys}
        self.config = config = Config.choose(keys)
        width = config.hidden_size
        if config.vocab_size:
            self.embedding = nn.Embedding(config.vocab_size, width)
            nn.init.normal_(self.embedding.weight, std=width**-0.5)
        if config.input_dim:
            self.input = Input(config.input_dim, width)
        self.embedding_norm = Norm(config.embedding_norm, width, config.norm_eps)
        layers = (Layer(**config.of_layer(), **options) for _ in range(config.num_hidden_layers))
        self.layers = nn.ModuleList(layers)
        self.final_norm = Norm(config.final_norm, width, config.norm_eps)
        if config.vocab_size and not config.tie_word_embeddings:
            self.head = nn.Linear(width, config.vocab_size, bias=False)
        if config.output_dim:
            self.output = nn.Linear(width, config.output_dim)

    @overload
    def forward(self, x: Tensor, state: None = None) -> Tensor: ...
    @overload
    def forward(self, x: Tensor, state: State) -> tuple[Tensor, State]: ...
    def forward(self, x: Tensor, state: State | None = None) -> Tensor | tuple[Tensor, State]:
        """Given a state, it returns the next one too."""
        x = self.embedding_norm(self._embed(x) * self.config.embedding_scale)
        if state is None:
            for layer in self.layers:
                x = layer(x)
            return self._predict(self.final_norm(x))
        after = []
        for layer, before in zip(self.layers, self._states_of_layers(state), strict=True):
            x, layer_state = layer(x, before)
            after.append(layer_state)
        state = State(position=after[0].position, layers=tuple(after))
        return self._predict(self.final_norm(x)), state

    def _embed(self, x: Tensor) -> Tensor:
        if not isinstance(x, Tensor):
            raise wrong_type("x", "a tensor", x)
        features = self.config.input_dim
        if features and (x.ndim != 3 or x.shape[2] != features):
            raise Error(f"x is {list(x.shape)}, but must be frames, [B, T, {features}]")
        if not features and (x.ndim != 2 or x.is_floating_point()):
            raise Error(f"x is {list(x.shape)} of {x.dtype}, but must be token ids, [B, T]")
        embedded: Tensor = self.input(x) if features else self.embedding(x)
        return embedded

    def _predict(self, x: Tensor) -> Tensor:
        config = self.config
        if config.tie_word_embeddings:
            y = functional.linear(x, self.embedding.weight)
        else:
            y = self.output(x) if config.output_dim else self.head(x)
        return y if config.logit_scale == 1 else y * config.logit_scale

    def _states_of_layers(self, state: State) -> tuple[State, ...]:
        if not isinstance(state, State):
            raise wrong_type("state", "a retain.torch.State", state)
        if state.matrix is not None or len(state.layers) not in (0, len(self.layers)):
            raise Error(f"the state is not that of a model of {len(self.layers)} layers")
        return state.layers or (state,) * len(self.layers)

    def fit_features(self, frames: Tensor | ArrayLike) -> None:
        """Takes each feature's mean and spread from `frames`, [..., input_dim], and keeps them in
        `input.mean` and `input.spread`. The spread is the standard deviation, or 1 for a constant.
        A feature that float32 cannot tell from its mean gets that for a spread, and a warning.
        """
        features = self.config.input_dim
        if not features:
            raise Error("the model takes tokens, which have no features")
        rows = torch.as_tensor(frames, device="cpu").detach().double()
        if rows.shape[-1:] != (features,) or rows.numel() == 0:
            raise Error(f"frames are {list(rows.shape)}, but must be some of [..., {features}]")
        rows = rows.reshape(-1, features)
        varies = (rows != rows[0]).any(0)
        rows = rows.float().double()  # As the runtime will get them.
        if wrong := (~rows.isfinite()).nonzero()[:1].tolist():
            raise Error("feature {1} of frame {0} is not finite in float32".format(*wrong[0]))
        spread, mean = torch.std_mean(rows, 0, correction=0)
        is_rounding = varies & (spread < ROUNDING * mean.abs())
        if lost := is_rounding.nonzero().flatten().tolist():
            warnings.warn(
                f"features {lost} vary only by float32's rounding, so the model will not see "
                "them; if they matter, subtract their offsets first",
                stacklevel=2,
            )
        spread = mean.abs().where(is_rounding, spread)
        self.input.mean.copy_(mean)
        self.input.spread.copy_(spread.where(spread >= torch.finfo(torch.float32).tiny, 1))

    def save(self, folder: PathLike, dtype: torch.dtype = torch.float32) -> None:
        """Writes config.json and model.safetensors, with the weights in `dtype`.

        A model that the folder holds is replaced only once the runtime has loaded the new one.
        Other files stay.
        """
        if dtype not in (torch.float32, torch.bfloat16, torch.float16):
            raise Error(f"dtype must be torch.float32, bfloat16 or float16, not {dtype}")
        tensors = {}
        for name, weight in self._weights().items():
            kind = dtype if isinstance(weight, nn.Parameter) else torch.float32
            tensors[name] = weight.detach().to("cpu", kind, copy=True).contiguous()
            if not tensors[name].isfinite().all():
                raise Error(f"{name} is not finite in {kind}, so nothing was saved")
        for prefix, tables in self._tables().items():
            tensors |= {prefix + name: table for name, table in tables.to_file().items()}
        write_folder(folder, self.config, tensors)

    @classmethod
    def load(cls, folder: PathLike, **changes: Any) -> Self:
        """A folder of our own dialect. `changes` are keys or options, such as `learn_decay`."""
        if given := changes.keys() & {"theta", "log_decay"}:
            raise Error(f"{min(given)} comes from the folder")
        config, tensors = read_folder(folder)
        model = cls(**config.changed() | {"qk_norm": config.qk_norm} | changes)
        weights = model._weights()
        wanted = {name: weight.shape for name, weight in weights.items()}
        for prefix, tables in model._tables().items():
            wanted |= {prefix + name: table.shape for name, table in tables.to_file().items()}
        found = {name: tensor.shape for name, tensor in tensors.items()}
        if others := wanted.items() ^ found.items():
            raise Error(f"with {changes}, the model differs from {folder} in {min(others)[0]}")
        for name, weight in weights.items():
            weight.detach().copy_(tensors[name])
        for prefix, tables in model._tables().items():
            tables.start_from({name: tensors[prefix + name] for name in tables.to_file()})
        return model

    def _weights(self) -> dict[str, Tensor]:
        """All of a file's tensors but the tables."""
        return {n: x for n, x in self.state_dict(keep_vars=True).items() if ".tables." not in n}

    def _tables(self) -> dict[str, Tables]:
        """By the prefix of their tensors' names."""
        modules = self.named_modules()
        return {n.removesuffix("tables"): each for n, each in modules if isinstance(each, Tables)}

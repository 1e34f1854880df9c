"""The keys of our own dialect that can be trained. docs/formats/model.md says what they mean."""

# _key() makes a field.
# ruff: noqa: RUF009

from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass, field, fields
from functools import partial
from typing import Any, Self

from .._arguments import integer, real, text, wrong_type
from .._native import Error
from .._spec import Layout
from ._parts import ACTIVATIONS

Check = Callable[[str, Any], object]
LARGEST = 1e30


def _switch(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise wrong_type(name, "a bool", value)
    return value


def _number(name: str, value: object, least: float = -LARGEST, most: float = LARGEST) -> float:
    if not least <= (number := real(name, value)) <= most:
        raise Error(f"{name} must be from {least:g} to {most:g}, not {number:g}")
    return number


def _one_of(*names: str) -> Check:
    def check(name: str, value: object) -> object:
        if text(name, value) not in names:
            raise Error(f"{name} must be one of {', '.join(names)}, not {value!r}")
        return value

    return check


def _tokens(name: str, value: object) -> object:
    if isinstance(value, list | tuple):
        return [integer(name, each) for each in value]
    return integer(name, value)


def _object(name: str, value: object) -> object:
    if not isinstance(value, dict):
        raise wrong_type(name, "a dict", value)
    return dict(value)


_count = partial(integer, most=2**22)
_size = partial(_count, least=1)
_norm = _one_of("none", "rms", "layer")
_activation = _one_of(*ACTIVATIONS)


def _key(check: Check, default: object = MISSING, since: int = 1) -> Any:
    """`since` is the format version that brought it."""
    return field(default=default, metadata={"check": check, "since": since})


@dataclass(frozen=True, kw_only=True)
class LayerConfig:
    hidden_size: int = _key(_size)
    intermediate_size: int = _key(_count)
    num_heads: int = _key(_size)
    key_dim: int = _key(_size)
    value_dim: int = _key(_size)
    num_kv_heads: int | None = _key(_size, None)
    rotary_dim: int | None = _key(_count, None)
    block_norm: str = _key(_norm, "rms")
    norm_eps: float = _key(partial(_number, least=0, most=1), 1e-6)
    residual_scale: float = _key(_number, 1)
    post_norm: bool = _key(_switch, False)
    ffn_gate: bool = _key(_switch, True)
    ffn_activation: str = _key(_activation, "silu")
    ffn_inner_norm: str = _key(_norm, "none")
    ffn_bias: bool = _key(_switch, False)
    qkv_bias: bool = _key(_switch, False)
    output_bias: bool = _key(_switch, False)
    convolution_taps: int = _key(partial(integer, most=64), 0)
    convolution_bias: bool = _key(_switch, False)
    feature_map: str = _key(_activation, "linear")
    pair_layout: Layout = _key(_one_of("interleaved", "half"), "interleaved")
    scale: float | None = _key(_number, None)
    divide_by_decay_sum: bool = _key(_switch, False)
    head_norm: str = _key(_norm, "rms")
    head_norm_weight: bool = _key(_switch, True)
    output_gate: bool = _key(_switch, True)
    gate_activation: str = _key(_activation, "silu")

    mixer: str = _key(_one_of("retention", "attention"), "retention", since=2)
    mask: str = _key(_one_of("causal", "window", "blockwise"), "causal", since=2)
    block: int | None = _key(partial(integer, least=1), None, since=2)
    alibi: bool = _key(_switch, False, since=2)

    qk_norm: str = _key(_one_of("none", "rms", "layer", "l2"), "none", since=3)

    num_qk_heads: int | None = _key(_size, None, since=4)
    tables: bool = _key(_switch, True, since=4)
    convolution_activation: str = _key(_activation, "silu", since=4)
    decay_gate: bool = _key(_switch, False, since=4)
    min_step: float = _key(partial(_number, least=0), 0, since=4)
    max_step: float = _key(_number, LARGEST, since=4)
    step_scales_value: bool = _key(_switch, False, since=4)
    skip: bool = _key(_switch, False, since=4)
    delta_rule: bool = _key(_switch, False, since=4)
    norm_groups: int = _key(_count, 0, since=4)
    gate_before_norm: bool = _key(_switch, False, since=4)
    gate_bias: bool = _key(_switch, False, since=4)

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> Self:
        """A key that is None is left out, as in a file."""
        known = {key.name: key for key in fields(cls)}
        keys = {name: value for name, value in given.items() if value is not None}
        if others := [name for name in keys if name not in known]:
            owner = "Model" if issubclass(cls, Config) else "Layer"
            raise Error(f"retain.torch.{owner} has no key {', '.join(map(repr, others))}")
        if missing := [n for n, key in known.items() if key.default is MISSING and n not in keys]:
            raise Error(f"these keys are needed: {', '.join(missing)}")
        keys = {name: known[name].metadata["check"](name, value) for name, value in keys.items()}
        if keys.get("num_qk_heads") == keys["num_heads"]:
            del keys["num_qk_heads"]
        return cls(**keys)

    @classmethod
    def choose(cls, given: Mapping[str, Any]) -> Self:
        """As `read`, for a new model. The delta rule runs away unless keys have unit length."""
        needs_norm = given.get("delta_rule") is True and given.get("qk_norm") is None
        return cls.read({**given, "qk_norm": "l2"} if needs_norm else given)

    def changed(self) -> dict[str, Any]:
        """The keys that are off their defaults."""
        values = ((key, getattr(self, key.name)) for key in fields(self))
        return {key.name: value for key, value in values if value != key.default}

    def versions(self) -> dict[str, int]:
        """The format version that each of those needs."""
        since = {key.name: key.metadata["since"] for key in fields(self)}
        since |= {"intermediate_size": 4} if self.intermediate_size == 0 else {}
        since |= {"qk_norm": 4} if self.qk_norm == "l2" else {}
        return {name: since[name] for name in self.changed()}

    def _refuse(self, is_wrong: bool, complaint: str, *names: str) -> None:
        changed = self.changed()
        for name in names:
            if is_wrong and name in changed:
                raise Error(f"{name} is {changed[name]!r}, but {complaint}")

    def __post_init__(self) -> None:
        refuse, is_attention = self._refuse, self.mixer == "attention"
        refuse(is_attention, "the mixer is attention", "num_qk_heads", "decay_gate", "delta_rule")
        refuse(not is_attention, "the mixer is retention", "mask", "block", "alibi")
        refuse(self.mask == "causal", "the causal mask has none", "block")
        refuse(self.block is None, "there is no block", "mask")
        refuse(self.max_step < self.min_step, "must not be below min_step", "max_step")
        refuse(not self.decay_gate, "there is no decay_gate", "step_scales_value")
        shares_values = self.num_kv_heads not in (None, self.num_heads)
        refuse(shares_values, "heads share their values", "step_scales_value", "skip")
        is_uneven = self.num_heads * self.value_dim % max(self.norm_groups, 1) > 0
        refuse(is_uneven, "must divide the heads' channels", "norm_groups")


@dataclass(frozen=True, kw_only=True)
class Config(LayerConfig):
    num_hidden_layers: int = _key(partial(integer, least=1, most=4096))
    vocab_size: int | None = _key(_size, None)
    bos_token_id: int | None = _key(integer, None)
    eos_token_id: int | list[int] | None = _key(_tokens, None)
    tie_word_embeddings: bool = _key(_switch, False)
    embedding_scale: float = _key(_number, 1)
    embedding_norm: str = _key(_norm, "none")
    final_norm: str = _key(_norm, "rms")

    trained_length: int | None = _key(partial(integer, least=1), None, since=3)
    sampling: dict[str, float] | None = _key(_object, None, since=3)

    logit_scale: float = _key(_number, 1, since=4)

    input_dim: int | None = _key(_size, None, since=5)
    output_dim: int | None = _key(_size, None, since=5)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._refuse(self.output_dim is None, "there is no output_dim", "input_dim")
        self._refuse(self.input_dim is None, "there is no input_dim", "output_dim")
        of_tokens = "vocab_size", "bos_token_id", "eos_token_id", "tie_word_embeddings"
        takes_frames = self.input_dim is not None
        self._refuse(takes_frames, "the model takes frames", *of_tokens, "logit_scale", "sampling")
        if self.vocab_size is not None:
            for name in ("bos_token_id", "eos_token_id"):
                ids = getattr(self, name) or 0
                is_outside = max(ids if isinstance(ids, list) else [ids]) >= self.vocab_size
                self._refuse(is_outside, f"vocab_size is {self.vocab_size}", name)
        elif not takes_frames:
            raise Error("a model needs vocab_size, or for frames input_dim and output_dim")

    def of_layer(self) -> dict[str, Any]:
        return {key.name: getattr(self, key.name) for key in fields(LayerConfig)}

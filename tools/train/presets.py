"""The ways to mix positions, by the names that `retain check --preset` has for them."""

from typing import Any

from retain import Spec

MIXERS = {
    "xpos-retention": "retention",
    "retnet": "retention",
    "xpos": "attention",
    "rope": "attention",
    "alibi": "attention",
}


def preset_keys(preset: str, heads: int, key_dim: int, scale_base: float) -> dict[str, Any]:
    """For `retain.torch.Model`. Whatever the mixer, all the rest of a layer is RetNet's."""
    shape = heads, key_dim, key_dim
    spec = {
        "xpos-retention": Spec.xpos_retention(*shape, scale_base=scale_base),
        "retnet": Spec.retnet(*shape),
        "xpos": Spec.xpos(*shape, scale_base=scale_base),
        "rope": Spec.rope(*shape),
        "alibi": Spec.rope(*shape, rotary_dim=0),
    }[preset]
    return {
        "num_heads": heads,
        "key_dim": key_dim,
        "mixer": MIXERS[preset],
        "alibi": preset == "alibi",
        "theta": spec.theta,
        "log_decay": spec.log_decay,
    }

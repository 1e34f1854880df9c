"""Training, in plain PyTorch. It needs the package's extra, retain[torch].

>>> import retain.torch
>>> net = retain.torch.Model(input_dim=6, output_dim=4, hidden_size=64, intermediate_size=128,
...                          num_hidden_layers=2, num_heads=4, key_dim=16, value_dim=16)
>>> y = net(x)  # [B, T, 6] to [B, T, 4]
>>> net.save("folder")  # For retain.Model and --model.
"""

try:
    import safetensors  # noqa: F401
    import torch  # noqa: F401
except ImportError as error:
    raise ImportError(f"retain.torch needs the package's extra, retain[torch]: {error}") from error

from ._layer import Layer
from ._model import Model
from ._retention import retention
from ._state import State

__all__ = ["Layer", "Model", "State", "retention"]

# So that pickles name the package, and outlast a change to its private modules.
for _public in (Layer, Model, State):
    _public.__module__ = __name__

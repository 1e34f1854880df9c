"""Stands in for PyTorch in a rehearsal. A tensor is only its shape."""

from types import SimpleNamespace

bfloat16 = "bfloat16"
cuda = SimpleNamespace(synchronize=lambda: None)


def set_grad_enabled(mode):
    pass


def randn(shape, *, device, dtype=None):
    return shape


def full_like(tensor, value):
    return tensor

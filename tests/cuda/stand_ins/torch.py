"""Stands in for PyTorch in a rehearsal. A tensor is only its shape."""

from types import SimpleNamespace

bfloat16 = "bfloat16"
cuda = SimpleNamespace(synchronize=lambda: None)


def set_grad_enabled(mode):
    pass


def randn(shape, *, device, dtype=None):
    return shape


def normal(mean, std, size, *, device, dtype):
    return size


def full(size, fill_value, *, device, dtype):
    return size

"""NumPy's and PyTorch's arrays, told apart without ever importing PyTorch."""

import sys
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._arguments import wrong_type
from ._native import DType, Error

Floats = NDArray[np.float32]
Tokens = NDArray[np.int32]


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


_DTYPE_NAMES: dict[object, str] = {}  # NumPy takes microseconds to name one.


def dtype_name(dtype: object) -> str:
    if dtype not in _DTYPE_NAMES:
        _DTYPE_NAMES[dtype] = str(dtype).removeprefix("torch.")
    return _DTYPE_NAMES[dtype]


def device_of(name: str, array: Any) -> str:
    """As "cpu" or "cuda:0". It refuses what the kernels cannot read in place."""
    if isinstance(array, np.ndarray):
        if not array.flags.aligned:
            raise Error(f"{name} is not aligned to its {array.itemsize}-byte elements")
        device = "cpu"
    elif is_torch(array):
        torch = sys.modules["torch"]
        if array.requires_grad and torch.is_grad_enabled():
            raise Error(
                f"{name} requires a gradient, but retain has no backward pass: "
                "detach it, or use torch.no_grad()"
            )
        if array.layout is not torch.strided or array.is_nested or array.is_neg():
            raise TypeError(f"{name} must be a plain strided tensor")
        if not (array.is_cpu or array.is_cuda):
            raise Error(f"{name} is on {array.device}, but must be on the CPU or on CUDA")
        device = "cpu" if array.is_cpu else f"cuda:{array.get_device()}"
    else:
        raise wrong_type(name, "a NumPy array or a PyTorch tensor", array)
    if dtype_name(array.dtype) not in ("float32", "bfloat16", "float16"):
        raise TypeError(f"{name} must be float32, bfloat16 or float16, not {array.dtype}")
    return device


def require_shape(name: str, array: Any, shape: tuple[int, ...], axes: str) -> None:
    if array.shape != shape:
        raise Error(f"{name} is {list(array.shape)}, but [{axes}] must be {list(shape)}")


def export(array: Any) -> object:
    """The same memory, with four axes, as the native module takes it."""
    if array.ndim == 3:
        array = array[None]
    if isinstance(array, np.ndarray):
        return array.view(np.uint16) if dtype_name(array.dtype) == "bfloat16" else array
    # Unlike __dlpack__, this leaves the order of CUDA's streams alone.
    return sys.modules["torch"].utils.dlpack.to_dlpack(array)


def allocate(like: Any, shape: tuple[int, ...], zeroed: bool) -> Any:
    if isinstance(like, np.ndarray):
        return (np.zeros if zeroed else np.empty)(shape, like.dtype)
    return like.new_zeros(shape) if zeroed else like.new_empty(shape)


def _outline(array: Any) -> NDArray[Any]:
    """An array at the same addresses, for NumPy to reason about. It must never be read."""
    if isinstance(array, np.ndarray):
        return array
    size = array.element_size()
    interface = {
        "data": (array.data_ptr(), False),
        "shape": tuple(array.shape),
        "strides": tuple(stride * size for stride in array.stride()),
        "typestr": f"|V{size}",
        "version": 3,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def require_writable(out: Any, inputs: dict[str, Any]) -> None:
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise Error("out is read-only")
    if 0 in out.shape:
        return
    outline = _outline(out)
    covered = 0
    for stride, extent in sorted(zip(map(abs, outline.strides), outline.shape, strict=True)):
        if extent > 1 and stride <= covered:
            raise Error("the strides of out make it overlap itself")
        covered += stride * (extent - 1)
    for name, array in inputs.items():
        if np.shares_memory(outline, _outline(array)):
            raise Error(f"out overlaps {name}")


def note_written(out: Any) -> None:
    """So that autograd notices, if it has saved this tensor for a backward pass."""
    if is_torch(out) and not out.is_inference():
        sys.modules["torch"].autograd.graph.increment_version(out)


def as_numpy(name: str, value: Any, kinds: str, wanted: str) -> NDArray[Any]:
    """For the small arguments, which may be lists, and may be copied. `kinds` are NumPy's."""
    if is_torch(value):
        value = value.detach().cpu()
    if dtype_name(getattr(value, "dtype", None)) == "bfloat16":
        value = value.float() if is_torch(value) else value.astype(np.float32)
    try:
        array = np.asarray(value.numpy() if is_torch(value) else value)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be {wanted}: {error}") from None
    if array.size > 0 and array.dtype.kind not in kinds:
        if array.ndim == 0:
            raise wrong_type(name, wanted, value)
        raise TypeError(f"{name} must be {wanted}, but holds {array.dtype}")
    return array


def as_floats(name: str, value: object) -> Floats:
    array = as_numpy(name, value, "fiu", "an array of numbers")
    with np.errstate(over="ignore"):
        return np.require(array, np.float32, ["C", "A"])


def as_tokens(name: str, value: object, vocabulary: int) -> Tokens:
    array = as_numpy(name, value, "iu", "token ids")
    if array.ndim > 1:
        raise Error(f"{name} is {list(array.shape)}, but must have one axis")
    array = array.reshape(-1)
    outside = array[(array < 0) | (array >= vocabulary)]
    if outside.size > 0:
        raise Error(f"{name} holds token {outside[0]}, but the vocabulary has {vocabulary}")
    return np.require(array, np.int32, ["C", "A"])


def native_dtype(dtype: Any) -> DType:
    """From a name, or from a dtype of NumPy or PyTorch."""
    name = dtype.__name__ if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
    if name not in DType.__members__:
        raise Error(f"dtype must be float32, bfloat16 or float16, not {name}")
    return DType[name]

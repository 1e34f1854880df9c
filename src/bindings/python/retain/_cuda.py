"""The operators on PyTorch's CUDA tensors. Work is queued on PyTorch's current stream."""

import importlib
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from . import _native
from ._arrays import Floats
from ._native import Error


def _torch() -> Any:
    return importlib.import_module("torch")


def device_name(device: object) -> str:
    """As "cpu" or "cuda:0", from such a name or a torch.device."""
    name = str(device)
    if name == "cpu":
        return name
    if not re.fullmatch(r"cuda(:[0-9]+)?", name):
        raise Error(f"device must be 'cpu', 'cuda' or 'cuda:N', not {device!r}")
    try:
        cuda = _torch().cuda
    except ImportError:
        raise Error(f"device is {name}, which needs PyTorch") from None
    if not cuda.is_available():
        raise Error(f"device is {name}, but PyTorch finds no GPU")
    index = cuda.current_device() if name == "cuda" else int(name.removeprefix("cuda:"))
    if index >= cuda.device_count():
        raise Error(f"device is {name}, but the last GPU is cuda:{cuda.device_count() - 1}")
    return f"cuda:{index}"


class _Gpu:
    """One device's context. Calls share its scratch, so they follow one another, both on the host
    and on the device."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.index = int(name.removeprefix("cuda:"))
        self._cuda = _torch().cuda
        self._lock = threading.Lock()
        self._context: _native.CudaContext | None = None
        self._last_stream: Any = None

    @contextmanager
    def use(self) -> Iterator[_native.CudaContext]:
        with self._lock, self._cuda.device(self.index):
            stream = self._cuda.current_stream(self.index)
            # A capture may not wait for work outside it; torch.cuda.graph has waited already.
            if stream != self._last_stream and not self._cuda.is_current_stream_capturing():
                if self._last_stream is not None:
                    stream.wait_stream(self._last_stream)
                self._last_stream = stream
            self._context = self._context or _native.CudaContext()
            self._context.set_stream(stream.cuda_stream)
            yield self._context


_GPUS: dict[str, _Gpu] = {}


@dataclass
class _Block:
    """The streams that were made together, in one piece of device memory."""

    gpu: _Gpu
    op: Any  # The native operator on the CPU.
    gpu_op: Any
    memory: Any
    size: int
    capacity: int | None = None  # Of a causal cache.
    dtype: str = "float32"


class Slot:
    """One stream of a block, with the methods of a native state or cache. What it cannot do in
    place, it does by way of one on the CPU."""

    def __init__(self, block: _Block, index: int) -> None:
        self.block, self.index = block, index
        self.held = 0  # Tokens in a causal cache, but for those that a graph has replayed.

    def position(self) -> int:
        with self.block.gpu.use() as context:
            return int(self.block.memory.position(context, self.index))

    def bytes(self) -> int:
        return int(self.block.memory.bytes()) // self.block.size

    def undoable(self) -> int:
        return 0

    def reset(self, position: int) -> None:
        with self.block.gpu.use() as context:
            self.block.memory.reset(context, self.index, position)
            self.held = 0

    def _on_cpu(self) -> Any:
        """An empty one."""
        raise NotImplementedError

    def _download(self) -> Any:
        target = self._on_cpu()
        with self.block.gpu.use() as context:
            self.block.memory.download(context, self.index, target)
        return target

    @contextmanager
    def _upload(self) -> Iterator[Any]:
        source = self._on_cpu()
        yield source
        with self.block.gpu.use() as context:
            self.block.memory.upload(context, self.index, source)
            if self.block.capacity is not None:
                self.held = _native.held_tokens(source)

    def save(self) -> Any:
        return self._download().save()

    def save_file(self, path: str) -> None:
        self._download().save_file(path)

    def load(self, file: Any) -> None:
        with self._upload() as source:
            source.load(file)

    def load_file(self, path: str) -> None:
        with self._upload() as source:
            source.load_file(path)


class _CacheSlot(Slot):
    def _on_cpu(self) -> _native.Cache:
        return _native.Cache(self.block.op, 0, 0, 0)


class _StateSlot(Slot):
    def _on_cpu(self) -> _native.State:
        return _native.State(self.block.op, 0, 0)

    def read_matrix(self, to: Floats) -> None:
        self._download().read_matrix(to)

    def assign(self, matrix: Floats, position: int) -> None:
        with self._upload() as state:
            state.assign(matrix, position)


class _WholeBlock(list[Slot]):
    """All the slots of a block in their order, which the kernels need not be told."""


def _gpu_named(device: str) -> _Gpu:
    return _GPUS.get(device) or _GPUS.setdefault(device, _Gpu(device))


def _gpu_op(op: Any, gpu: _Gpu, context: _native.CudaContext) -> Any:
    """The first use on each device uploads the tables, and waits for that."""
    if gpu.index not in op._on_gpus:
        is_retention = isinstance(op._native, _native.Retention)
        kind = _native.CudaRetention if is_retention else _native.CudaAttention
        op._on_gpus[gpu.index] = kind(context, op._native)
    return op._on_gpus[gpu.index]


def _make_block(op: Any, device: str, kind: Any, size: int, *options: object) -> _Block:
    gpu = _gpu_named(device)
    with gpu.use() as context:
        gpu_op = _gpu_op(op, gpu, context)
        return _Block(gpu, op._native, gpu_op, kind(context, gpu_op, size, *options), size)


def make_states(op: Any, device: str, streams: int, position: int) -> list[Slot]:
    block = _make_block(op, device, _native.CudaState, streams, position)
    return _WholeBlock(_StateSlot(block, index) for index in range(streams))


def make_caches(
    op: Any, device: str, streams: int, position: int, capacity: int, dtype: _native.DType
) -> list[Slot]:
    block = _make_block(op, device, _native.CudaCache, streams, position, capacity, dtype)
    block.capacity = capacity if op.mask == "causal" else None
    block.dtype = dtype.name
    return _WholeBlock(_CacheSlot(block, index) for index in range(streams))


def _on_device(gpu: _Gpu, integers: list[int] | None) -> object:
    if integers is None:
        return None
    torch = _torch()
    if torch.cuda.is_current_stream_capturing():
        raise Error("a CUDA graph can record only a call on a whole state, without lengths")
    # A copy from memory that is not pinned would wait for the stream.
    pinned = torch.tensor(integers, dtype=torch.int32, device="cpu", pin_memory=True)
    return torch.utils.dlpack.to_dlpack(pinned.to(gpu.name, non_blocking=True))


def _filled(slots: list[Slot], lengths: list[int], capacity: int) -> list[tuple[Slot, int]]:
    filled = [(slot, slot.held + length) for slot, length in zip(slots, lengths, strict=True)]
    if (most := max(held for _, held in filled)) > capacity:
        raise Error(f"cache has a capacity of {capacity} tokens, but this call needs {most}")
    return filled


def run(slots: list[Slot], tokens: int, lengths: list[int] | None, *arguments: object) -> None:
    block, indices = slots[0].block, None
    if not isinstance(slots, _WholeBlock):
        if any(slot.block is not block for slot in slots):
            raise Error("on a GPU, the streams of a call must come from one state or cache")
        indices = [slot.index for slot in slots]
    with block.gpu.use() as context:
        filled = []
        if block.capacity is not None:
            filled = _filled(slots, lengths or [tokens] * len(slots), block.capacity)
        chosen = _on_device(block.gpu, indices), _on_device(block.gpu, lengths)
        block.gpu_op.run(context, block.memory, *chosen, *arguments)
        for slot, held in filled:
            slot.held = held


def run_from_empty(op: Any, device: str, lengths: list[int] | None, *arguments: object) -> None:
    """Making a state for the call would wait for the stream, and dropping it for the device."""
    gpu = _gpu_named(device)
    with gpu.use() as context:
        _gpu_op(op, gpu, context).run_from_empty(context, _on_device(gpu, lengths), *arguments)

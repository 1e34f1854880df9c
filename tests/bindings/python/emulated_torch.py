"""Stands in for PyTorch's CUDA tensors, on the emulator of tests/cuda. The kernels and all of
retain's own code are real. PyTorch's operations run on the CPU, once the stream has drained."""

import contextlib
import ctypes
import threading

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

DEVICE = torch.device("cuda:0")
DEVICE_WINDOW = 1 << 62  # What the emulator adds to a host's address.
DLPACK_CUDA = 2
ARENA_BYTES = 256 << 20
ANSWERS = {"is_cuda": True, "is_cpu": False, "device": DEVICE, "get_device": 0}


class Emulator:
    def __init__(self, library):
        self.runtime = ctypes.CDLL(library)
        self.start = self.create("cudaMalloc", ctypes.c_size_t(ARENA_BYTES)).value - DEVICE_WINDOW
        self.used = 0
        self.stream = Stream(self, 0)
        self.is_capturing = False
        self.lock = threading.Lock()

    def call(self, name, *arguments):
        assert getattr(self.runtime, name)(*arguments) == 0, name

    def create(self, name, *arguments):
        handle = ctypes.c_void_p()
        self.call(name, ctypes.byref(handle), *arguments)
        return handle

    def holds(self, value):
        if not isinstance(value, torch.Tensor):
            return False
        with torch._C.DisableTorchFunction():
            return 0 <= value.untyped_storage().data_ptr() - self.start < ARENA_BYTES

    def upload(self, value):
        if not isinstance(value, torch.Tensor) or self.holds(value):
            return value
        size = (value.nbytes // 256 + 1) * 256
        with self.lock:
            address, self.used = self.start + self.used, self.used + size
        assert self.used <= ARENA_BYTES
        memory = torch.frombuffer((ctypes.c_char * size).from_address(address), dtype=value.dtype)
        return memory[: value.numel()].view(value.shape).copy_(value)


class Stream:
    def __init__(self, emulator, handle):
        self.emulator, self.cuda_stream = emulator, handle

    def synchronize(self):
        self.emulator.call("cudaStreamSynchronize", ctypes.c_void_p(self.cuda_stream))

    def wait_stream(self, other):
        other.synchronize()


class Graph:
    def replay(self):
        self.emulator.call("cudaGraphLaunch", self.instance, None)


class Dispatch(TorchFunctionMode):
    """A tensor is on the device if its memory is the emulator's."""

    def __init__(self, emulator):
        super().__init__()
        self.emulator = emulator

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, emulator = dict(kwargs or {}), self.emulator
        is_property = function.__name__ == "__get__"
        name = function.__self__.__name__ if is_property else function.__name__
        from_device = any(map(emulator.holds, tree_leaves((args, kwargs))))
        if from_device and name in ANSWERS:
            return ANSWERS[name]
        if is_property or name in ("data_ptr", "stride", "element_size", "is_neg", "is_inference"):
            return function(*args, **kwargs)
        if from_device and name == "numpy":
            raise TypeError("can't convert cuda:0 device type tensor to numpy")

        target = "cpu" if name == "cpu" else kwargs.pop("device", None)
        if name == "to" and len(args) > 1 and not isinstance(args[1], torch.dtype):
            target, args = args[1], (args[0], "cpu", *args[2:])
        kwargs.pop("pin_memory", None)
        if from_device and not emulator.is_capturing:
            emulator.stream.synchronize()
        result = function(*args, **kwargs)
        if from_device if target is None else str(target).startswith("cuda"):
            return tree_map(emulator.upload, result)
        return result.clone() if emulator.holds(result) else result


def as_on_the_device(capsule):
    """A DLTensor begins with its address and its kind of device."""
    get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    tensor = get(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    ctypes.c_uint64.from_address(tensor).value += DEVICE_WINDOW
    ctypes.c_int32.from_address(tensor + 8).value = DLPACK_CUDA
    return capsule


@contextlib.contextmanager
def installed(emulator, patch):
    def to_dlpack(tensor, real=torch.utils.dlpack.to_dlpack):
        return as_on_the_device(real(tensor)) if emulator.holds(tensor) else real(tensor)

    @contextlib.contextmanager
    def capture(graph):
        emulator.stream.synchronize()
        earlier, handle = emulator.stream, emulator.create("cudaStreamCreateWithFlags", 0)
        emulator.stream, emulator.is_capturing = Stream(emulator, handle.value), True
        emulator.call("cudaStreamBeginCapture", handle, 0)
        yield
        recorded = ctypes.c_void_p()
        emulator.call("cudaStreamEndCapture", handle, ctypes.byref(recorded))
        emulator.stream, emulator.is_capturing = earlier, False
        graph.emulator = emulator
        graph.instance = emulator.create("cudaGraphInstantiate", recorded, ctypes.c_uint64(0))

    def run_thread(thread, real=threading.Thread.run):
        with Dispatch(emulator):  # A mode holds for one thread.
            real(thread)

    stand_ins = {
        "is_available": lambda: True,
        "current_device": lambda: 0,
        "device_count": lambda: 1,
        "device": lambda index: contextlib.nullcontext(),
        "current_stream": lambda index=0: emulator.stream,
        "is_current_stream_capturing": lambda: emulator.is_capturing,
        "reset_peak_memory_stats": lambda: None,
        "memory_allocated": lambda: emulator.used,
        "max_memory_allocated": lambda: emulator.used,
        "CUDAGraph": Graph,
        "graph": capture,
    }
    for name, stand_in in stand_ins.items():
        patch.setattr(torch.cuda, name, stand_in)
    patch.setattr(torch.utils.dlpack, "to_dlpack", to_dlpack)
    patch.setattr(threading.Thread, "run", run_thread)
    with Dispatch(emulator):
        yield

"""What the CPU's work runs on."""

from . import _native
from ._arguments import integer


def set_num_threads(threads: int) -> None:
    """Sets how many threads a call may use, the caller's among them. 0, the default, is one for
    each core. No bit of a result depends on it."""
    _native.set_num_threads(integer("threads", threads, most=2**31 - 1))


def get_num_threads() -> int:
    """How many threads a call may use."""
    return _native.get_num_threads()


def code_path() -> str:
    """The instruction set in use, as "avx2". The environment's RETAIN_CODE_PATH can choose it."""
    return _native.code_path()

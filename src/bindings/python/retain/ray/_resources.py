"""What Ray must set aside for a process that runs a model."""

from typing import Any

from .. import _native
from .._arguments import choice, integer
from .._model import Backend


def resources(threads: int, backend: Backend) -> dict[str, Any]:
    wanted = {"num_cpus": integer("threads", threads, least=1)}
    if choice("backend", backend, _native.Backend) == _native.Backend.cuda:
        wanted["num_gpus"] = 1
    return wanted

"""Past one machine, on Ray. It needs the package's extra, retain[ray]."""

try:
    import ray.data
    import ray.serve  # noqa: F401
except ImportError as error:
    raise ImportError(f"retain.ray needs the package's extra, retain[ray]: {error}") from error

from ._application import application
from ._scoring import score

__all__ = ["application", "score"]

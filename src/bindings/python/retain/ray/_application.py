"""A Ray Serve application: gateways that take HTTP, and replicas behind them that compute."""

import os
from collections.abc import Iterable
from pathlib import Path

from ray import serve
from ray.serve.config import RequestRouterConfig

from .. import _native
from .._arguments import PathLike, file_name, integer, text, wrong_type
from .._model import Backend, portable_path
from ._access import Access
from ._gateway import Gateway
from ._replica import Replica
from ._resources import resources

# A conversation stays with its replica while others come and go, and moves on if that is full.
_ROUTER = "ray.serve.experimental.consistent_hash_router.ConsistentHashRouter"
# Beyond the requests that have a place, so that a gateway can still refuse at once.
_SPARE_CONNECTIONS = 192


def application(
    model: PathLike,
    state_dir: PathLike,
    *,
    replicas: int = 2,
    threads: int = 1,
    backend: Backend = "cpu",
    gateways: int = 1,
    parallel: int = _native.most_live,
    queue: int = _native.most_queued,
    memory_bytes: int = _native.memory_bytes,
    disk_bytes: int = _native.disk_bytes,
    allow_hosts: Iterable[str] = (),
) -> serve.Application:
    """The API of `retain serve`, for `ray.serve.run`. Every node must find `model` and `state_dir`,
    to which each state is written before its reply ends.

    Each of the `replicas` takes `threads` CPUs, and one GPU if `backend` is "cuda". It works on
    `parallel` requests, and keeps `memory_bytes` of states. At each of the `gateways`, `queue` more
    requests may wait. All share the `disk_bytes`. The keys are those in RETAIN_API_KEY at the time
    of this call, and without any only the loopback is served. `allow_hosts` are the names that
    clients use.
    """
    if isinstance(allow_hosts, str) or not isinstance(allow_hosts, Iterable):
        raise wrong_type("allow_hosts", "a list of str", allow_hosts)
    if not file_name("state_dir", state_dir):
        raise _native.Error("state_dir needs a folder, but its name is empty")
    names = [text("allow_hosts", name) for name in allow_hosts]
    access = Access(os.environ.get("RETAIN_API_KEY", ""), names)
    replica = serve.deployment(
        Replica,
        num_replicas=integer("replicas", replicas, least=1),
        ray_actor_options=resources(threads, backend),
        max_ongoing_requests=integer("parallel", parallel, least=1),
        max_queued_requests=integer("queue", queue, least=1),
        request_router_config=RequestRouterConfig(request_router_class=_ROUTER),
    )
    gateway = serve.deployment(
        Gateway,
        num_replicas=integer("gateways", gateways, least=1),
        ray_actor_options={"num_cpus": 0},
        max_ongoing_requests=replicas * parallel + queue + _SPARE_CONNECTIONS,
        max_queued_requests=_SPARE_CONNECTIONS,
    )
    cache = {
        "directory": Path(state_dir).absolute(),
        "memory_bytes": integer("memory_bytes", memory_bytes),
        "disk_bytes": integer("disk_bytes", disk_bytes),
        "tenants": access.tenants,
    }
    return gateway.bind(
        replica.bind(portable_path("model", model), threads, backend, parallel, cache), access
    )

"""A cluster of two nodes, with one CPU each, that never looks beyond the loopback."""

import os
import tempfile

import pytest

# Ray reads these as it is imported.
os.environ |= {
    # Or it finds its own address by pointing a socket at 8.8.8.8, and listens there.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "no_proxy": "*",
    # A loaded machine is not a dead one.
    "RAY_raylet_start_wait_time_s": "300",
    "RAY_worker_register_timeout_seconds": "300",
    "RAY_health_check_failure_threshold": "100",
    "RAY_memory_monitor_refresh_ms": "0",
    "RAY_SERVE_QUEUE_LENGTH_RESPONSE_DEADLINE_S": "30",
    "RAY_SERVE_MAX_QUEUE_LENGTH_RESPONSE_DEADLINE_S": "30",
    # Less to start and to stop.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_enable_metrics_collection": "0",
    "OMP_NUM_THREADS": "1",
}

import ray
from ray.cluster_utils import Cluster

NODE = {
    "num_cpus": 1,
    "node_ip_address": "127.0.0.1",
    "resources": {"TPU": 0},  # On finding one, it would ask a metadata server for its kind.
    "object_store_memory": 100 << 20,
}


@pytest.fixture(scope="session")
def cluster():
    def listen_on_the_loopback():
        """Each of Serve's replicas would open a port on every address. Nested, it pickles whole."""
        from ray._common import tls_utils

        add_port = tls_utils.add_port_to_grpc_server
        tls_utils.add_port_to_grpc_server = lambda server, at: add_port(
            server, at.replace("[::]", "127.0.0.1")
        )

    # Not pytest's folder, whose name is too long for a socket.
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_TMPDIR", folder)
        # Even with the dashboard and the statistics off, this process asks three clouds' metadata
        # servers where it is.
        patch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
        nodes = Cluster()
        try:
            nodes.add_node(**NODE, include_dashboard=False, no_monitor=True)
            nodes.add_node(**NODE)
            in_workers = {"worker_process_setup_hook": listen_on_the_loopback}
            ray.init(nodes.address, log_to_driver=False, runtime_env=in_workers)
            assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"] * 2
            yield
        finally:
            ray.shutdown()
            nodes.shutdown()

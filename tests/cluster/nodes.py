"""A real Ray cluster of two nodes that talks to nothing but the loopback interface.

By default Ray reaches out in four ways, each switched off here:

- It reports usage statistics.
- Its API server asks the cloud metadata addresses where it runs, even with the statistics and the
  dashboard off. No setting stops that, so that server is not started.
- It asks Google's metadata host about anything in /dev that looks like a TPU.
- It finds its own address by connecting a socket to a public DNS server.
"""

import os
import secrets
from pathlib import Path

_cluster = None


def environment(folder):
    """For the nodes, their workers and every driver. Ray reads some of it when it is imported."""
    return {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name: use loopback, on Linux too.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),  # Or it would write one in the user's home.
        "RAY_TMPDIR": folder,
        "NEAT_RUNTIME_DIR": f"{folder}/neat",
        "ORT_DISABLE_TELEMETRY": "1",
        "PYTHONPATH": str(Path(__file__).resolve().parents[1]),
    }


def start(variables):
    """Call this in a process that has not imported Ray. It returns the cluster's address."""
    global _cluster
    os.environ.pop("RAY_ADDRESS", None)
    os.environ.update(variables)
    from ray._private import node, ray_constants
    from ray.cluster_utils import Cluster

    # Should a new Ray rename these, fail before anything starts.
    assert not ray_constants.ENABLE_RAY_CLUSTER
    assert "start_api_server" in node.Node.start_head_processes.__code__.co_names
    node.Node.start_api_server = lambda *_, **__: None

    _cluster = Cluster()
    # A dead node is noticed in seconds. A slow one still has the usual time to answer.
    checks = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
    add("head", _system_config=checks, no_monitor=True, include_log_monitor=False)
    add("second")
    return _cluster.address


def add(name, **options):
    from ray._private.accelerators import get_all_accelerator_resource_names

    # An accelerator whose count is given is not looked for.
    absent = dict.fromkeys(get_all_accelerator_resource_names() - {"GPU"}, 0)
    _cluster.add_node(
        node_ip_address="127.0.0.1",
        include_dashboard=False,
        num_cpus=1,
        num_gpus=0,
        resources={name: 1, **absent},
        object_store_memory=80 << 20,
        **options,
    )


def second_id():
    (second,) = _cluster.worker_nodes
    return second.node_id


def kill_second():
    (second,) = _cluster.worker_nodes
    _cluster.remove_node(second, allow_graceful=False)


def stop():
    import ray

    ray.shutdown()
    if _cluster:
        _cluster.shutdown()

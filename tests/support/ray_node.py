"""Joins one more node to the tests' cluster, as `ray.cluster_utils` does: ADDRESS CORES GPUS.

`ray start --address` wants RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER on, and the tests keep that off.
"""

import signal
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams

settings = RayParams(
    gcs_address=sys.argv[1],
    node_ip_address="127.0.0.1",
    num_cpus=int(sys.argv[2]),
    num_gpus=int(sys.argv[3]),
    object_store_memory=100_000_000,
    include_log_monitor=False,
    node_manager_port=0,
    min_worker_port=0,
    max_worker_port=0,
)
settings.dashboard_agent_listen_port = None
node = Node(settings, head=False)
print("Ray runtime started.")
signal.pause()

"""Runs one Ray node on loopback until standard input closes. It takes RayParams as JSON.

`ray start --head` always starts a process that asks clouds' metadata servers where it is, and
reports that usage statistics are off. This starts the same node without that process.
"""

import json
import os
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams

given = json.loads(sys.argv[1])
os.sched_setaffinity(0, {given.pop("core")})
Node.start_api_server = lambda *_, **__: None
parameters = RayParams(
    node_ip_address="127.0.0.1",
    num_cpus=2,
    object_store_memory=80 << 20,
    include_dashboard=False,
    include_log_monitor=False,
    no_monitor=True,
    **given,
)
node = Node(parameters, head="gcs_address" not in given)
print(json.dumps({"id": node.node_id, "address": node.gcs_address}), flush=True)
sys.stdin.read()

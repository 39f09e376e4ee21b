"""A real Ray cluster of two nodes on loopback. Prints its address, and kills the second node on a line of input."""

import sys

from ray.cluster_utils import Cluster

from fleet_agent.cluster.connection import without_api_server

with without_api_server():
    cluster = Cluster(initialize_head=True, head_node_args={"include_dashboard": False})
second = cluster.add_node()
print(cluster.address, flush=True)
for _ in sys.stdin:
    cluster.remove_node(second, allow_graceful=False)
    print("killed", flush=True)
cluster.shutdown()

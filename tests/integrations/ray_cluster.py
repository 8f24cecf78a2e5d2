"""A Ray cluster of two nodes with one CPU each. It prints where it is, and stops when its input ends."""

import json
import sys

from ray.cluster_utils import Cluster

cluster = Cluster()
try:
    each = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100 * 2**20}
    nodes = [cluster.add_node(**each, include_dashboard=False), cluster.add_node(**each)]
    raylets = [node.all_processes["raylet"][0].process.pid for node in nodes]
    print(json.dumps({"address": cluster.address, "raylets": raylets}), flush=True)
    sys.stdin.read()
finally:
    cluster.shutdown()

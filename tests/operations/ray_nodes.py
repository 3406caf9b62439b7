"""Runs a Ray cluster until standard input closes: a head without CPUs or GPUs, and two nodes that declare four GPUs.

Its first line of output is the address, and the process id of the last node's raylet. Argument: the client port.
"""

import sys

from ray.cluster_utils import Cluster

if __name__ == "__main__":
    small = {"object_store_memory": 100 << 20}
    head = {"num_cpus": 0, "include_dashboard": False, "ray_client_server_port": int(sys.argv[1])}
    cluster = Cluster(initialize_head=True, head_node_args=small | head)
    nodes = [cluster.add_node(num_cpus=8, num_gpus=4, **small) for _ in range(2)]
    print(cluster.address, nodes[-1].all_processes["raylet"][0].process.pid, flush=True)
    sys.stdin.read()

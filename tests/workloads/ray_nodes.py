"""Prints, by the address of each Ray node, the variables that a worker there has."""

import json
import os

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy


@ray.remote
def variables():
    return {name: os.getenv(name) for name in ("VLLM_HOST_IP", "NCCL_SOCKET_IFNAME")}


def ask(node):
    there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
    return ray.get(variables.options(scheduling_strategy=there).remote())


ray.init(address="auto")
print(json.dumps({node["NodeManagerAddress"]: ask(node) for node in ray.nodes()}))

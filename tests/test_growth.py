"""Guards against steps that grow faster than the job, by counting work rather than timing it."""

import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.process import DEADLINE
from harness.workloads import ROOT

SHAPES = ["healthy", "routed", "faulty"]


def planner(nodes, shape, *wrapper):
    command = [*wrapper, ROOT / "target/debug/railcheck-bench", "planner", str(nodes), shape]
    return subprocess.run(command, check=True, capture_output=True, text=True, timeout=3 * DEADLINE)


def instructions(nodes, shape, core):
    # On one core the planner starts no threads, whose waiting would be counted too.
    one_core = ["taskset", "--cpu-list", str(core)]
    counter = [
        *one_core,
        "valgrind",
        "--tool=cachegrind",
        "--cache-sim=no",
        "--cachegrind-out-file=/dev/null",
    ]
    count = re.search(r"I\s+refs:\s+([\d,]+)", planner(nodes, shape, *counter).stderr)
    return int(count[1].replace(",", ""))


@pytest.mark.parametrize("shape", SHAPES)
def test_a_node_costs_as_much_in_a_large_job_as_in_a_small_one(shape):
    # From 400 nodes on, a faulty cluster has every kind of fault.
    sizes, cores = (400, 800, 1600), os.sched_getaffinity(0)
    with ThreadPoolExecutor() as pool:
        places = (min(cores), min(cores), max(cores))
        small, middle, large = pool.map(instructions, sizes, [shape] * 3, places)
    early, late = (middle - small) / 400, (large - middle) / 800
    # Sorting adds under 1%. One step of 200 instructions for each pair of nodes would add 5%.
    assert late / early < 1.03


def test_what_one_node_is_sent_does_not_grow_with_the_job():
    # At both sizes, every list of faulty nodes is long enough to have been capped.
    runs = (planner(nodes, "faulty") for nodes in (14_000, 28_000))
    small, large = (json.loads(run.stdout)["bytes_to_a_node"] for run in runs)
    assert large < small + 50

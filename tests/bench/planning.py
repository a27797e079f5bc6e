"""The planner on large clusters, with no network."""

import statistics
import sys

from bench.measure import RELEASED, REPEATS, compare, goal, load, report, usage
from harness.cluster import Cluster

LARGE, SMALL, LARGEST = 16_384, 1_638, 160_000
PARSE = "import json, os, sys; json.load(open(sys.argv[1])); os._exit(0)"


def saved_inventories(cluster: Cluster) -> None:
    host = cluster.add_host("head")
    for shape in ("healthy", "routed", "faulty"):
        medians = {}
        for size in (SMALL, LARGE):
            host.sh(f"railcheck-bench inventories {size} {shape} >nodes.json")
            plan = ["railcheck", "plan", "--format=json", "nodes.json"]
            runs = [usage(host, *plan) for _ in range(REPEATS)]
            medians[size] = statistics.median(run.seconds for run in runs), runs[0].mib
        peer = [usage(host, sys.executable, "-c", PARSE, "nodes.json") for _ in range(3)]
        time, memory = (
            large / small for large, small in zip(medians[LARGE], medians[SMALL], strict=True)
        )
        what = f"`plan` on {LARGE:,} saved {shape} nodes"
        seconds = [[run.seconds for run in own] for own in (runs, peer)]
        compare(what, seconds[0], "Python's `json`, parsing alone", seconds[1], times_faster=1)
        lines = len(host.run("railcheck", "plan", "nodes.json").splitlines())
        report("its peak memory, and its text report", f"{runs[0].mib:.0f} MiB, {lines} lines")
        report(
            f"against {SMALL:,} nodes",
            f"{time:.1f} times the time, {memory:.1f} times the memory",
            goal("15 times", max(time, memory) <= 15),
        )


def in_memory(cluster: Cluster) -> None:
    host = cluster.add_host("head")
    for shape in ("healthy", "faulty"):
        ours, theirs = [], []
        for _ in range(3):
            ours.append(load(host, "planner", LARGEST, shape))
            theirs.append(load(host, "planner", LARGEST, shape, programs=RELEASED)["seconds"])
        what = f"the planner alone on {LARGEST:,} {shape} nodes"
        for part, title in [("seconds", what), ("after_outlines", "the same, given the outlines")]:
            compare(title, [run[part] for run in ours], "railcheck 0.1.0", theirs, times_faster=3)

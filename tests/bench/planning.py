"""The planner on large clusters, with no network."""

import statistics
import sys

from bench.measure import REPEATS, load, report, spread, usage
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
        report(
            f"plan, {LARGE} {shape} nodes",
            f"{spread(r.seconds for r in runs)}, {runs[0].mib:.0f} MiB",
        )
        report(
            f"  against {SMALL} nodes", f"{time:.1f} times the time, {memory:.1f} times the memory"
        )
        report("  Python's json, parsing alone", spread(run.seconds for run in peer))
        report(
            "  lines in the text report",
            str(len(host.run("railcheck", "plan", "nodes.json").splitlines())),
        )


def in_memory(cluster: Cluster) -> None:
    host = cluster.add_host("head")
    runs = [load(host, "planner", LARGEST, "healthy") for _ in range(3)]
    report(f"the planner alone, {LARGEST} nodes", spread(run["seconds"] for run in runs))

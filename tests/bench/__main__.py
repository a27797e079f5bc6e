"""Prints the table of docs/performance.md: `make bench`, or `make bench ONLY="plan idle"`.

Everything runs on namespace hosts, which have no route out.
"""

import resource
import sys
import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from bench import faults, fleet, health, logs, over_ssh, planning, small_job
from bench.measure import PROGRAMS, report
from harness.cluster import Cluster

BENCHMARKS: dict[str, Callable[[Cluster], None]] = {
    "run": small_job.run_on_eight_hosts,
    "run64": small_job.run_on_64_hosts,
    "launch": over_ssh.launch_on_eight_hosts,
    "faults": faults.silent_faults,
    "round": small_job.round_of_connected_nodes,
    "fleet": fleet.in_plain_text,
    "tls": fleet.with_tls,
    "probed": fleet.probed,
    "idle": fleet.idle_agent,
    "health": health.of_one_node,
    "plan": planning.saved_inventories,
    "planner": planning.in_memory,
    "diagnose": logs.large_logs,
}


def main(names: list[str]) -> None:
    if unknown := set(names) - BENCHMARKS.keys():
        sys.exit(f"no benchmark {', '.join(unknown)}; there are {', '.join(BENCHMARKS)}")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    print("| work | result | target |\n|---|---|---|")
    for name in names or BENCHMARKS:
        report(f"**{name}**")
        with (
            tempfile.TemporaryDirectory() as folder,
            closing(Cluster(Path(folder), PROGRAMS)) as cluster,
        ):
            BENCHMARKS[name](cluster)


main(sys.argv[1:])

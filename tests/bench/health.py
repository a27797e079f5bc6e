"""One node's own health check."""

import statistics

from bench.measure import goal, report, spread
from harness.cards import Cards
from harness.cluster import Cluster

RUNS = 21
TIMED = f"""
TIMEFORMAT=%R
for run in $(seq {RUNS}); do time railcheck health --expect layout.toml >/dev/null; done
"""


def of_one_node(cluster: Cluster) -> None:
    host = cluster.add_host("gpu1")
    host.attach(cluster.add_network("lan"), "eth0", "10.1.0.1/24")
    Cards(host, 8)
    host.run("railcheck", "health", "--save", "layout.toml")
    seconds = list(map(float, host.start("bash", "-ec", TIMED).expect(0).stderr.split()))
    target = goal("0.1 s", statistics.median(seconds) < 0.1)
    report("`railcheck health` on 8 cards, with a layout", spread(seconds), target)

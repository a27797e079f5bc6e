"""One node's own health check."""

from bench.measure import report, spread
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
    seconds = host.start("bash", "-ec", TIMED).expect(0).stderr.split()
    report("railcheck health, 8 cards and a layout", spread(map(float, seconds)))

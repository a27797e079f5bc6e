"""How long a fault that makes no sound holds up a job."""

import time
from pathlib import Path

from bench.measure import PROGRAMS, RELEASED, REPEATS, compare
from harness.cluster import Cluster
from harness.links import cable
from harness.verdicts import RENDEZVOUS_PORT, blamed, joining, verdict

OPENING = "tcp flags == syn"
FIREWALL = f"{OPENING} tcp dport != {RENDEZVOUS_PORT} drop"


def silent_faults(cluster: Cluster) -> None:
    hosts = cable(cluster, [cluster.add_network("risky", mtu=9000)] * 4, risky_mtu=9000)
    culprit = hosts[2]

    def seconds(programs: Path, finding: str, code: int) -> float:
        started = time.monotonic()
        command = [f"{programs}/railcheck", "env", "--format=json"]
        result = verdict([host.start(*command, *joining(hosts, host)) for host in hosts], code)
        assert blamed(result)[finding] == [culprit.name], result
        return time.monotonic() - started

    def measure(what: str, finding: str, code: int = 0) -> None:
        ours, theirs = [], []
        for _ in range(REPEATS):
            ours.append(seconds(PROGRAMS, finding, code))
            theirs.append(seconds(RELEASED, finding, code))
        compare(what, ours, "railcheck 0.1.0", theirs, times_faster=2)
        culprit.sh("nft flush ruleset")

    culprit.firewall(f"iifname risky {FIREWALL}")
    measure("a firewall on one of two networks", "probe-failed")
    culprit.firewall(FIREWALL)
    measure("a firewall on both, which is refused", "probe-failed", code=3)
    culprit.firewall(f"oifname risky {OPENING} drop", hook="output")
    measure("a one-way block", "probe-failed")
    cluster.switch.sh(f"ip link set {culprit.name}-risky mtu 1500")
    measure("an MTU black hole", "mtu-mismatch")

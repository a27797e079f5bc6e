"""Healthy jobs on starved nodes and queued links are never refused."""

import json
import os
import random
import statistics
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from harness.slowness import fill_queue, slow_round
from harness.verdicts import blamed

ROUNDS = int(os.environ.get("RAILCHECK_TEST_ROUNDS", "2000"))
AT_ONCE = 40
# A starved node runs for this many seconds in that many.
SHARES = [(0.01, 1.1), (0.004, 0.4), (0.05, 2.0), (0.02, 0.1)]
KINDS = ["starved", "queued", "starved and queued"]


def three_hosts(cluster, name):
    network = cluster.add_network(name)
    hosts = [cluster.add_host(f"{name}{number}") for number in (1, 2, 3)]
    for number, host in enumerate(hosts, start=1):
        host.attach(network, "eth0", f"10.{len(cluster.networks)}.0.{number}/24")
    return hosts


def test_no_healthy_round_is_refused(cluster):
    free, queued = three_hosts(cluster, "free"), three_hosts(cluster, "queued")
    for host in queued[1:]:
        fill_queue(host, "eth0", queued[0].address)

    def play(number):
        dice, kind, start = random.Random(number), KINDS[number % len(KINDS)], time.monotonic()
        starved = {dice.randrange(3): dice.choice(SHARES)} if "starved" in kind else {}
        processes = slow_round(queued if "queued" in kind else free, number, starved)
        if any(process.wait().code for process in processes):
            return kind, f"round {number} failed: {processes}", time.monotonic() - start
        result = json.loads(processes[0].stdout)
        return kind, " ".join([result["evidence"], *blamed(result)]), time.monotonic() - start

    with ThreadPoolExecutor(AT_ONCE) as pool:
        rounds = list(pool.map(play, range(ROUNDS)))
    for kind in KINDS:
        endings, times = zip(*(rest for of, *rest in rounds if of == kind), strict=True)
        counts = dict(Counter(ending[:40] for ending in endings))
        print(
            f"\n{kind}: {counts}, median {statistics.median(times):.1f} s, most {max(times):.1f} s"
        )
    assert [ending for kind, ending, _ in rounds if kind == "starved" and "slow" in ending] == []
    assert [ending for _, ending, _ in rounds if "failed" in ending or "mtu" in ending] == []

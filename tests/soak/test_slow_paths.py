"""The default probe always finds a slow or lossy link, and never takes busy cores for one."""

import json
import os
import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.daemons import start_fleet
from harness.links import iperf3_gbps, lose_a_fifth, rates, slow_ports, throttle, throttle_one
from harness.slowness import slow_round
from harness.verdicts import start_round, verdict

RUNS = 20
HEALTHY_RUNS = 200
# A starved node runs for this many seconds in that many.
SHARES = [(0.01, 1.1), (0.004, 0.4), (0.02, 0.1), (0.002, 0.02)]


def assert_always_blamed(hosts, culprit):
    found, times = [], []
    for _ in range(RUNS):
        start = time.monotonic()
        found.append(slow_ports(verdict(start_round(hosts))))
        times.append(time.monotonic() - start)
    print(f"\nmedian {statistics.median(times):.1f} s, most {max(times):.1f} s")
    assert found == [[(culprit.name, culprit.interface)]] * RUNS


@pytest.mark.parametrize("usual_mbit", [100, 1000])
def test_a_link_at_a_tenth_is_always_blamed(cluster, hosts, login, usual_mbit):
    throttle_one(cluster, [*hosts, login], hosts[1], usual_mbit)
    assert_always_blamed([*hosts, login], hosts[1])


def test_a_link_that_loses_a_fifth_is_always_blamed(hosts):
    lose_a_fifth(hosts[2])
    assert_always_blamed(hosts, hosts[2])


def test_starved_cores_raise_nothing(cluster):
    """Each of the rounds at once has hosts of its own, and half of those have shaped links."""
    groups = []
    for group in range(10):
        network = cluster.add_network(f"lan{group}")
        groups.append([cluster.add_host(f"g{group}n{number}") for number in (1, 2, 3)])
        for number, host in enumerate(groups[-1], start=1):
            host.attach(network, "eth0", f"10.{group}.0.{number}/24")
            if group % 2:
                throttle(cluster, host, 1000)
    for _ in os.sched_getaffinity(0):
        cluster.switch.start("sh", "-c", "while :; do :; done")

    def play(group):
        found = []
        for number in range(group, HEALTHY_RUNS, len(groups)):
            dice = random.Random(number)
            starved = {dice.randrange(3): dice.choice(SHARES)} if dice.random() < 0.5 else {}
            findings = verdict(slow_round(groups[group], number, starved))["findings"]
            found += [finding for finding in findings if finding["severity"] != "info"]
        return found

    with ThreadPoolExecutor(len(groups)) as pool:
        assert [found for own in pool.map(play, range(len(groups))) for found in own] == []


@pytest.mark.parametrize("mbit", [50, 500])
def test_bandwidth_is_within_15_percent_of_iperf3(cluster, hosts, login, mbit):
    env = start_fleet(login, hosts)
    throttle(cluster, hosts[1], mbit)
    command = ["railcheck", "check", "n[1-2]", "--probe=bandwidth", "--format=json"]
    ours, theirs = [], []
    for _ in range(5):
        ours.append(rates(json.loads(login.run(*command, env=env)))["n2"]["send_gbps"])
        theirs.append(iperf3_gbps(hosts[1], hosts[0]))
    print(f"\nrailcheck {ours}, iperf3 {[round(rate, 3) for rate in theirs]} Gb/s")
    assert statistics.median(ours) == pytest.approx(statistics.median(theirs), rel=0.15)

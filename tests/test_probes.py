"""Faults that no inventory shows, on hosts with two networks. The rendezvous is on `safe`, and the
faults are on `risky`, which inference alone would use."""

import pytest

from harness.daemons import start_fleet
from harness.links import cable
from harness.process import expect_all, wait_until
from harness.slowness import starve
from harness.verdicts import RENDEZVOUS_PORT, blamed, joining, start_round, verdict

OPENING = "tcp flags == syn"


@pytest.fixture
def hosts(cluster):
    return cable(cluster, [cluster.add_network("risky")] * 4)


def networks(result):
    """The interfaces that any node's libraries are given."""
    settings = (node["env"] for node in result["nodes"])
    lists = (f"{env['NCCL_SOCKET_IFNAME']},{env['GLOO_SOCKET_IFNAME']}" for env in settings)
    return {name for names in lists for name in names.lstrip("=").split(",")}


def assert_only_probes_avoid_it(hosts, code, culprits):
    inferred = verdict(start_round(hosts, "--probe=off"))
    assert (inferred["evidence"], "risky" in networks(inferred)) == ("inferred", True)
    result = verdict(start_round(hosts))
    assert (result["evidence"], networks(result)) == ("probed", {"safe"})
    assert blamed(result) == {code: culprits}


def test_a_healthy_job_is_probed_on_all_pairs_and_leaves_no_socket_behind(hosts):
    result = verdict(start_round(hosts))
    assert (result["evidence"], result["coverage"], blamed(result)) == ("probed", "all-pairs", {})
    assert networks(result) == {"risky", "safe"}
    look = ["--", "sh", "-c", "ls -l /proc/$$/fd"]
    jobs = expect_all(
        host.start("railcheck", "run", *joining(hosts, host), *look) for host in hosts
    )
    assert not any("socket" in job.stdout for job in jobs)


def test_a_firewall_that_lets_in_only_the_rendezvous(hosts):
    hosts[2].firewall(f"iifname risky {OPENING} tcp dport != {RENDEZVOUS_PORT} drop")
    assert_only_probes_avoid_it(hosts, "probe-failed", ["n3"])


@pytest.mark.parametrize("action", ["drop", "reject"])
def test_a_block_on_connections_from_one_node(hosts, action):
    hosts[1].firewall(f"oifname risky {OPENING} {action}", hook="output")
    assert_only_probes_avoid_it(hosts, "probe-failed", ["n2"])


def test_an_mtu_black_hole_at_one_switch_port(cluster):
    hosts = cable(cluster, [cluster.add_network("risky", mtu=9000)] * 4, risky_mtu=9000)
    cluster.switch.sh("ip link set n4-risky mtu 1500")
    assert_only_probes_avoid_it(hosts, "mtu-mismatch", ["n4"])


def test_an_mtu_black_hole_in_the_whole_switch(cluster):
    hosts = cable(cluster, [cluster.add_network("risky", mtu=1500)] * 3, risky_mtu=9000)
    assert_only_probes_avoid_it(hosts, "mtu-mismatch", ["n1", "n2", "n3"])


def test_two_unconnected_networks_with_one_subnet(cluster):
    left, right = cluster.add_network("left"), cluster.add_network("right")
    hosts = cable(cluster, [left, right, left, left, right])
    assert_only_probes_avoid_it(hosts, "probe-failed", ["n2", "n5"])


def test_with_no_network_left_the_job_is_refused_and_does_not_start(hosts):
    hosts[2].firewall(f"{OPENING} tcp dport != {RENDEZVOUS_PORT} drop")
    result = verdict(start_round(hosts), code=3)
    assert blamed(result)["probe-failed"] == ["n3"]
    assert result["alternative"]["exclude"] == ["n3"]
    command = ["--", "echo", "started"]
    jobs = (host.start("railcheck", "run", *joining(hosts, host), *command) for host in hosts)
    assert [job.stdout for job in expect_all(jobs, code=3)] == [""] * len(hosts)


def test_traffic_that_arrives_by_another_interface_is_noticed(hosts):
    # A rule that goes by protocol is one that an inventory leaves out.
    for host in hosts:
        host.sh("for it in /proc/sys/net/ipv4/conf/*/rp_filter; do echo 0 >$it; done")
    hosts[3].sh("ip route add 10.1.0.0/24 dev safe table 9; ip rule add ipproto tcp lookup 9")
    assert blamed(verdict(start_round(hosts))) == {"route-mismatch": ["n4"]}


@pytest.mark.parametrize("prefix", ["fd00", "fe80"])
def test_ipv6_alone(cluster, prefix):
    network, meeting = cluster.add_network("six"), cluster.add_network("meeting")
    for number in (1, 2):
        host = cluster.add_host(f"n{number}")
        host.attach(meeting, "meeting", f"10.2.0.{number}/24")
        host.attach(network, "six", f"{prefix}::{number}/64")
        host.sh(f"ip address flush dev six; ip address add {prefix}::{number}/64 dev six nodad")
    result = verdict(start_round(cluster.hosts, "--exclude=meeting"))
    assert (result["evidence"], networks(result)) == ("probed", {"six"})
    assert not {"probe-failed", "route-mismatch"} & set(blamed(result))


def test_check_has_the_agents_probe(hosts):
    env = start_fleet(hosts[0], hosts)

    def check(*flags):
        return hosts[0].start("railcheck", "check", "n[1-4]", "--format=json", *flags, env=env)

    wait_until(lambda: check("--probe=off").wait().code == 0, "the agents")
    hosts[2].firewall("iifname risky drop")
    result = verdict([check("--timeout=1m")])
    assert (result["evidence"], blamed(result)) == ("probed", {"probe-failed": ["n3"]})


def test_five_percent_packet_loss_does_not_change_the_plan(hosts):
    healthy = verdict(start_round(hosts))
    for host in hosts:
        host.firewall("iifname != lo numgen random mod 100 < 5 counter drop")
    for _ in range(5):
        result = verdict(start_round(hosts))
        assert result["nodes"] == healthy["nodes"]
        # This much loss is just where the warning begins.
        assert set(blamed(result)) <= {"slow-path"}
    assert any("counter packets 0 " not in host.sh("nft list ruleset") for host in hosts)


def test_a_starved_node_does_not_change_the_plan(hosts):
    healthy = verdict(start_round(hosts))
    processes = start_round(hosts)
    starve(processes[2], runs=0.004, every=0.4)
    result = verdict(processes)
    assert (result["nodes"], blamed(result)) == (healthy["nodes"], {})

"""Links that connect and crawl: the default probe, and `--probe bandwidth`."""

import json
import re

import pytest

from harness.daemons import start_fleet
from harness.links import lose_a_fifth, rates, slow_ports, throttle, throttle_one
from harness.process import expect_all
from harness.slowness import slow_round
from harness.verdicts import blamed, joining, start_round, verdict

BANDWIDTH = "--probe=bandwidth"
BAR = re.compile(r"the bandwidth test \[[#-]{24}\] \d+ of \d+ rounds")


def test_a_link_at_a_tenth_is_blamed_and_the_plan_stays(cluster, hosts):
    healthy = verdict(start_round(hosts))
    throttle_one(cluster, hosts, hosts[1], 100)
    result = verdict(start_round(hosts))
    assert slow_ports(result) == [("n2", "ens5")]
    assert blamed(result) == blamed(healthy) | {"slow-path": ["n2"]}
    assert result["nodes"] == healthy["nodes"]


def test_a_crawling_link_in_a_job_of_two_names_both(cluster, hosts):
    throttle(cluster, hosts[1], 10)
    assert blamed(verdict(start_round(hosts[:2])))["slow-path"] == ["n1", "n2"]


def test_a_lossy_link_is_blamed_and_refuses_only_who_asks(hosts):
    lose_a_fifth(hosts[2])
    assert slow_ports(verdict(start_round(hosts))) == [("n3", "enp3s0")]
    assert "slow-path" in blamed(verdict(start_round(hosts, "--deny=slow-path"), code=3))


def test_a_node_that_hardly_runs_is_not_slow(hosts):
    assert slow_ports(verdict(slow_round(hosts, 0, {1: (0.004, 0.4)}))) == []


@pytest.mark.parametrize("probe", ["auto", "bandwidth"])
def test_a_stored_verdict_keeps_its_measurements_and_is_given_again(cluster, hosts, login, probe):
    env = start_fleet(login, hosts)
    throttle_one(cluster, hosts, hosts[1], 100)

    def railcheck(*words):
        return login.run("railcheck", *words, env=env)

    flags = ["--job=j", f"--probe={probe}", "--timeout=40s", "--format=json"]
    result = json.loads(railcheck("check", "n[1-3]", *flags))
    assert slow_ports(result) == [("n2", "ens5")]
    assert len(result.get("bandwidth", [])) == (3 if probe == "bandwidth" else 0)
    assert json.loads(railcheck("show", "j", "--format=json")) == result
    (login.folder / "j.json").write_text(railcheck("show", "j", "--export"))
    again = json.loads(railcheck("plan", "j.json", "--format=json"))
    assert again["findings"] == result["findings"]
    assert again.get("bandwidth") == result.get("bandwidth")


def test_checks_of_one_node_take_turns_and_show_their_progress(cluster, hosts, login):
    env = start_fleet(login, hosts)
    throttle_one(cluster, hosts, hosts[1], 100)
    command = ["railcheck", "check", "n[1-3]", BANDWIDTH, "--format=json"]
    for check in expect_all([login.start(*command, env=env) for _ in range(2)], 0):
        result = json.loads(check.stdout)
        assert {node: "slow" in port for node, port in rates(result).items()} == {
            "n1": False,
            "n2": True,
            "n3": False,
        }
        assert all("unmeasured" not in port for port in result["bandwidth"])
        assert max(rates(result)["n2"][f"{way}_gbps"] for way in ("send", "receive")) <= 0.012
        assert BAR.search(check.stderr)


def assert_measured(text):
    assert BAR.search(text)
    assert "warning[slow-path]: n2 has" in text
    rows = re.findall(r"^  (n\d) +[\d.]+ / [\d.]+( slow)?$", text, re.MULTILINE)
    assert rows == [("n1", ""), ("n2", " slow"), ("n3", "")], text


def test_run_shows_the_table_once_and_starts_the_command(cluster, hosts):
    throttle_one(cluster, hosts, hosts[1], 100)
    runs = [
        host.start("railcheck", "run", BANDWIDTH, *joining(hosts, host), "--", "echo", "started")
        for host in hosts
    ]
    assert [run.stdout for run in expect_all(runs, 0)] == ["started\n"] * 3
    assert_measured("".join(run.stderr for run in runs))


@pytest.mark.parametrize(
    "words",
    [["check", "--ssh", "n[1-3]", BANDWIDTH], ["launch", "n[1-3]", BANDWIDTH, "--", "true"]],
)
def test_bandwidth_over_ssh(cluster, ssh, hosts, login, words):
    ssh.connect(login, hosts)
    # This copies railcheck while the links are fast.
    login.run("railcheck", "check", "--ssh", "n[1-3]")
    throttle_one(cluster, hosts, hosts[1], 100)
    assert_measured(login.start("railcheck", *words).expect(0).output)


@pytest.mark.parametrize("probe", ["auto", "bandwidth"])
def test_packets_that_a_probe_itself_pushes_out_of_a_short_queue_are_no_loss(cluster, hosts, probe):
    shaper = "root tbf rate 50mbit burst 16kb limit 32kb"
    for host in hosts:
        cluster.switch.sh(f"tc qdisc add dev {host.name}-{host.interface} {shaper}")
    first, *_ = expect_all(start_round(hosts, f"--probe={probe}"), 0)
    assert "(dropped 0," not in cluster.switch.sh("tc -s qdisc show dev n2-ens5")
    assert slow_ports(json.loads(first.stdout)) == []

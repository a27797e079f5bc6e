"""The main job, on three hosts with real libraries and no launcher."""

import json
import re
import sys

import pytest

from harness import downloads
from harness.daemons import start_fleet
from harness.diagnosis import causes, possible_causes
from harness.process import expect_all
from harness.workloads import (
    FOLDER,
    ROOT,
    assert_gloo_dials_loopback,
    assert_summed,
    gloo_sum,
    torch_place,
    variables,
    wrapped,
)


def test_gloo_fails_alone(hosts):
    ranks = (host.start(*gloo_sum(), env=torch_place(hosts, host)) for host in hosts)
    assert possible_causes(hosts[0], assert_gloo_dials_loopback(ranks)) == ["hostname-unreachable"]


def test_gloo_sums_under_run(hosts):
    ranks = expect_all(
        host.start(*wrapped(hosts, host), *gloo_sum(), env=torch_place(hosts, host))
        for host in hosts
    )
    assert_summed("".join(rank.stdout for rank in ranks), 3)
    assert causes(hosts[0], *(rank.output for rank in ranks)) == []


def test_agents_and_check_choose_as_run_does(hosts):
    client = start_fleet(hosts[0], hosts)
    checked = hosts[1].run(
        "railcheck", "check", "n[1-3]", "--timeout=60s", "--format=json", env=client
    )
    ran = expect_all(host.start(*wrapped(hosts, host), "env") for host in hosts)

    for host, node, run in zip(hosts, json.loads(checked)["nodes"], ran, strict=True):
        assert node["control"] == {"interface": host.interface, "address": host.address}
        assert node["env"]["GLOO_SOCKET_IFNAME"] == host.interface
        assert node["env"].items() <= variables(run.stdout).items()


def test_an_absent_host_is_named_and_nothing_starts(hosts):
    present = expect_all(
        (
            host.start(*wrapped(hosts, host, "--timeout=5s"), "echo", "started")
            for host in hosts[:2]
        ),
        code=3,
    )
    for run in present:
        assert re.search(r"node-missing.*rank 2", run.stderr)
        assert run.stdout == ""


def test_check_names_a_host_without_an_agent(hosts):
    client = start_fleet(hosts[0], hosts[:2])
    hosts[0].run("railcheck", "check", "n[1-2]", "--timeout=60s", env=client)
    check = hosts[0].start("railcheck", "check", "n[1-3]", "--timeout=2s", env=client).expect(3)
    assert re.search(r"node-missing.*n3", check.stdout)


@pytest.mark.parametrize("version", downloads.NCCL_VERSIONS)
def test_nccl_takes_the_planned_interface(cluster, hosts, version):
    # NCCL passes docker0 over by itself, but prefers any name that starts with "ib".
    hosts[1].attach(cluster.add_network("storage"), "ib0", "10.9.0.2/24")
    env = {
        "LD_LIBRARY_PATH": downloads.nccl(version).parent,
        "NCCL_DEBUG": "INFO",
        "NCCL_DEBUG_SUBSYS": "ALL",
    }
    command = [sys.executable, FOLDER / "nccl_bootstrap.py"]

    def taken(output):
        return re.search(r"Bootstrap ?: Using (\S+):([\d.]+)", output).groups()

    assert taken(hosts[1].run(*command, env=env)) == ("ib0", "10.9.0.2")
    ran = expect_all(host.start(*wrapped(hosts, host), *command, env=env) for host in hosts)
    assert [taken(run.stdout) for run in ran] == [(it.interface, it.address) for it in hosts]


def test_a_python_launcher_gets_its_verdict_over_grpc(cluster, hosts):
    coordinator = start_fleet(hosts[0], hosts)["RAILCHECK_COORDINATOR"]
    (cluster.folder / "ssh").symlink_to(cluster.remote_shell())

    def launch(nodes):
        script = ROOT / "examples/launcher.py"
        show = ["sh", "-c", "echo $RANK $MASTER_ADDR $GLOO_SOCKET_IFNAME"]
        path = {"PATH": f"{cluster.folder}:{cluster.path}"}
        return hosts[2].start(sys.executable, script, coordinator, nodes, *show, env=path)

    started = sorted(launch("n[1-3]").expect(0).stdout.splitlines())
    assert started == [f"{rank} 10.1.0.1 {host.interface}" for rank, host in enumerate(hosts)]
    assert "INVALID_ARGUMENT" in launch("n[1-").expect(4).stderr

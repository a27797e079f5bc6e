"""Real torchrun, on two hosts whose names resolve to 127.0.1.1, with two workers each."""

import pytest

from harness import downloads
from harness.daemons import client_env, start_coordinator
from harness.diagnosis import causes, possible_causes
from harness.process import expect_all
from harness.service import ask
from harness.workloads import FOLDER, assert_summed

C10D = ["--rdzv-backend=c10d", "--rdzv-endpoint=10.1.0.1:29400", "--rdzv-id=7"]
SHOW = ["--no-python", "sh", "-c", "echo $RANK $MASTER_ADDR $GLOO_SOCKET_IFNAME"]


@pytest.fixture
def torchrun():
    return [downloads.torch() / "torchrun", "--nnodes=2", "--nproc-per-node=2"]


def test_nobody_hosts_c10d_alone(hosts, torchrun):
    agent = hosts[0].start(*torchrun, *C10D, "--rdzv-conf=read_timeout=1", *SHOW).expect(1)
    assert "The connection to the C10d store has failed" in agent.stderr
    assert "hostname-unreachable" in possible_causes(hosts[0], agent.output)


def test_c10d_sums_when_wrapped(hosts, torchrun):
    command = ["railcheck", "run", "--", *torchrun, *C10D, FOLDER / "gloo_sum.py"]
    agents = expect_all(host.start(*command) for host in hosts[:2])
    assert_summed("".join(agent.stdout for agent in agents), 4)
    assert causes(hosts[0], *(agent.output for agent in agents)) == []


def test_workers_agree_inside_torchrun(hosts, torchrun):
    inside = ["--master-addr=10.1.0.1", "--no-python", "railcheck", "run", "--", *SHOW[1:]]
    agents = expect_all(
        host.start(*torchrun, f"--node-rank={rank}", *inside) for rank, host in enumerate(hosts[:2])
    )
    shown = sorted("".join(agent.stdout for agent in agents).splitlines())
    assert shown == [f"{rank} 10.1.0.1 {hosts[rank // 2].interface}" for rank in range(4)]


def test_an_elastic_job_with_nowhere_to_meet_is_not_held_up(hosts):
    run = hosts[0].start("railcheck", "run", "--", "echo", "started", env={"PET_NNODES": "2:4"})
    assert run.expect(0).stdout == "started\n"
    assert "nothing was checked" in run.stderr


def test_two_jobs_of_one_user_keep_their_own_heads(hosts, login):
    start_coordinator(login)

    def start(host, head):
        command = [downloads.torch() / "torchrun", "--nnodes=2", "--rdzv-backend=c10d"]
        command += [f"--rdzv-endpoint={head.name}:29400", *SHOW]
        return host.start("railcheck", "run", "--", *command, env=client_env(login))

    # One node of each job comes first, and they must not be taken for a pair.
    heads = [hosts[0], hosts[2]]
    early = [start(head, head).wait_for("railcheck: ") for head in heads]
    late = [start(hosts[1], heads[0]), start(login, heads[1])]
    for head, pair in zip(heads, zip(early, late, strict=True), strict=True):
        members = {head.address, hosts[1].address if head is heads[0] else login.address}
        assert {agent.stdout.split()[1] for agent in expect_all(pair)} <= members
    assert len(ask(login, "jobs", env=client_env(login))["rounds"]) == 2


@pytest.fixture
def second_network(cluster, hosts):
    """One that the plan passes over."""
    network = cluster.add_network("second")
    for number, host in enumerate(hosts, start=1):
        host.attach(network, "second0", f"10.2.0.{number}/24")
        host.env["RAILCHECK_EXCLUDE"] = "second0"


def masters(hosts, address, env=None):
    command = [downloads.torch() / "torchrun", "--nnodes=2", f"--master-addr={address}"]
    agents = expect_all(
        host.start("railcheck", "run", "--", *command, f"--node-rank={rank}", *SHOW, env=env)
        for rank, host in enumerate(hosts[:2])
    )
    return [agent.stdout.split()[1] for agent in agents], agents[1].stderr


@pytest.mark.usefixtures("second_network")
def test_a_typed_master_is_replaced_only_if_some_node_cannot_reach_it(hosts, login):
    start_coordinator(login)
    assert masters(hosts, "10.2.0.1")[0] == ["10.2.0.1"] * 2
    assert masters(hosts, "10.2.0.1", client_env(login))[0] == ["10.2.0.1"] * 2

    hosts[0].firewall("iifname second0 reject")
    taken, said = masters(hosts, "10.2.0.1", client_env(login))
    assert taken == ["10.1.0.1"] * 2
    assert "not every node reaches n1 at 10.2.0.1, so torchrun meets at 10.1.0.1" in said

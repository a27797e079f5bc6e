"""Real torchrun, on two hosts whose names resolve to 127.0.1.1, with two workers each."""

import pytest

from harness import downloads
from harness.process import expect_all
from harness.workloads import FOLDER, assert_summed

C10D = ["--rdzv-backend=c10d", "--rdzv-endpoint=10.1.0.1:29400", "--rdzv-id=7"]
SHOW = ["--no-python", "sh", "-c", "echo $RANK $MASTER_ADDR $GLOO_SOCKET_IFNAME"]


@pytest.fixture
def torchrun():
    return [downloads.torch() / "torchrun", "--nnodes=2", "--nproc-per-node=2"]


def test_nobody_hosts_c10d_alone(hosts, torchrun):
    agent = hosts[0].start(*torchrun, *C10D, "--rdzv-conf=read_timeout=1", *SHOW).expect(1)
    assert "The connection to the C10d store has failed" in agent.stderr


def test_c10d_sums_when_wrapped(hosts, torchrun):
    command = ["railcheck", "run", "--", *torchrun, *C10D, FOLDER / "gloo_sum.py"]
    agents = expect_all(host.start(*command) for host in hosts[:2])
    assert_summed("".join(agent.stdout for agent in agents), 4)


def test_workers_agree_inside_torchrun(hosts, torchrun):
    inside = ["--master-addr=10.1.0.1", "--no-python", "railcheck", "run", "--", *SHOW[1:]]
    agents = expect_all(
        host.start(*torchrun, f"--node-rank={rank}", *inside) for rank, host in enumerate(hosts[:2])
    )
    shown = sorted("".join(agent.stdout for agent in agents).splitlines())
    assert shown == [f"{rank} 10.1.0.1 {hosts[rank // 2].interface}" for rank in range(4)]


def test_an_elastic_job_is_not_held_up(hosts):
    run = hosts[0].start("railcheck", "run", "--", "echo", "started", env={"PET_NNODES": "2:4"})
    assert run.expect(0).stdout == "started\n"
    assert "no peer was checked" in run.stderr

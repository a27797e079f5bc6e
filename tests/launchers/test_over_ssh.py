"""`railcheck launch` gives real launchers their places."""

import pytest

from harness.recipes import recipe
from harness.workloads import FOLDER, assert_summed

LAUNCH = "railcheck launch n1,n2 --"


@pytest.fixture
def run(cluster, ssh, pair, login):
    ssh.connect(login, pair)
    (login.folder / "hostfile").write_text("n1 slots=1\nn2 slots=1\n")

    def run(script, workload="gloo_sum.py"):
        (login.folder / "train.py").write_text((FOLDER / workload).read_text())
        job = login.start("sh", "-c", script, env={"PATH": cluster.path})
        return job.expect(0, timeout=400).stdout

    return run


def test_accelerate(run):
    assert_summed(run(recipe("Other launchers", "ssh")[0]), 2)


def test_accelerate_that_is_told_no_size(run):
    assert_summed(run(f"{LAUNCH} accelerate launch --multi_gpu --num_processes 2 train.py"), 4)


def test_deepspeed(run):
    assert_summed(run(f"{LAUNCH} deepspeed --hostfile hostfile --no_ssh train.py"), 2)


def test_fabric(run):
    assert_summed(run(f"{LAUNCH} fabric run --num-nodes 2 train.py", "lightning_sum.py"), 2)

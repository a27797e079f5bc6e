"""The recipes of docs/ssh.md, as they stand."""

import json
import shutil

import pytest

from harness import downloads
from harness.recipes import recipe
from harness.workloads import FOLDER, assert_summed


@pytest.fixture
def shell(cluster, ssh, hosts, login):
    """Runs a recipe where an environment with PyTorch is active, as it is on no host."""
    ssh.connect(login, hosts[:2])
    shutil.copy(FOLDER / "gloo_sum.py", login.folder / "train.py")
    env = {"PATH": f"{downloads.torch()}:{cluster.path}"}
    return lambda script: login.run("sh", "-ec", script, env=env)


def test_checking(shell, login):
    check, hostfile, export = recipe("Check some hosts", "ssh")
    assert "agreed" in shell(check)
    assert "agreed" in shell(hostfile)
    assert shell(export).count("agreed") == 2
    assert len(json.loads((login.folder / "hosts.json").read_text())) == 2


def test_launching(shell):
    torchrun, plain, variables = recipe("Start a job", "ssh")
    # These hosts have no GPU to count.
    assert_summed(shell(torchrun.replace("=gpu", "=1")), 2)
    assert_summed(shell(plain), 2)
    assert sorted(shell(variables).splitlines()) == ["n1: host 0 of 2", "n2: host 1 of 2"]


def test_torchrun_in_a_script_or_with_a_head_of_the_users(shell, login):
    (login.folder / "job.sh").write_text("torchrun --nproc-per-node=2 train.py\n")
    assert_summed(shell("railcheck launch n1,n2 -- sh job.sh"), 4)
    c10d = "--nnodes=2 --rdzv-backend=c10d --rdzv-endpoint=n1:29400"
    assert_summed(shell(f"railcheck launch n1,n2 -- torchrun {c10d} train.py"), 2)
    c10d = c10d.replace("n1:29400", "$MASTER_ADDR:$MASTER_PORT")
    (login.folder / "job.sh").write_text(f"torchrun {c10d} train.py\n")
    assert_summed(shell("railcheck launch n1,n2 -- sh job.sh"), 2)

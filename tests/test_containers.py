"""The Apptainer recipe of docs/launchers.md, under real Slurm."""

import pytest

from harness import downloads
from harness.recipes import recipe
from harness.slurm import Slurm
from harness.workloads import small_image


@pytest.fixture
def image(tmp_path, railcheck):
    """It has the libraries that railcheck needs, and no railcheck."""
    return small_image(tmp_path / "image", "printenv GLOO_SOCKET_IFNAME", railcheck)


def test_apptainer_ranks_agree_from_inside(cluster, login, hosts, image):
    # As for an ordinary user. Root would ask for capabilities that a test machine may lack.
    env = {"PATH": f"{cluster.path}:{downloads.apptainer()}", "APPTAINER_NO_PRIVS": 1}
    login.run("apptainer", "build", "train.sif", image, env=env)
    script = recipe("Containers under Slurm")[-1]
    output = Slurm(login, hosts).batch(script, "--ntasks-per-node=2", env=env)
    assert output.count("agreed: 3 nodes") == 1, output
    assert [output.splitlines().count(host.interface) for host in hosts] == [2] * 3

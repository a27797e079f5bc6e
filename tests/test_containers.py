"""The Apptainer recipe of docs/launchers.md, under real Slurm."""

import re
import shutil
import subprocess

import pytest

from harness import downloads
from harness.recipes import recipe
from harness.slurm import Slurm


@pytest.fixture
def image(tmp_path, railcheck):
    """A root with a shell, `printenv`, the libraries that railcheck needs, and no railcheck."""
    root = tmp_path / "image"
    programs = ["/bin/sh", "/usr/bin/printenv"]
    linked = subprocess.check_output(["ldd", railcheck, *programs], text=True)
    for path in {*programs, *re.findall(r"(/\S+) \(0x", linked)}:
        copy = root / path.lstrip("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    return root


def test_apptainer_ranks_agree_from_inside(cluster, login, hosts, image):
    # As for an ordinary user. Root would ask for capabilities that a test machine may lack.
    env = {"PATH": f"{cluster.path}:{downloads.apptainer()}", "APPTAINER_NO_PRIVS": 1}
    login.run("apptainer", "build", "train.sif", image, env=env)
    script = recipe("Containers under Slurm")[-1]
    script = script.replace("python train.py", "printenv GLOO_SOCKET_IFNAME")
    output = Slurm(login, hosts).batch(script, "--ntasks-per-node=2", env=env)
    assert output.count("agreed: 3 nodes") == 1, output
    assert [output.splitlines().count(host.interface) for host in hosts] == [2] * 3

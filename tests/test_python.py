"""`pip install .` gives the command and `railcheck.agree()`."""

import sys

import pytest

from harness import downloads
from harness.builds import as_user, user_folder
from harness.process import expect_all
from harness.recipes import recipe
from harness.workloads import FOLDER, ROOT, assert_summed, torch_place


@pytest.fixture(scope="module")
def venv():
    """Unoptimised, so that the dependencies are built already."""
    with user_folder() as folder:
        as_user(sys.executable, "-m", "venv", folder)
        as_user(folder / "bin/pip", "install", ROOT, MATURIN_PEP517_ARGS="--profile dev")
        yield folder


def agree(venv, hosts, flags, then="", env=None):
    """With no railcheck on PATH, as in an environment that was not activated."""

    def start(rank, host):
        place = f"nnodes={len(hosts)}, node_rank={rank}, rendezvous='n1'"
        script = f"import os, railcheck; result = railcheck.agree({place}, {flags}); {then}"
        return host.start(venv / "bin/python", "-c", script, env={"PATH": "/usr/bin"} | (env or {}))

    return [start(rank, host) for rank, host in enumerate(hosts)]


def test_agree_sets_and_unsets(venv, hosts):
    show = "print(*map(os.getenv, ['GLOO_SOCKET_IFNAME', 'OMPI_MCA_btl_tcp_if_exclude']))"
    inherited = {"OMPI_MCA_btl_tcp_if_exclude": "lo"}
    ranks = expect_all(agree(venv, hosts, "lib=['gloo', 'openmpi']", show, inherited))
    assert [rank.stdout for rank in ranks] == [f"{host.interface} None\n" for host in hosts]


def test_agree_raises_with_the_report(venv, hosts):
    for rank in expect_all(agree(venv, hosts, "transport='rdma'"), code=1):
        raised = rank.stderr.split("railcheck.Refused: ")[1]
        assert "error[requirement-unmet]" in raised
        assert "help:" in raised


@pytest.mark.parametrize(("flags", "cause"), [("timeout='1s'", "n1"), ("transport='fast'", "fast")])
def test_agree_raises_without_a_verdict(venv, hosts, flags, cause):
    script = f"import railcheck; railcheck.agree(nnodes=2, node_rank=1, rendezvous='n1', {flags})"
    stderr = hosts[1].start(venv / "bin/python", "-c", script).expect(1).stderr
    assert "railcheck.Error: " in stderr
    assert cause in stderr.split("Traceback")[0]


def test_gloo_sums_after_agree(venv, hosts):
    pair = hosts[:2]
    (packages,) = venv.glob("lib/*/site-packages")
    assert (packages / "railcheck/py.typed").exists()

    (script,) = recipe("From Python")
    script += (FOLDER / "gloo_sum.py").read_text().split("timedelta(minutes=5))")[1]
    env = {"PYTHONPATH": packages, "PATH": f"{venv}/bin:/usr/bin", "RAILCHECK_MAX_DELAY": "2m"}
    python = [
        downloads.torch() / "python",
        "-c",
        f"import os, torch\nrank = int(os.getenv('RANK'))\n{script}",
    ]
    ranks = expect_all(host.start(*python, env=torch_place(pair, host) | env) for host in pair)
    assert_summed("".join(rank.stdout for rank in ranks), 2)

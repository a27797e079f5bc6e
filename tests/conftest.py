import os
import shutil
import signal
from contextlib import closing
from pathlib import Path

import pytest

from harness.cluster import Cluster
from harness.process import Process
from harness.sshd import Ssh
from harness.workloads import ROOT


def pytest_configure():
    # Under `nohup` or `&` these are ignored, which jobs would inherit. They inherit no handler.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture(scope="session")
def railcheck(tmp_path_factory):
    """A copy of the binary, which a build during the run cannot replace."""
    built = os.environ.get("RAILCHECK_TEST_BINARY", ROOT / "target/debug/railcheck")
    return Path(shutil.copy(built, tmp_path_factory.mktemp("bin") / "railcheck"))


@pytest.fixture
def start(railcheck, tmp_path):
    """Starts railcheck outside any cluster, so that the test itself can call it on loopback."""
    started = []

    def start(*arguments):
        started.append(Process([railcheck, *arguments], {}, tmp_path / str(len(started))))
        return started[-1]

    yield start
    for process in started:
        process.kill()


@pytest.fixture
def cluster(tmp_path, railcheck):
    """An empty cluster, whose hosts have `railcheck` on their PATH."""
    with closing(Cluster(tmp_path, railcheck.parent)) as cluster:
        yield cluster


@pytest.fixture
def hosts(cluster):
    """n1 to n3, on 10.1.0.0/24, with the usual traps: a docker0 of the same address on each,
    interface names that differ, and hostnames that resolve to 127.0.1.1."""
    network = cluster.add_network("lan")
    for number, interface in enumerate(["eth0", "ens5", "enp3s0"], start=1):
        host = cluster.add_host(f"n{number}")
        host.attach(network, interface, f"10.1.0.{number}/24")
        host.add_docker0()
    return list(cluster.hosts)


@pytest.fixture
def login(cluster, hosts):
    """A fourth host on the same network, which runs no rank."""
    login = cluster.add_host("login")
    login.attach(cluster.networks["lan"], "eth0", "10.1.0.100/24")
    return login


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    """Spares each test of ssh the copying of railcheck."""
    cache = tmp_path_factory.mktemp("cache")
    yield cache
    shutil.rmtree(cache)


@pytest.fixture
def ssh(cluster, shared_cache):
    """Makes hosts into clients and servers of ssh."""
    return Ssh(cluster, shared_cache)

import warnings
from contextlib import closing

import pytest

from harness.cluster import Cluster
from rdma.lab.guests import boot, crashed, reset
from rdma.lab.nccl import Nccl


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """QEMU's emulation now and then corrupts a guest's registers. That test runs once more."""
    try:
        return (yield)
    except Exception:
        guests = item.funcargs.get("guests", [])
        if not crashed(guests):
            raise
    for guest in crashed(guests):
        warnings.warn(f"{guest.name} crashed: {guest.machine.output}", stacklevel=1)
    reset(item.funcargs["lab"], guests)
    return item.runtest()


@pytest.fixture(scope="package")
def lab(tmp_path_factory, railcheck):
    with closing(Cluster(tmp_path_factory.mktemp("lab"), railcheck.parent)) as cluster:
        yield cluster


@pytest.fixture(scope="package")
def booted(lab):
    return boot(lab, 3)


@pytest.fixture
def guests(lab, booted):
    """g1 to g3, each with two healthy rails."""
    reset(lab, booted)
    return booted


@pytest.fixture(scope="package")
def nccl(lab):
    return Nccl(lab)

from contextlib import closing

import pytest

from harness.cluster import Cluster
from rdma.lab.guests import boot, reset
from rdma.lab.nccl import Nccl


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

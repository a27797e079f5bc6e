import pytest

from harness import downloads
from nccl.rig import programs
from nccl.rig.job import Job


@pytest.fixture(scope="session")
def rig_programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rig")
    programs.build(folder)
    return folder


@pytest.fixture
def job_on(cluster, rig_programs):
    """Makes the test's one job, on these machines."""

    def job_on(machines, version=downloads.NCCL_VERSIONS[-1]):
        return Job(cluster, rig_programs, machines, version)

    return job_on

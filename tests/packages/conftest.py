import pytest

from harness.packages import newest


@pytest.fixture(scope="session")
def packages(railcheck, tmp_path_factory):
    return newest(railcheck, tmp_path_factory.mktemp("packages"))

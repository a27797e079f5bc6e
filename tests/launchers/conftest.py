import pytest

from harness import downloads
from harness.recipes import add_to_path, give_files
from harness.workloads import FOLDER


@pytest.fixture
def pair(cluster, hosts):
    """n1 and n2, with the launchers on their PATH and an all-reduce as `train.py`."""
    add_to_path(cluster, downloads.launchers())
    give_files(cluster, {"train.py": (FOLDER / "gloo_sum.py").read_text()})
    return hosts[:2]

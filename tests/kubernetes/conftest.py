from contextlib import ExitStack, closing

import pytest

from harness.cluster import Cluster
from harness.recipes import recipe
from harness.workloads import ROOT
from kubernetes.lab import examples, images
from kubernetes.lab.control import Kubernetes


@pytest.fixture(scope="session")
def lab(railcheck, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kubernetes")
    (build,) = recipe("Build the image", "kubernetes")
    name = build.split()[-2]
    assert build == f"docker build -f deploy/kubernetes/Dockerfile -t {name} .\n"
    with ExitStack() as cleanup, closing(Cluster(folder, railcheck.parent)) as cluster:
        lab = Kubernetes(cluster, cleanup)
        (lab.host.folder / "deploy").symlink_to(ROOT / "deploy")
        lab.load(images.pause(folder / "pause"))
        lab.load(images.railcheck(name, railcheck, folder / "railcheck"))
        users = examples.container(examples.read("job")[1])["image"]
        lab.load(images.pytorch(users, folder / "pytorch"))
        yield lab


@pytest.fixture
def kubernetes(lab):
    """The cluster, with nothing in its default namespace and no firewall."""
    yield lab
    lab.kubectl("delete", "jobs,statefulsets", "--all")
    lab.kubectl("delete", "pods", "--all", "--grace-period=1")
    lab.kubectl("delete", "service/train", "--ignore-not-found")
    for node in lab.nodes:
        node.host.run("nft", "flush ruleset")

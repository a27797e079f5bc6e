"""The recipe for `env --format docker`, with real Podman."""

import subprocess

from harness.process import expect_all
from harness.recipes import on_each, recipe, stand_in
from harness.workloads import small_image

# Storage and cgroups that need nothing of the machine.
PODMAN = (
    "podman --root=$HOME/storage --runroot=/run/storage --storage-driver=vfs"
    " --cgroup-manager=cgroupfs --events-backend=none"
)
SETTINGS = '[containers]\ncgroups = "disabled"\ndefault_ulimits = []\n'


def test_the_container_gets_the_plan_and_the_hosts_own_settings(cluster, hosts, tmp_path):
    root = small_image(tmp_path / "image", "printenv")
    subprocess.run(["tar", "-C", root, "-cf", tmp_path / "image.tar", "."], check=True, timeout=60)
    (tmp_path / "containers.conf").write_text(SETTINGS)
    stand_in(cluster, "docker", f'CONTAINERS_CONF={tmp_path}/containers.conf exec {PODMAN} "$@"')
    pair = hosts[:2]
    for host in pair:
        host.sh("mount -t tmpfs tmpfs /var/lib; mount -t cgroup2 cgroup2 /sys/fs/cgroup")
        host.run("docker", "import", tmp_path / "image.tar", "train-image")

    own = {"NCCL_IB_TC": "106", "NCCL_ALGO": "Ring, 'Tree'", "HF_TOKEN": "secret"}
    ended = expect_all(on_each(pair, recipe("Docker and Podman")[0], own))
    for host, container in zip(pair, ended, strict=True):
        planned = {f"GLOO_SOCKET_IFNAME={host.interface}", f"NCCL_SOCKET_IFNAME=={host.interface}"}
        assert planned | {"NCCL_IB_TC=106", "NCCL_ALGO=Ring, 'Tree'"} <= set(
            container.stdout.splitlines()
        )
        assert "secret" not in container.stdout

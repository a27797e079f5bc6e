"""A Kubernetes node: containerd and kubelet, under a user namespace that maps no real user.

kubelet tries to set the whole machine's sysctls, and that mapping is what stops it.
"""

import json
import os
import shutil
import subprocess
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from harness import downloads
from harness.cluster import Cluster
from harness.process import DEADLINE, wait_until

FIRST_USER = 100_000
CONTROL = "10.1.0.100"
SOCKET = "/mnt/node/containerd.sock"

CONTAINERD = f"""
version = 2
grpc.address = "{SOCKET}"
[plugins."io.containerd.internal.v1.opt"]
path = "/var/lib/containerd/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "pause:1"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
cni = {{ bin_dir = "/mnt/containerd/usr/lib/cni", conf_dir = "/mnt/node/cni", max_conf_num = 2 }}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
base_runtime_spec = "/mnt/node/container.json"
"""

KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "featureGates": {"KubeletInUserNamespace": True},
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "containerRuntimeEndpoint": f"unix://{SOCKET}",
    "cgroupDriver": "cgroupfs",
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "failSwapOn": False,
    "makeIPTablesUtilChains": False,
    "resolvConf": "",
    "clusterDNS": [CONTROL],
    "clusterDomain": "cluster.local",
    "evictionHard": {"memory.available": "10Mi"},
    "imageGCHighThresholdPercent": 100,
}


def _cgroups(name: str, cleanup: ExitStack) -> list[Path]:
    """One in each hierarchy, below this process's own, for the node's root to fill."""
    folders = []
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controller, own = line.split(":", 2)
        if not controller:
            continue
        folder = Path(f"/sys/fs/cgroup/{controller.removeprefix('name=')}{own}/{name}")
        folder.mkdir()
        cleanup.callback(wait_until, _remover(folder), f"{folder} to empty")
        for setting in folder.glob("cpuset.[cm][pe][um]s"):
            setting.write_text((folder.parent / setting.name).read_text())
        for path in [folder, *folder.iterdir()]:
            os.chown(path, FIRST_USER, FIRST_USER)
        folders.append(folder)
    assert folders, "these nodes need a machine with cgroup v1"
    return folders


def _remover(folder: Path) -> Callable[[], bool]:
    command: list[str | Path] = ["find", folder, "-depth", "-type", "d", "-delete"]
    return lambda: subprocess.run(command, capture_output=True, timeout=DEADLINE).returncode == 0


class Node:
    """Its pods have eth0 on 10.244.NUMBER.0/24, which is routed, and eth1 on one flat network.
    Every container has PyTorch's environment at /opt/torch, which is too large for an image."""

    def __init__(self, cluster: Cluster, number: int, kubeconfig: Path, cleanup: ExitStack) -> None:
        self.name = f"n{number}"
        owner = cluster.switch.start(
            "unshare", "--user", "--net", "sh", "-c", "echo $$ owns; exec sleep infinity"
        ).wait_for("owns")
        for kind in ("uid", "gid"):
            Path(f"/proc/{owner.pid}/{kind}_map").write_text(f"0 {FIRST_USER} 65536\n")
        self.host = cluster.add_host(self.name, None, network_of=owner.pid)
        self.host.attach(cluster.networks["lan"], "eth0", f"10.1.0.{number}/24")
        self.host.attach(cluster.networks["second"], "eth1", f"10.2.0.{number}/16")
        self.host.sh(f"""
            ip address flush eth1
            ip link add second up type bridge
            ip link set eth1 master second
            ip route add 10.96.0.1 via {CONTROL}
            ip route add 10.244.{3 - number}.0/24 via 10.1.0.{3 - number}
        """)
        self.files = self.host.folder / "files"
        self._configure(number, kubeconfig)
        cgroups = _cgroups(f"railcheck-{os.getpid()}-{self.name}", cleanup)
        self._process = self.host.start("sh", "-ec", f"""
            mount -t tmpfs tmpfs /mnt
            cd /mnt
            mkdir kubernetes containerd torch node
            mount --bind '{downloads.kubernetes().parent}' kubernetes
            mount --bind '{downloads.containerd()}' containerd
            mount --bind '{downloads.torch().parent}' torch
            mount --bind '{self.files}' node
            for cgroup in {" ".join(map(str, cgroups))}; do
                echo $$ >/proc/1/root$cgroup/cgroup.procs
            done
            exec nsenter --target={owner.stdout.split()[0]} --user \
                unshare --cgroup --mount --uts --ipc --pid --fork sh node/node.sh \
                {self.name} {self.host.address}
        """)  # fmt: skip
        self._process.wait_for("started")

    def load(self, image: Path) -> None:
        ctr = downloads.containerd() / "usr/bin/ctr"
        self.host.run(ctr, f"--address={SOCKET}", "--namespace=k8s.io", "images", "import", image)

    def _configure(self, number: int, kubeconfig: Path) -> None:
        (self.files / "cni").mkdir(parents=True)
        shutil.copy(kubeconfig, self.files)
        shutil.copy(Path(__file__).with_name("node.sh"), self.files)
        (self.files / "containerd.toml").write_text(CONTAINERD)
        container = json.loads(self.host.run(downloads.containerd() / "usr/bin/ctr", "oci", "spec"))
        torch = {"source": "/mnt/torch", "destination": "/opt/torch", "options": ["rbind"]}
        container["mounts"].append(torch)
        # Kubernetes leaves these as the node has them.
        del container["process"]["rlimits"]
        routed = {"subnet": f"10.244.{number}.0/24"}
        flat = {"subnet": "10.2.0.0/16", "rangeStart": f"10.2.{number}.1"}
        for name, content in {
            "kubelet.json": KUBELET,
            "container.json": container,
            "cni/1.conf": _network("cni0", routed) | {"isDefaultGateway": True},
            "cni/2.conf": _network("second", flat),
        }.items():
            (self.files / name).write_text(json.dumps(content))
        os.chown(self.files, FIRST_USER, FIRST_USER)


def _network(bridge: str, addresses: dict[str, str]) -> dict[str, object]:
    ipam = {"type": "host-local", "ranges": [[addresses]]}
    return {"cniVersion": "0.4.0", "name": bridge, "type": "bridge", "bridge": bridge, "ipam": ipam}

"""QEMU guests with Soft-RoCE, cabled to a namespace cluster's switch.

Each RDMA host must be a guest: in a mere network namespace a Soft-RoCE port cannot send. A guest
sees this machine's files, read-only, so programs built here run there unchanged.

Guest N has 10.9.0.N on eth0, and for each rail R, 10.10.R.N on railR, with the device rxeR.
"""

import shlex
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from harness.cluster import Cluster
from harness.process import Process, Word, expect_all
from rdma.lab import supplies

HERE = Path(__file__).parent
RAILS = (0, 1)
NETWORKS = ("mgmt", *(f"rail{rail}" for rail in RAILS))
BOOT_DEADLINE = 600

# Emulation is slow to start a program, so each of these starts few.
UNPLUG = """
for device in /sys/class/infiniband/*; do [ ! -e $device ] || rdma link delete ${device##*/}; done
ip link delete group 9 2>/dev/null || true
"""


def build_initramfs(folder: Path) -> Path:
    root = folder / "initramfs"
    shutil.copytree(supplies.kernel() / "modules", root / "modules")
    shutil.copy("/bin/busybox", root)
    shutil.copy(HERE / "init.sh", root / "init")
    pack = "find . | busybox cpio -o -H newc >../initramfs.cpio"
    subprocess.run(pack, shell=True, cwd=root, check=True, timeout=BOOT_DEADLINE)
    return folder / "initramfs.cpio"


class Guest:
    def __init__(self, cluster: Cluster, number: int, initramfs: Path) -> None:
        self.name, self.number, self.address = f"g{number}", number, f"10.9.0.{number}"
        self._cluster, self._initramfs = cluster, initramfs
        for network in NETWORKS:
            cluster.switch.sh(f"""
                ip tuntap add {self.cable(network)} mode tap
                ip link set {self.cable(network)} master {network} up
            """)

    def power_on(self) -> None:
        qemu = supplies.qemu()
        libraries = qemu / "usr/lib/x86_64-linux-gnu"
        self.machine = self._cluster.switch.start(
            qemu / "usr/bin/qemu-system-x86_64",
            *("-L", qemu / "usr/share/qemu", "-L", qemu / "usr/share/seabios"),
            *self._hardware(),
            env={"LD_LIBRARY_PATH": libraries, "QEMU_MODULE_DIR": libraries / "qemu"},
        )

    def _hardware(self) -> list[Word]:
        shared = self._cluster.folder
        boot = "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests"
        identity = f"guest={self.name} address={self.address}/24 shared={shared}"
        words: list[Word] = [
            *("-accel", "tcg", "-cpu", "max", "-m", "1024", "-nodefaults", "-no-reboot"),
            *("-display", "none", "-serial", "file:/dev/stdout"),
            *("-kernel", supplies.kernel() / "vmlinuz", "-initrd", self._initramfs),
            *("-append", f"{boot} {identity}"),
            "-virtfs",
            "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap",
            *("-virtfs", f"local,path={shared},mount_tag=shared,security_model=none"),
        ]
        for at, network in enumerate(NETWORKS):
            mac = f"52:54:00:00:{at:02}:{self.number:02}"
            tap = f"tap,id={network},ifname={self.cable(network)},script=no,downscript=no"
            card = f"virtio-net-pci,netdev={network},mac={mac},romfile="
            words += ["-netdev", tap, "-device", card]
        return words

    def cable(self, network: str) -> str:
        """The switch's end of the cable that is meant for this network."""
        return f"{self.name}-{network}"

    def start_script(self, script: str) -> Process:
        setting = f"export PATH={self._cluster.path} HOME=/run TMPDIR=/run; cd /run; set -e"
        return self._cluster.switch.start(HERE / "remote.sh", self.address, f"{setting}\n{script}")

    def start(self, *command: Word, env: Mapping[str, Word] | None = None) -> Process:
        exports = "".join(f"export {shlex.quote(f'{k}={v}')}\n" for k, v in (env or {}).items())
        return self.start_script(exports + shlex.join(map(str, command)))

    def run(self, *command: Word, env: Mapping[str, Word] | None = None) -> str:
        return self.start(*command, env=env).expect(0).stdout

    def sh(self, script: str) -> str:
        return self.start_script(script).expect(0).stdout

    def start_rewiring(self, *rails: list[str] | None) -> Process:
        """Gives each rail's interface these addresses, in this order, and then its device. With
        None it has neither. Interfaces that a test has put in group 9 are removed."""
        steps, devices = [], []
        for rail, addresses in zip(RAILS, rails, strict=True):
            name = f"rail{rail}"
            steps += [f"link set {name} down nomaster mtu 1500", f"address flush dev {name}"]
            if addresses is not None:
                steps += [
                    f"link set {name} up",
                    *(f"address add {it} dev {name}" for it in addresses),
                ]
                devices += [f"link add rxe{rail} type rxe netdev {name}"]
        return self.start_script(UNPLUG + _batch("ip", steps) + _batch("rdma", devices))

    def on_rail(self, rail: int) -> str:
        return f"10.10.{rail}.{self.number}/24"


def _batch(program: str, steps: list[str]) -> str:
    return f"printf '%s\\n' {shlex.join(steps)} | {program} -b -\n" if steps else ""


def boot(cluster: Cluster, count: int) -> list[Guest]:
    for network in NETWORKS:
        cluster.add_network(network)
    cluster.switch.sh("ip address add 10.9.0.254/24 dev mgmt")
    initramfs = build_initramfs(cluster.folder)
    guests = [Guest(cluster, number, initramfs) for number in range(1, count + 1)]
    _start(cluster, guests)
    return guests


def crashed(guests: list[Guest]) -> list[Guest]:
    return [guest for guest in guests if guest.machine.code is not None]


def _start(cluster: Cluster, guests: list[Guest]) -> None:
    for guest in guests:
        guest.power_on()
    for guest in guests:
        guest.machine.wait_for(f"{guest.name} is up", timeout=BOOT_DEADLINE)
        cluster.switch.sh(f"until busybox nc {guest.address} 7000 </dev/null; do sleep 0.2; done")
    renames = _batch("ip", [f"link set eth{rail + 1} name rail{rail}" for rail in RAILS])
    expect_all(guest.start_script(renames) for guest in guests)


def reset(cluster: Cluster, guests: list[Guest]) -> None:
    """Puts every cable, address and device back where it belongs."""
    _start(cluster, crashed(guests))
    cables = [(guest.cable(network), network) for guest in guests for network in NETWORKS[1:]]
    cluster.switch.sh(
        _batch("ip", [f"link set {it} master {net} mtu 1500 up" for it, net in cables])
    )
    expect_all(guest.start_rewiring(*([guest.on_rail(rail)] for rail in RAILS)) for guest in guests)

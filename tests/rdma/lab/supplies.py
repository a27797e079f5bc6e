"""What the guests need beyond installed packages. Run as a script, this fetches all of it."""

import re
from pathlib import Path

from harness import downloads
from harness.downloads import output, unpack

KERNEL = "linux-image-6.12-amd64"
QEMU = ("qemu-system-x86", "qemu-system-common", "qemu-system-data", "seabios")
MODULES = (
    *("virtio_pci", "virtio_net", "9pnet_virtio", "9p"),
    *("crc32_generic", "rdma_rxe", "ib_uverbs", "rdma_ucm"),
    *("8021q", "bonding", "dummy", "macvlan", "vrf"),
)


def qemu() -> Path:
    """Unpacked with the libraries that this machine lacks. Installing it would remove a
    qemu-utils that came from backports."""

    def install(folder: Path) -> None:
        steps = output("apt-get", "--simulate", "--no-install-recommends", "install", *QEMU)
        unpack({*QEMU, *re.findall(r"^Inst (\S+)", steps, re.MULTILINE)}, folder)

    return downloads.cached("qemu", install)


def kernel() -> Path:
    """A folder with `vmlinuz`, and `modules` numbered in the order in which they must load."""

    def install(folder: Path) -> None:
        depends = output("apt-cache", "depends", KERNEL)
        release = re.findall(r"Depends: linux-image-(\S+)", depends)[0]
        folder.mkdir()
        root = folder / "package"
        unpack({f"linux-image-{release}"}, root)
        if not (root / "lib").exists():
            (root / "lib").symlink_to("usr/lib")
        output("depmod", "--basedir", root, release)
        steps = output("modprobe", "-d", root, "-S", release, "--all", "--show-depends", *MODULES)
        (folder / "modules").mkdir()
        files = dict.fromkeys(re.findall(r"^insmod (\S+)", steps, re.MULTILINE))
        for number, file in enumerate(files):
            module = Path(file).rename(folder / "modules" / f"{number:02}-{Path(file).name}")
            if module.suffix == ".xz":
                output("unxz", module)
        (root / f"boot/vmlinuz-{release}").rename(folder / "vmlinuz")
        output("rm", "-r", root)

    return downloads.cached("guest-kernel", install)


def ucx() -> Path:
    """The `bin` folder of a UCX that works over Soft-RoCE, as Debian's 1.13 does not."""
    return downloads.conda("ucx-1.22", "ucx=1.22") / "bin"


if __name__ == "__main__":
    qemu()
    kernel()
    ucx()
    for version in downloads.NCCL_VERSIONS:
        downloads.nccl(version)

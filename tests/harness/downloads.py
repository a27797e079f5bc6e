"""Large things that the tests need and Debian lacks, kept outside the tree.

Each function installs its thing if it is missing. Run as a script, this installs those of
`make test`, so that they belong to the user and not to root. Given `toolchain`, it installs that
of `make dist` instead, and prints its folder. Given `launchers` or `kubernetes`, it installs
those of `make test-launchers` or `make test-kubernetes`.
"""

import asyncio
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

CACHE = Path(os.environ.get("RAILCHECK_TEST_CACHE", Path.home() / ".cache/railcheck"))
NCCL_VERSIONS = ("2.21.5", "2.27.7", "2.32.7")
LAUNCHERS = ("accelerate==1.16.0", "deepspeed==0.20.4", "lightning==2.6.6", "uv==0.13.15")
DEADLINE = 1800


def cached(name: str, install: Callable[[Path], object]) -> Path:
    """The folder that `install` filled. One that it left unfinished is made again."""
    folder = CACHE / name
    with FileLock(CACHE / f"{name}.lock", timeout=DEADLINE):
        if not (folder / ".complete").exists():
            print(f"Installing {folder}", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            install(folder)
            (folder / ".complete").touch()
    return folder


def output(*command: str | Path, cwd: Path | None = None) -> str:
    env = os.environ | {"PATH": f"{os.environ['PATH']}:/usr/sbin", "LC_ALL": "C"}
    return subprocess.check_output(command, cwd=cwd, env=env, text=True, timeout=DEADLINE)


def unpack(packages: set[str], folder: Path) -> None:
    folder.mkdir()
    output("apt-get", "-qq", "-o", "APT::Sandbox::User=root", "download", *packages, cwd=folder)
    for archive in folder.glob("*.deb"):
        output("dpkg-deb", "--extract", archive, folder)
        archive.unlink()


def conda(name: str, *specs: str) -> Path:
    """A conda-forge environment. rattler makes it, so that no conda need be installed."""
    import rattler

    async def create(prefix: Path) -> None:
        machine = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], specs, virtual_packages=machine)
        await rattler.install(records, target_prefix=prefix, show_progress=False)

    return cached(name, lambda prefix: asyncio.run(asyncio.wait_for(create(prefix), DEADLINE)))


def torch() -> Path:
    """The `bin` folder of a PyTorch without CUDA, which PyPI does not have."""
    return conda("torch-2.13", "pytorch-cpu=2.13", "python=3.12") / "bin"


def launchers() -> Path:
    """The `bin` folder of an environment that adds the usual launchers to that PyTorch."""

    def install(folder: Path) -> None:
        venv: list[str | Path] = [
            torch() / "python",
            "-m",
            "venv",
            "--system-site-packages",
            folder,
        ]
        subprocess.run(venv, check=True, timeout=DEADLINE)
        pip: list[str | Path] = [folder / "bin/pip", "install", "--quiet", *LAUNCHERS]
        subprocess.run(pip, check=True, timeout=DEADLINE)
        (folder / "bin/torchrun").write_text(
            f"#!{folder}/bin/python\nfrom torch.distributed.run import main\nmain()\n"
        )
        (folder / "bin/torchrun").chmod(0o755)

    return cached("launchers-1", install) / "bin"


def micromamba() -> Path:
    return conda("micromamba-2", "micromamba=2") / "bin/micromamba"


def open_mpi_5() -> Path:
    """Its `bin` folder. Debian has release 4."""
    return conda("openmpi-5.0", "openmpi=5.0") / "bin"


def intel_mpi() -> Path:
    """Its root folder, which holds no compiler wrapper."""
    return conda("impi-2021.17", "impi_rt=2021.17")


def apptainer() -> Path:
    """Its `bin` folder."""
    return conda("apptainer-1.4", "apptainer=1.4") / "bin"


def buf() -> Path:
    return conda("buf-1.66", "buf=1.66") / "bin/buf"


def promtool() -> Path:
    """Debian's, unpacked, since installing it would start a server."""
    return cached("prometheus", lambda folder: unpack({"prometheus"}, folder)) / "usr/bin/promtool"


def kubernetes() -> Path:
    """The `bin` folder of a whole cluster, and of Helm. Later releases refuse cgroup v1."""
    programs = ["kubernetes-server=1.34", "kubernetes-client=1.34", "kubernetes-helm"]
    return conda("kubernetes-1.34", *programs, "etcd", "coredns") / "bin"


def containerd() -> Path:
    """The root of Debian's, unpacked, since installing it would start a server."""
    packages = {"containerd", "runc", "containernetworking-plugins"}
    return cached("containerd", lambda folder: unpack(packages, folder))


def toolchain() -> Path:
    """Rust and C compilers that build for glibc 2.28, on x86-64 and on Arm."""
    rust = ["rust", "rust-std-x86_64-unknown-linux-gnu", "rust-std-aarch64-unknown-linux-gnu"]
    gcc = ["gcc_impl_linux-64=16", "gcc_impl_linux-aarch64=15"]
    glibc = ["sysroot_linux-64=2.28", "sysroot_linux-aarch64=2.28"]
    return conda("toolchain-1.94", *(f"{name}=1.94" for name in rust), *gcc, *glibc, "cargo-deny")


def nccl(version: str) -> Path:
    """libnccl.so.2, where NVIDIA's wheel puts it."""

    def install(folder: Path) -> None:
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-cache-dir"]
        wheel = f"nvidia-nccl-cu12=={version}"
        subprocess.run([*pip, "--target", str(folder), wheel], check=True, timeout=DEADLINE)

    return cached(f"nccl-{version}", install) / "nvidia/nccl/lib/libnccl.so.2"


if __name__ == "__main__":
    if sys.argv[1:] == ["toolchain"]:
        print(toolchain())
    elif sys.argv[1:] == ["launchers"]:
        launchers()
        micromamba()
    elif sys.argv[1:] == ["kubernetes"]:
        torch()
        kubernetes()
        containerd()
    else:
        torch()
        open_mpi_5()
        intel_mpi()
        apptainer()
        buf()
        promtool()
        for version in NCCL_VERSIONS:
            nccl(version)

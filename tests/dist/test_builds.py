"""What `make dist` built does the main job, outside the checkout."""

import platform
import subprocess
import sys

import pytest

from harness.downloads import toolchain
from harness.workloads import ROOT, assert_runs_a_job
from kubernetes.lab import images

MACHINES = ["x86_64", "aarch64"]


def package(pattern):
    [path] = (ROOT / "dist").glob(pattern)
    return path


def output(*command):
    return subprocess.check_output(command, text=True, timeout=60)


def test_the_wheel(hosts, tmp_path):
    programs = tmp_path / "venv/bin"
    hosts[0].run(sys.executable, "-m", "venv", programs.parent)
    hosts[0].run(programs / "pip", "install", "--no-index", package("*manylinux_2_28_x86_64.whl"))
    hosts[0].run(programs / "python", "-c", "import railcheck; railcheck.agree()")
    assert "==== tokio " in next(programs.parent.rglob("railcheck-*/**/NOTICE")).read_text()
    assert_runs_a_job(hosts, [[programs / "railcheck"]] * 3)


@pytest.mark.parametrize("machine", MACHINES)
def test_the_binary_runs_on_glibc_2_28_with_no_other_library(hosts, tmp_path, machine):
    output("tar", "-C", tmp_path, "--strip-components=1", "-xf", package(f"*-{machine}.tar.gz"))
    binary = tmp_path / "bin/railcheck"
    assert "PATH" not in output("readelf", "--dynamic", binary)

    loader = toolchain() / f"{machine}-conda-linux-gnu/sysroot/lib64/ld-2.28.so"
    [libgcc] = toolchain().glob(f"lib/gcc/{machine}-*/*")
    old = [loader, "--inhibit-cache", "--library-path", f"{loader.parent}:{libgcc}", binary]
    emulator = [] if machine == platform.machine() else [f"qemu-{machine}"]
    # Under a loader that is run by hand, it cannot start itself again as the rendezvous.
    assert_runs_a_job(hosts, [["railcheck"], *[[*emulator, *old]] * 2])


def test_the_arm_packages_are_for_arm():
    assert output("dpkg-deb", "--field", package("*_arm64.deb"), "Architecture") == "arm64\n"
    assert output("rpm", "-qp", "--queryformat=%{ARCH}", package("*.aarch64.rpm")) == "aarch64"
    assert package("*manylinux_2_28_aarch64.whl").stat().st_size > 1_000_000


def test_the_container_image_is_under_30_mb(tmp_path):
    output("tar", "-C", tmp_path, "--strip-components=1", "-xf", package("*-x86_64.tar.gz"))
    documents = tmp_path / "share/doc/railcheck"
    output("gzip", documents / "NOTICE")
    notices = sum((documents / name).stat().st_size for name in ("copyright", "NOTICE.gz"))
    root = images.fill(tmp_path / "bin/railcheck", tmp_path / "image")
    assert images.size(root) + notices < 30e6

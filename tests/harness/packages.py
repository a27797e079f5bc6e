"""The packages under test."""

import os
import platform
import shutil
from pathlib import Path

from harness.builds import as_user, user_folder
from harness.workloads import ROOT


def pack(binary: Path, version: str, out: Path) -> Path:
    """Makes the .deb, the .rpm and the tarball. An empty `version` is the binary's own."""
    with user_folder() as folder:
        command = [ROOT / "deploy/packages/pack", shutil.copy(binary, folder), platform.machine()]
        as_user(*command, folder / "out", VERSION=version)
        shutil.copytree(folder / "out", out, dirs_exist_ok=True)
    return out


def newest(binary: Path, out: Path) -> Path:
    """The folder that RAILCHECK_TEST_PACKAGES names, or else packages of this binary."""
    built = os.environ.get("RAILCHECK_TEST_PACKAGES")
    return ROOT / built if built else pack(binary, "", out)

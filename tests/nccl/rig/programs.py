"""Builds the stand-ins, and the program that runs NCCL on them."""

import re
import subprocess
from pathlib import Path

from harness import downloads

HERE = Path(__file__).parent

# Prints what `nvidia-smi nvlink -p` does. An address that is no GPU's is an NVSwitch.
NVIDIA_SMI = r"""#!/bin/sh
[ "$*" = "nvlink -p" ] || exit 2
number=0
for gpu in $(echo "$RIG_GPUS" | tr , ' '); do
    echo "GPU $number: Stand-in (UUID: GPU-$number)"
    [ "$RIG_NVSWITCH" = 0 ] || printf '\t Link %d: 00000000:FE:00.0\n' 0 1
    number=$((number + 1))
done
"""


def build(folder: Path) -> None:
    def gcc(output: str, *arguments: str | Path) -> None:
        command = ["gcc", "-O1", "-Wall", "-Werror", "-o", folder / output, *arguments]
        subprocess.run(command, check=True, timeout=120)

    def library(name: str, *arguments: str | Path) -> None:
        gcc(name, "-shared", "-fPIC", f"-Wl,-soname,{name}", *arguments)
        (folder / name.removesuffix(".1")).symlink_to(name)

    symbols = folder / "verbs.map"
    symbols.write_text("IBVERBS_1.1 { global: ibv_*; local: *; };")
    library("libibverbs.so.1", HERE / "verbs.c", f"-Wl,--version-script={symbols}")
    # An empty one keeps an installed libmlx5 away from the imagined devices.
    library("libmlx5.so.1", "-x", "c", "/dev/null")
    library("libnvidia-ml.so.1", "-w", HERE / "cuda.c")
    gcc("libnccl-net-vendor.so", "-shared", "-fPIC", HERE / "plugin.c")
    linked = [folder / "libnvidia-ml.so.1", downloads.nccl(downloads.NCCL_VERSIONS[0])]
    gcc("ranks", "-rdynamic", HERE / "ranks.c", HERE / "thrift.c", *linked)
    (folder / "nvidia-smi").write_text(NVIDIA_SMI)
    (folder / "nvidia-smi").chmod(0o755)
    for version in downloads.NCCL_VERSIONS:
        table = subprocess.check_output(["nm", downloads.nccl(version)], text=True, timeout=120)
        entries = re.findall(r"^(\w+) [tT] (cuda[A-Z]\w*)$", table, re.MULTILINE)
        (folder / f"offsets-{version}").write_text("".join(f"{a} {b}\n" for a, b in entries))

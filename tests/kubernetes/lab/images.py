"""Container images, as archives that containerd imports. No engine can build one here."""

import hashlib
import io
import json
import platform
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

from harness.process import DEADLINE
from harness.workloads import ROOT

DEPLOY = ROOT / "deploy/kubernetes"
PATH = "PATH=/usr/local/bin:/usr/bin:/bin"
# What PyTorch's environment expects of a system.
SYSTEM_LIBRARIES = ["c.so.6", "m.so.6", "dl.so.2", "rt.so.1", "pthread.so.0", "util.so.1"]
TRAIN = """
import os, signal, sys
print("ran", os.uname().nodename, os.getenv("GLOO_SOCKET_IFNAME"), flush=True)
if "JOB_COMPLETION_INDEX" not in os.environ:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    signal.pause()
"""


def archive(name: str, root: Path, config: dict[str, object]) -> Path:
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as tar:
        tar.add(root, ".")
    image = {
        "os": "linux",
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "config": {"Env": [PATH], **config},
        "rootfs": {
            "type": "layers",
            "diff_ids": [f"sha256:{hashlib.sha256(layer.getvalue()).hexdigest()}"],
        },
    }
    manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]
    path = root.with_suffix(".tar")
    with tarfile.open(path, "w") as tar:
        for member, content in {
            "layer.tar": layer.getvalue(),
            "config.json": json.dumps(image).encode(),
            "manifest.json": json.dumps(manifest).encode(),
        }.items():
            header = tarfile.TarInfo(member)
            header.size = len(content)
            tar.addfile(header, io.BytesIO(content))
    return path


def fill(binary: Path, root: Path) -> Path:
    subprocess.run([DEPLOY / "fill-image", binary, root], check=True, timeout=DEADLINE)
    return root


def size(root: Path) -> int:
    return sum(path.lstat().st_size for path in root.rglob("*"))


def railcheck(name: str, binary: Path, root: Path) -> Path:
    """The Dockerfile's steps from its binary on, with the settings of its last stage."""
    stage = (DEPLOY / "Dockerfile").read_text().split("FROM scratch\n")[1]
    settings = dict(line.split(" ", 1) for line in stage.splitlines())
    assert settings.keys() == {"COPY", "USER", "ENTRYPOINT"}
    config = {"User": settings["USER"], "Entrypoint": json.loads(settings["ENTRYPOINT"])}
    return archive(name, fill(binary, root), config)


def _busybox(root: Path) -> None:
    (root / "bin").mkdir(parents=True)
    (root / "tmp").mkdir()
    shutil.copy("/bin/busybox", root / "bin")
    subprocess.run([root / "bin/busybox", "--install", root / "bin"], check=True, timeout=DEADLINE)


def pause(root: Path) -> Path:
    _busybox(root)
    script = "trap exit TERM; sleep infinity & wait"
    return archive("pause:1", root, {"Entrypoint": ["/bin/sh", "-c", script]})


def pytorch(name: str, root: Path) -> Path:
    """Stands in for a user's image, which has no railcheck."""
    _busybox(root)
    linked = subprocess.check_output(["ldd", "/bin/sh"], text=True)
    libc, loader = (Path(path) for path in re.findall(r"(/\S+) \(0x", linked))
    names = [*SYSTEM_LIBRARIES, "gcc_s.so.1"]
    for path in [loader, *(libc.with_name(f"lib{name}") for name in names)]:
        copy = root / path.relative_to("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    (root / "bin/torchrun").write_text(
        "#!/opt/torch/bin/python\nfrom torch.distributed.run import main\nmain()\n"
    )
    (root / "bin/torchrun").chmod(0o755)
    (root / "train.py").write_text(TRAIN)
    return archive(name, root, {"Env": [f"{PATH}:/opt/torch/bin"]})

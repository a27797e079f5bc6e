"""Commands taken from the docs, so that what is tested is what is documented."""

import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness import downloads
from harness.cluster import Cluster, Host
from harness.process import Process, Word
from harness.workloads import ROOT

# A `train.py` that says where it ran, and with which interface.
SHOW_INTERFACE = """\
import os
os.write(1, f"ran {os.uname().nodename} {os.getenv('GLOO_SOCKET_IFNAME')}\\n".encode())
"""


def recipe(heading: str, page: str = "launchers") -> list[str]:
    """The code blocks under a heading of a page. The page's title counts as one."""
    text = (ROOT / ("README.md" if page == "README" else f"docs/{page}.md")).read_text()
    section = re.split(rf"^##? {re.escape(heading)}\n", text, flags=re.MULTILINE)[1]
    return re.findall(r"^```\w*\n(.*?)^```", section.split("\n## ")[0], re.MULTILINE | re.DOTALL)


def add_to_path(cluster: Cluster, folder: Path) -> None:
    cluster.path = f"{folder}:{cluster.path}"
    for host in cluster.hosts:
        host.env["PATH"] = cluster.path


def stand_in(cluster: Cluster, name: str, script: str) -> None:
    """Puts a shell script on every host's PATH, in place of a program that cannot run here."""
    folder = cluster.folder / f"stand-in-{name}"
    folder.mkdir()
    (folder / name).write_text(f"#!/bin/bash\n{script}\n")
    (folder / name).chmod(0o755)
    add_to_path(cluster, folder)


def pretend_one_gpu(cluster: Cluster) -> None:
    """Real torchrun, which takes `--nproc-per-node=gpu` for 1."""
    stand_in(cluster, "torchrun", f'exec {downloads.torch()}/torchrun "${{@/%=gpu/=1}}"')


def give_files(cluster: Cluster, files: Mapping[str, str]) -> None:
    """Puts the user's own files, such as `train.py`, in every host's folder."""
    for host in cluster.hosts:
        for name, text in files.items():
            (host.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (host.folder / name).write_text(text)
            (host.folder / name).chmod(0o755)


def give_light_job(cluster: Cluster) -> None:
    """`python train.py` and `./app` then print what `assert_ran` looks for."""
    add_to_path(cluster, Path(sys.executable).parent)
    app = "#!/bin/sh\necho ran $(hostname) ${GLOO_SOCKET_IFNAME:-None}\n"
    give_files(cluster, {"train.py": SHOW_INTERFACE, "app": app})


def assert_ran(output: str, hosts: Sequence[Host], ranks_each: int = 1) -> None:
    expected = [f"ran {host.name} {host.interface}" for host in hosts] * ranks_each
    assert sorted(re.findall(r"ran \w+ \w+", output)) == sorted(expected), output


def on_each(hosts: Sequence[Host], script: str, env: Mapping[str, Word] = {}) -> list[Process]:
    """Starts a recipe on each host, with its place in `$NODE_RANK`."""
    return [
        host.start("bash", "-ec", script, env={"NODE_RANK": rank, **env})
        for rank, host in enumerate(hosts)
    ]

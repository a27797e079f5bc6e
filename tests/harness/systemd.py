"""A clean Debian, booted under real systemd."""

import subprocess
import uuid
from pathlib import Path

from harness import downloads
from harness.process import DEADLINE, Process, wait_until
from harness.verdicts import Node

PATH = "/usr/local/bin:/usr/sbin:/usr/bin"

# systemd needs a cgroup to itself. It gets one that is given no controllers.
BOOT = """
cgroup=/sys/fs/cgroup/$1; shift
mount -t cgroup2 none /sys/fs/cgroup
mkdir $cgroup
echo $$ >$cgroup/cgroup.procs
echo $$ >/run/nspawn.pid
exec systemd-nspawn --boot --register=no --keep-unit --link-journal=no --resolv-conf=off \
    --console=pipe --machine="$(hostname)" --bind-ro=/etc/hosts "$@"
"""


def clean_root() -> Path:
    """With no RDMA library. Its one MUNGE key serves every machine that boots it."""

    def install(folder: Path) -> None:
        extras = "--include=systemd,dbus,bash-completion,man-db,munge,openssl,rpm"
        nameless = '--customize-hook=rm "$1/etc/hostname" "$1/etc/resolv.conf"'
        command = ["mmdebstrap", "--variant=minbase", extras, nameless, "bookworm", str(folder)]
        subprocess.run(command, check=True, timeout=downloads.DEADLINE)

    return downloads.cached("debian-12-root", install)


class Machine:
    """Has the name and the network of `host`. Its scripts run in `shared`, which is its /mnt.

    `options` are systemd-nspawn's. By default it boots the clean root, and leaves that unchanged.
    """

    def __init__(self, host: Node, shared: Path, *options: str) -> None:
        self.host = host
        self._cgroup = f"railcheck-test-{uuid.uuid4()}"
        options = options or (f"--directory={clean_root()}", "--volatile=overlay")
        boot = ["sh", "-ec", BOOT, "boot", self._cgroup]
        self._nspawn = host.start(*boot, f"--bind={shared}:/mnt", *options)
        self._init = wait_until(self._find_init, self._nspawn)
        self.wait_for("systemctl is-system-running | grep -Eq 'running|degraded'")

    def _find_init(self) -> str:
        assert self._nspawn.code is None, self._nspawn
        find = "pgrep --parent $(cat /run/nspawn.pid) --exact systemd"
        return self.host.start("sh", "-c", find).wait().stdout.strip()

    def start(self, script: str) -> Process:
        enter = ["nsenter", f"--target={self._init}", "--all", "--root", "--wdns=/mnt"]
        return self.host.start(*enter, "env", "-i", f"PATH={PATH}", "bash", "-ec", script)

    def sh(self, script: str, timeout: float = DEADLINE) -> str:
        return self.start(script).expect(0, timeout).stdout

    def wait_for(self, condition: str) -> None:
        self.sh(f"until {condition}; do sleep 0.2; done")

    def property(self, unit: str, name: str) -> str:
        return self.sh(f"systemctl show --value --property={name} {unit}").strip()

    def close(self) -> None:
        self.host.start("kill", "-KILL", self._init).expect(0)
        self._nspawn.wait()
        cgroup = f"/sys/fs/cgroup/{self._cgroup}"
        self.host.start("find", cgroup, "-depth", "-type", "d", "-delete").expect(0)

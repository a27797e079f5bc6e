"""Real sshd on namespace hosts, with accounts and keys of their own.

A login has sshd's bare PATH, on which there is no railcheck. Its home is the host's folder.
"""

import subprocess
from collections.abc import Sequence
from pathlib import Path

from harness.cluster import Cluster, Host
from harness.process import DEADLINE

PASSWORD = "made-up-password"
# Has root's number, to enter the cluster's folder, but a home of its own: HOST/ubuntu.
OTHER_USER = "ubuntu"


def _output(*command: str | Path) -> str:
    return subprocess.run(
        command, check=True, capture_output=True, text=True, timeout=DEADLINE
    ).stdout


class Ssh:
    """With a `cache`, all hosts share that one. Without, each has an empty one in memory."""

    def __init__(self, cluster: Cluster, cache: Path | None = None) -> None:
        self.folder = cluster.folder / "keys"
        self.folder.mkdir()
        self._cache = cache
        self._has_accounts: set[str] = set()
        for key in ("host", "user"):
            _output("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.folder / key)
        self._password_hash = _output("openssl", "passwd", "-5", PASSWORD).strip()

    def add_client(self, host: Host, config: str = "", knows_hosts: bool = True) -> None:
        """Gives it the key that every server takes, and `config` as its ~/.ssh/config."""
        self._add_accounts(host, "/bin/sh")
        own = host.folder / ".ssh"
        own.mkdir(exist_ok=True)
        (own / "config").write_text(f"IdentityFile {self.folder / 'user'}\n{config}\n")
        known = f"* {(self.folder / 'host.pub').read_text()}" if knows_hosts else ""
        (own / "known_hosts").write_text(known)

    def serve(self, host: Host, *settings: str, shell: str = "/bin/sh") -> None:
        """`settings` are lines of sshd_config, and overrule the usual ones."""
        self._add_accounts(host, shell)
        usual = [
            f"HostKey {self.folder / 'host'}",
            f"AuthorizedKeysFile {self.folder / 'user.pub'}",
            "PasswordAuthentication no",
            "KbdInteractiveAuthentication no",
            "PermitRootLogin yes",
            "PidFile none",
            "StrictModes no",
            "SetEnv TMPDIR=/run/tmp",
        ]
        (host.folder / "sshd_config").write_text("\n".join([*settings, *usual, ""]))
        host.start("/usr/sbin/sshd", "-D", "-e", "-f", host.folder / "sshd_config").wait_for(
            "Server listening"
        )

    def connect(self, client: Host, servers: Sequence[Host]) -> None:
        self.add_client(client)
        for server in servers:
            self.serve(server)

    def _add_accounts(self, host: Host, shell: str) -> None:
        homes = {"root": host.folder, OTHER_USER: host.folder / OTHER_USER}
        accounts = [f"{user}:x:0:0::{home}:{shell}\n" for user, home in homes.items()]
        accounts.append("sshd:x:105:65534::/run/sshd:/usr/sbin/nologin\n")
        (host.folder / "passwd").write_text("".join(accounts))
        if host.name in self._has_accounts:
            return
        self._has_accounts.add(host.name)
        shadow = (f"{user}:{self._password_hash}:::::::\n" for user in homes)
        (host.folder / "shadow").write_text("".join(shadow))
        for home in homes.values():
            home.mkdir(exist_ok=True)
            (home / ".cache").symlink_to(self._cache or "/run/cache")
        host.sh("""
            mkdir /run/sshd /run/cache
            mount --bind passwd /etc/passwd
            mount --bind shadow /etc/shadow
        """)

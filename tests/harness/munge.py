"""A real munged."""

import os

from harness.cluster import Host


def start_munged(*hosts: Host, folder: str = "/run/munge") -> None:
    """With a new key, which these hosts share. Every host has a /run of its own."""
    key = os.urandom(32)
    for host in hosts:
        (host.folder / "munge.key").write_bytes(key)
        host.sh(f"""
            mkdir {folder}; cp munge.key {folder}/key
            munged --force --key-file={folder}/key --log-file={folder}/log \
                --seed-file={folder}/seed --pid-file={folder}/pid --socket={folder}/munge.socket.2
        """)

"""A real etcd."""

import json

from harness.cluster import Host
from harness.process import Process, Word, wait_until


class Etcd:
    """Members on one host's loopback."""

    def __init__(self, host: Host, count: int) -> None:
        self.host = host
        self.urls = [f"http://127.0.0.1:{2370 + n}" for n in range(count)]
        peers = {f"m{n}": f"http://127.0.0.1:{2380 + n}" for n in range(count)}
        cluster = ",".join(f"{name}={url}" for name, url in peers.items())
        self.members = {
            url: host.start(
                "etcd",
                *[f"--name={name}", f"--data-dir=/dev/shm/{name}", f"--initial-cluster={cluster}"],
                *[f"--listen-client-urls={url}", f"--advertise-client-urls={url}"],
                *[f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"],
            )
            for url, (name, peer) in zip(self.urls, peers.items(), strict=True)
        }
        self.leader()

    def control(self, *arguments: Word) -> Process:
        return self.host.start("etcdctl", f"--endpoints={','.join(self.urls)}", *arguments).wait()

    def leader(self) -> Process:
        def find() -> Process | None:
            members = json.loads(self.control("endpoint", "status", "-w", "json").stdout or "[]")
            for member in members or []:
                if member["Status"].get("leader") == member["Status"]["header"]["member_id"]:
                    return self.members[member["Endpoint"]]
            return None

        return wait_until(find, "a leader in etcd")

"""What the tests of the coordinator's promises share: saved nodes, jobs, and etcd."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from harness.cluster import Host
from harness.process import Process, Word, wait_until


def save_nodes(host: Host, count: int) -> None:
    """Writes n0.json and so on, for nodes on one Ethernet."""
    for n in range(count):
        interface = {"name": "eth0", "kind": "ethernet", "up": True, "mtu": 1500}
        interfaces = [interface | {"addresses": [f"10.9.0.{n + 1}/24"]}]
        inventory = {"format": 1, "node": f"n{n}", "interfaces": interfaces}
        (host.folder / f"n{n}.json").write_text(json.dumps(inventory))


def serve(host: Host, *flags: Word, wrapper: Sequence[Word] = ()) -> Process:
    return host.start(*wrapper, "railcheck", "coordinator", *flags).wait_for("listening on")


def attend(host: Host, node: int) -> Process:
    agent = host.start("railcheck", "agent", f"--inventory=n{node}.json")
    return agent.wait_for("connected")


def join(host: Host, job: str, rank: int, *flags: Word, size: int = 3) -> Process:
    place = [f"--job={job}", f"--nnodes={size}", f"--node-rank={rank}", f"--inventory=n{rank}.json"]
    return host.start("railcheck", "env", "--format=json", *place, *flags)


def ask(host: Host, *arguments: Word, env: Mapping[str, Word] | None = None) -> Any:
    return json.loads(host.run("railcheck", *arguments, "--format=json", env=env))


def gist(result: Mapping[str, Any]) -> tuple[Any, ...]:
    """What must be the same for every node of a round, and in the store."""
    return result["verdict"], result["round"], result.get("digest"), json.dumps(result["findings"])


def one_verdict(nodes: Sequence[Process]) -> tuple[Any, ...]:
    """The agreement that all of these got."""
    verdicts = {gist(json.loads(node.expect(0).stdout)) for node in nodes}
    assert len(verdicts) == 1, verdicts
    return verdicts.pop()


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

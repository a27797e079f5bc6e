"""Hosts made of namespaces, joined by bridges, with no route out.

No namespace has a name, so clusters never collide. All of a cluster's processes share one PID
namespace, so they end with it, daemons too, even if the test run is killed.
"""

import ctypes
import os
import shlex
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from ipaddress import ip_interface
from pathlib import Path

from harness.process import DEADLINE, Process, Word

DOCKER0 = "172.17.0.1/16"
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
NAMESPACES = ("--net", "--uts", "--ipc", "--mount")

BOOT = """
set -e
echo "$1" >/proc/sys/kernel/hostname
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t tmpfs tmpfs /dev/shm
mount -t tmpfs tmpfs /run
mkdir -m 1777 /run/tmp
echo 'hosts: files' >/run/nsswitch.conf
mount --bind /run/nsswitch.conf /etc/nsswitch.conf
mount --bind hosts /etc/hosts
ip link set lo up
echo $$ >pid
echo booted
exec sleep infinity
"""


@contextmanager
def _children_born_in(pid_namespace: str) -> Iterator[None]:
    """nsenter would fork to do this, and then stand between a process and its signals."""

    def enter(path: str) -> None:
        with open(path) as namespace:
            if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0) != 0:
                raise OSError(ctypes.get_errno(), f"cannot enter {path}")

    enter(pid_namespace)
    try:
        yield
    finally:
        enter("/proc/self/ns/pid")


def _wait_for_boot(holder: "subprocess.Popen[bytes]") -> None:
    assert holder.stdout is not None
    with holder.stdout:
        assert holder.stdout.readline() == b"booted\n", "namespaces could not be made: not root?"


class Host:
    """Has its own interfaces, hostname, /etc/hosts, /sys, /run, /dev/shm, $HOME and $TMPDIR."""

    def __init__(self, cluster: "Cluster", name: str, network_of: int | None = None) -> None:
        """With `network_of`, it takes that process's network namespace."""
        self.name = name
        self.folder = cluster.folder / name
        self.folder.mkdir()
        (self.folder / "hosts").touch()
        self.addresses: dict[str, str] = {}
        self.env = {"PATH": cluster.path, "HOME": str(self.folder), "TMPDIR": "/run/tmp"}
        self._cluster = cluster
        enter = ["unshare", *NAMESPACES]
        if network_of:
            enter = ["nsenter", f"--target={network_of}", "--net", "unshare", *NAMESPACES[1:]]
        with _children_born_in(cluster.pid_namespace):
            self.holder = subprocess.Popen(
                [*enter, "sh", "-c", BOOT, "boot", name],
                cwd=self.folder,
                env=self.env,
                stdout=subprocess.PIPE,
            )
        _wait_for_boot(self.holder)

    @property
    def address(self) -> str:
        """The first one that it was given, to which its name resolves on other hosts."""
        return next(iter(self.addresses.values()))

    @property
    def interface(self) -> str:
        """The one that has `address`."""
        return next(iter(self.addresses))

    def start(self, *command: Word, env: Mapping[str, Word] | None = None) -> Process:
        """Starts a command in `folder`, with `self.env`, `env` and no other variable."""
        enter = ["nsenter", f"--target={self.holder.pid}", *NAMESPACES, f"--wdns={self.folder}"]
        variables = self.env | {name: str(value) for name, value in (env or {}).items()}
        log = self.folder / f"{len(self._cluster.processes)}-{Path(str(command[0])).name}"
        with _children_born_in(self._cluster.pid_namespace):
            process = Process([*enter, *command], variables, log)
        self._cluster.processes.append(process)
        return process

    def run(self, *command: Word, env: Mapping[str, Word] | None = None) -> str:
        """The stdout of a command that must succeed."""
        return self.start(*command, env=env).expect(0).stdout

    def sh(self, script: str) -> str:
        return self.run("sh", "-ec", script)

    def attach(self, network: "Network", interface: str, cidr: str, mtu: int = 1500) -> None:
        """Cables a new interface to the network. Its port on the switch is HOST-INTERFACE."""
        port = f"{self.name}-{interface}"[-15:]
        network.switch.sh(f"""
            ip link add {port} mtu {network.mtu or mtu} master {network.name} up type veth \
                peer name {interface} mtu {mtu} netns {(self.folder / "pid").read_text()}
        """)
        # Unless packets are cut up before they leave, a veth passes them at any size.
        segments = "gso_max_segs 1" if network.mtu else ""
        self.sh(f"""
            ip address add {cidr} dev {interface} {"nodad" if ":" in cidr else ""}
            ip link set {interface} {segments} up
        """)
        self._wait_for_carrier(interface)
        self.addresses[interface] = str(ip_interface(cidr).ip)
        self._cluster.write_names()

    def move_to(self, cidr: str) -> None:
        """Gives `interface` another address, to which the host's name then resolves."""
        self.sh(f"ip -4 address flush {self.interface}; ip address add {cidr} dev {self.interface}")
        self.addresses[self.interface] = str(ip_interface(cidr).ip)
        self._cluster.write_names()

    def add_docker0(self) -> None:
        """A bridge with a container on it, and the same address as on every other host."""
        self.sh(f"""
            ip link add docker0 up type bridge
            ip address add {DOCKER0} dev docker0
            ip link add veth0 master docker0 up type veth peer name veth1
            ip link set veth1 up
        """)
        self._wait_for_carrier("docker0")

    def firewall(self, *rules: str, hook: str = "input") -> None:
        """Adds nftables rules, such as `iifname eth1 drop`."""
        chain = f"chain {hook} {{ type filter hook {hook} priority 0; {'; '.join(rules)}; }}"
        self.run("nft", f"table inet test {{ {chain}; }}")

    def wait_for_port(self, port: int) -> None:
        self.sh(f"until ss -Hltn sport = {port} | grep -q .; do sleep 0.05; done")

    def _wait_for_carrier(self, interface: str) -> None:
        self.sh(f"until ip link show {interface} | grep -q 'state UP'; do sleep 0.05; done")


class Network:
    def __init__(self, switch: Host, name: str, mtu: int | None) -> None:
        self.switch, self.name, self.mtu = switch, name, mtu
        switch.sh(f"ip link add name {name} up type bridge")


class Cluster:
    def __init__(self, folder: Path, programs: Path) -> None:
        self.folder = folder
        self.path = f"{programs}:{SYSTEM_PATH}"
        self.hosts: list[Host] = []
        self.networks: dict[str, Network] = {}
        self.processes: list[Process] = []
        self._own_addresses: dict[str, str | None] = {}
        # Process 1 reaps orphans by ignoring them, and lives until its stdin closes.
        init = "echo booted; exec env --ignore-signal=CHLD cat"
        self._init = subprocess.Popen(
            ["unshare", "--pid", "--fork", "sh", "-c", init],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        _wait_for_boot(self._init)
        self.pid_namespace = f"/proc/{self._init.pid}/ns/pid_for_children"
        self.switch = Host(self, "switch")

    def add_network(self, name: str, mtu: int | None = None) -> Network:
        """With an `mtu`, the switch silently drops larger packets."""
        self.networks[name] = Network(self.switch, name, mtu)
        return self.networks[name]

    def add_host(
        self, name: str, own_address: str | None = "127.0.1.1", network_of: int | None = None
    ) -> Host:
        """Its name resolves, on itself, to `own_address`: with None, to its first address."""
        host = Host(self, name, network_of)
        self.hosts.append(host)
        self._own_addresses[name] = own_address
        self.write_names()
        return host

    def write_names(self) -> None:
        known = {host.name: host.address for host in self.hosts if host.addresses}
        for host in self.hosts:
            own = self._own_addresses[host.name]
            names = {"localhost": "127.0.0.1"} | known | ({host.name: own} if own else {})
            lines = (f"{address} {name}\n" for name, address in names.items())
            (host.folder / "hosts").write_text("".join(lines))

    def remote_shell(self) -> Path:
        """A stand-in for `ssh HOST COMMAND`, which passes no variables on, as ssh does not."""
        folder = shlex.quote(str(self.folder))
        script = self.folder / "remote-shell"
        script.write_text(f"""#!/bin/sh
            while [ "${{1#-}}" != "$1" ]; do shift; done
            home={folder}/$1; shift
            exec nsenter --target="$(cat "$home/pid")" {" ".join(NAMESPACES)} --wdns="$home" \
                env -i PATH={shlex.quote(self.path)} HOME="$home" TMPDIR=/run/tmp sh -c "$*"
        """)
        os.chmod(script, 0o755)
        return script

    def close(self) -> None:
        assert self._init.stdin is not None
        self._init.stdin.close()
        # The namespace lasts until its processes are reaped, and these are ours to reap.
        for process in self.processes:
            process.wait()
        for host in [self.switch, *self.hosts]:
            host.holder.wait(DEADLINE)
        self._init.wait(DEADLINE)

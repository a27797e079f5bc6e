"""The testbed has the faults that other tests rely on."""

import sys
from pathlib import Path

SERVER = """
import socket
for peer, _ in iter(socket.create_server(("", 5000)).accept, None):
    peer.sendall(bytes(int(peer.recv(16))))
"""
CLIENT = """
import socket, sys
peer = socket.create_connection((sys.argv[1], 5000), timeout=float(sys.argv[3]))
peer.sendall(sys.argv[2].encode())
peer.makefile("rb").read(int(sys.argv[2]))
"""


def serve(host):
    host.start(sys.executable, "-c", SERVER)
    host.wait_for_port(5000)


def fetch(host, server, size, timeout=60):
    return host.start(sys.executable, "-c", CLIENT, server.name, size, timeout)


def test_hosts_have_the_traps_and_no_way_out(cluster, hosts):
    n1, n2, _ = hosts
    assert n2.sh("getent ahostsv4 $(hostname)").split()[0] == "127.0.1.1"
    assert n1.run("getent", "ahostsv4", "n2").split()[0] == "10.1.0.2"
    assert n1.run("ls", "/sys/class/net").split() == ["docker0", "eth0", "lo", "veth0", "veth1"]
    assert n1.run("ip", "route", "show", "default") == ""
    assert n1.run(cluster.remote_shell(), "-x", "n2", "hostname") == "n2\n"


def test_a_firewall_drops(hosts):
    n1, n2, n3 = hosts
    serve(n1)
    n1.firewall(f"ip saddr {n2.address} drop")
    fetch(n3, n1, 4).expect(0)
    assert "timed out" in fetch(n2, n1, 4, timeout=1).expect(1).stderr


def test_a_small_switch_mtu_is_a_black_hole(cluster):
    network = cluster.add_network("lan", mtu=1500)
    for number in (1, 2):
        cluster.add_host(f"n{number}").attach(network, "eth0", f"10.1.0.{number}/24", mtu=9000)
    n1, n2 = cluster.hosts
    serve(n1)
    fetch(n2, n1, 4).expect(0)
    assert "timed out" in fetch(n2, n1, 1 << 20, timeout=1).expect(1).stderr


def test_a_daemon_ends_with_its_cluster(cluster):
    host = cluster.add_host("n1")
    host.sh("touch held; exec 3<held; flock 3; setsid sleep 600 &")
    inode = f":{(host.folder / 'held').stat().st_ino} "
    assert inode in Path("/proc/locks").read_text()
    cluster.close()
    assert inode not in Path("/proc/locks").read_text()

"""Discovery against a real kernel."""

import json

import pytest

from harness.daemons import start_fleet
from harness.process import wait_until
from harness.verdicts import blamed, inventory


@pytest.fixture
def host(cluster):
    host = cluster.add_host("n1")
    host.attach(cluster.add_network("a"), "eth0", "10.1.0.1/24", mtu=9000)
    host.attach(cluster.add_network("b"), "eth1", "10.2.0.1/24")
    return host


def interfaces(found):
    return {interface["name"]: interface for interface in found["interfaces"]}


def test_interfaces_are_as_a_library_would_meet_them(host):
    host.add_docker0()
    host.sh("""
        ip link add idle type veth peer name unplugged
        ip link set idle up
        ip address add fd00::9/64 dev idle
        ip address flush dev eth0
        ip address add fd00::1/64 dev eth0 nodad
        ip address add 10.8.0.1/24 dev eth0 label eth0:alias
        ip address add 10.1.0.1/24 dev eth0
        ip address add 10.7.0.1 peer 10.7.0.2/32 dev eth0
        echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore
        echo 2 >/proc/sys/net/ipv4/conf/eth0/arp_announce
    """)
    found = interfaces(inventory(host, "true"))
    assert list(found) == [link["ifname"] for link in json.loads(host.sh("ip -json link"))]
    downs = int(host.sh("cat /sys/class/net/eth0/carrier_down_count"))
    assert found["eth0"] == {
        "name": "eth0",
        "kind": "veth",
        "up": True,
        "mtu": 9000,
        "speed_mbps": int(host.sh("cat /sys/class/net/eth0/speed")),
        "addresses": ["10.1.0.1/24", "10.7.0.1/32", "fd00::1/64", "10.8.0.1/24"],
        "arp": {"ignore": 1, "announce": 2, "filter": False},
        "counters": {"totals": {"carrier_down_count": downs, "rx_crc_errors": 0}},
    }
    assert (found["idle"]["up"], found["idle"]["addresses"]) == (False, [])
    assert (found["docker0"]["kind"], found["lo"]["kind"]) == ("bridge", "loopback")
    ports = {
        name: interface["bridge"] for name, interface in found.items() if "bridge" in interface
    }
    assert ports == {"veth0": "docker0"}


def test_routes_come_from_every_table_that_a_job_can_meet(host):
    host.sh("""
        ip route add 10.30.0.0/16 metric 7 nexthop via 10.1.0.254 nexthop via 10.2.0.254
        ip route add blackhole 10.31.0.0/16
        ip route add default via 10.1.0.254 table 1000
        ip route add default via 10.2.0.254 table 20
        ip route add default via 10.2.0.253 table 30
        ip route add default via 10.2.0.252 table 40
        ip rule add priority 1 from 10.1.0.0/24 lookup 1000
        ip rule add priority 2 oif eth1 lookup 20
        ip rule add priority 3 to 10.40.0.0/16 lookup 30
        ip rule add priority 4 fwmark 1 lookup 40
    """)
    assert [route for route in inventory(host, "true")["routes"] if "via" in route] == [
        {"to": "0.0.0.0/0", "interface": "eth0", "via": "10.1.0.254", "from": "10.1.0.0/24"},
        {"to": "0.0.0.0/0", "interface": "eth1", "via": "10.2.0.254", "from": "10.2.0.1/32"},
        {"to": "10.40.0.0/16", "interface": "eth1", "via": "10.2.0.253"},
        {"to": "10.30.0.0/16", "interface": "eth0", "via": "10.1.0.254", "metric": 7},
        {"to": "10.30.0.0/16", "interface": "eth1", "via": "10.2.0.254", "metric": 7},
    ]


def test_a_host_with_hundreds_of_veths_and_too_many_routes_is_trimmed_and_can_be_planned(host):
    steps = [f"link add pod{n} type veth peer name end{n}" for n in range(300)]
    steps += [f"route add 10.99.{n // 256}.{n % 256} via 10.1.0.254" for n in range(20_000)]
    (host.folder / "steps").write_text("\n".join([*steps, "route add 11.0.0.0/8 via 10.2.0.9\n"]))
    host.sh("ip -batch steps")
    found = inventory(host, "true")
    assert list(interfaces(found)) == ["lo", "eth0", "eth1"]
    assert {"to": "11.0.0.0/8", "interface": "eth1", "via": "10.2.0.9"} in found["routes"]
    assert [gap["what"] for gap in found["gaps"]] == ["veths with no address", "routes"]
    host.sh("railcheck inventory --format json -- true | railcheck plan -")


def test_the_hosts_name_is_resolved(host):
    assert inventory(host, "true")["context"]["hostname_addresses"] == ["127.0.1.1"]
    (host.folder / "hosts").write_text("")
    assert inventory(host, "true")["context"]["hostname_addresses"] == []


def test_a_silent_name_server_is_a_gap_and_holds_up_neither_exit_nor_exec(host):
    (host.folder / "hosts").write_text("")
    host.firewall("udp dport 53 drop")
    host.sh("""
        echo 'hosts: dns' >/run/nsswitch.conf
        printf 'nameserver 127.0.0.1\\noptions timeout:30 attempts:5\\n' >resolv.conf
        mount --bind resolv.conf /etc/resolv.conf
    """)
    host.start("railcheck", "run", "--", "true").expect(0, timeout=60)
    found = json.loads(
        host.start("railcheck", "inventory", "--format=json", "--", "true").expect(0, 60).stdout
    )
    assert "hostname_addresses" not in found.get("context", {})
    assert [gap["what"] for gap in found["gaps"]] == ["addresses of the host's name"]


def test_memlock_is_the_hard_limit_and_run_raises_the_soft_one_to_it(host):
    limited = "prlimit --memlock=65536:1048576"
    ordinary = f"{limited} setpriv --bounding-set=-ipc_lock"

    def memlock(prefix):
        found = json.loads(host.sh(f"{prefix} railcheck inventory --format json -- true"))
        return found["context"].get("memlock_bytes")

    assert memlock(ordinary) == 1048576
    assert memlock(limited) is None
    assert memlock(f"{limited} unshare --map-root-user") == 1048576
    assert host.sh(f"{ordinary} railcheck run -- sh -c 'ulimit -Sl'") == "1024\n"


def test_an_agent_publishes_a_change_unasked(hosts):
    env = start_fleet(hosts[0], hosts)

    def odd_nodes():
        check = ["railcheck", "check", "n[1-3]", "--probe=off", "--format=json"]
        return blamed(json.loads(hosts[0].start(*check, env=env).wait().stdout))

    wait_until(lambda: odd_nodes() == {}, "the agents")
    hosts[2].sh("ip link set enp3s0 mtu 1400")
    wait_until(lambda: odd_nodes() == {"mtu-mismatch": ["n3"]}, "the new MTU")


def test_interfaces_that_a_sandbox_hides_are_unknown(host):
    (host.folder / "sandbox.c").write_text("""
        #include <errno.h>
        int socket(int family, int type, int protocol) { errno = EAFNOSUPPORT; return -1; }
    """)
    host.run("cc", "-shared", "-fPIC", "-o", "sandbox.so", "sandbox.c")
    found = inventory(host, "true", env={"LD_PRELOAD": host.folder / "sandbox.so"})
    gaps = {gap["what"]: gap["why"] for gap in found["gaps"]}
    assert found["interfaces"] == [] and "not supported" in gaps["interfaces"]


def test_the_topology_file_and_the_nvlink_domain_are_read_for_a_job(host):
    cluster = "7c1e4a52-90b3-4d6f-8a21-5f0c3e9d7b14"
    script = f"""
        mount -t tmpfs none /dev; mknod /dev/null c 1 3
        mkdir -p /dev/nvidia-caps-imex-channels/channel0 /run/nvidia-topologyd bin
        echo '<system version="1"/>' >/run/nvidia-topologyd/virtualTopology.xml
        printf '#!/bin/sh\\necho Completed, Success, {cluster}, 7' >bin/nvidia-smi
        chmod +x bin/nvidia-smi
        PATH=$PWD/bin:$PATH railcheck inventory --format=json -- true
    """
    context = json.loads(host.run("unshare", "--mount", "sh", "-ec", script))["context"]
    assert context["nvlink_domain"] == f"{cluster}.7"
    assert context["nccl"]["topology"] == {"path": "/var/run/nvidia-topologyd/virtualTopology.xml"}

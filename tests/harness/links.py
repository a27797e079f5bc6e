"""Links that are throttled or lossy, and what railcheck and iperf3 make of them."""

import json
from collections.abc import Sequence

from harness.cluster import Cluster, Host, Network
from harness.verdicts import Json


def throttle(cluster: Cluster, host: Host, mbit: int) -> None:
    """Both ways: on its first interface, and on the switch's port."""
    shaper = f"root tbf rate {mbit}mbit burst 64kb latency 50ms"
    host.sh(f"tc qdisc replace dev {host.interface} {shaper}")
    cluster.switch.sh(f"tc qdisc replace dev {host.name}-{host.interface} {shaper}")


def throttle_one(cluster: Cluster, hosts: Sequence[Host], slow: Host, usual_mbit: int) -> None:
    for host in hosts:
        throttle(cluster, host, usual_mbit // 10 if host is slow else usual_mbit)


def lose_a_fifth(host: Host) -> None:
    """Of the packets that arrive on its first interface."""
    host.firewall(f"iifname {host.interface} numgen random mod 5 == 0 drop")


def slow_ports(result: Json) -> list[tuple[str, str]]:
    """The nodes that `slow-path` names, each with the interface in its evidence."""
    found = [finding for finding in result["findings"] if finding["code"] == "slow-path"]
    ports = dict(line.split()[:2] for finding in found for line in finding["evidence"])
    return sorted((node, ports.get(node, "")) for finding in found for node in finding["nodes"])


def rates(result: Json, network: str = "control") -> dict[str, Json]:
    return {port["node"]: port for port in result["bandwidth"] if port["network"] == network}


def iperf3_gbps(sender: Host, receiver: Host) -> float:
    server = receiver.start("iperf3", "--server", "--one-off")
    receiver.wait_for_port(5201)
    report = sender.run("iperf3", "--client", receiver.address, "--time=1", "--json")
    server.expect(0)
    return float(json.loads(report)["end"]["sum_received"]["bits_per_second"]) / 1e9


def cable(cluster: Cluster, risky: Sequence[Network], risky_mtu: int = 1500) -> list[Host]:
    """Adds a host for each entry of `risky`, cabled to that and to a network called `safe`."""
    safe = cluster.add_network("safe")
    for number, network in enumerate(risky, start=1):
        host = cluster.add_host(f"n{number}")
        host.attach(network, "risky", f"10.1.0.{number}/24", mtu=risky_mtu)
        host.attach(safe, "safe", f"10.2.0.{number}/24")
        host.addresses = {"safe": host.addresses["safe"]}
    cluster.write_names()
    return cluster.hosts

"""`--probe bandwidth` by RDMA write."""

from harness.links import rates, slow_ports
from rdma.lab.plans import measure


def test_every_rail_is_measured_and_a_throttled_port_is_blamed(lab, guests):
    cable = guests[1].cable("rail1")
    lab.switch.sh(f"tc qdisc add dev {cable} root tbf rate 2mbit burst 16kb limit 4mb")
    try:
        result = measure(guests)
    finally:
        lab.switch.sh(f"tc qdisc del dev {cable} root")
    assert ("g2", "rxe1") in slow_ports(result), result["bandwidth"]
    assert [node for node, port in rates(result, "rail 1").items() if "slow" in port] == ["g2"]
    assert all("unmeasured" not in port for port in result["bandwidth"])
    assert [port["device"] for port in result["bandwidth"][3:]] == ["rxe0"] * 3 + ["rxe1"] * 3

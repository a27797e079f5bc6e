"""An admin's view of live agents, over TLS."""

import re

import pytest

from harness.process import wait_until
from harness.service import ask, serve

TOKEN = "0123456789abcdef"


@pytest.fixture
def admin(cluster):
    """On the coordinator's host. Its four nodes are alike."""
    lan, storage = cluster.add_network("lan"), cluster.add_network("storage")
    login = cluster.add_host("login")
    login.attach(lan, "eth0", "10.1.0.100/24")
    certs = login.folder / "certs"
    login.run("railcheck", "certs", "gpu[1-4]", "--coordinator=login")
    login.sh(f"echo root {TOKEN} >tokens; echo {TOKEN} >token")
    site = {"RAILCHECK_COORDINATOR": "login", "RAILCHECK_CA": str(certs / "ca.pem")}
    login.env |= site | {"RAILCHECK_TOKEN_FILE": "token"}

    def identity(name):
        return [f"--cert={certs}/{name}.pem", f"--key={certs}/{name}.key"]

    serve(login, *identity("coordinator"), "--tokens=tokens", "--state-dir=state")
    for number in range(1, 5):
        node = cluster.add_host(f"gpu{number}")
        node.attach(lan, "eth0", f"10.1.0.{number}/24")
        node.attach(storage, "eth1", f"10.2.0.{number}/24")
        agent = node.start("railcheck", "agent", *identity(f"nodes/{node.name}"), env=site)
        agent.wait_for("connected")
    return login


def test_a_port_that_flaps_shows_as_its_nodes_last_change(cluster, admin):
    assert admin.run("railcheck", "nodes").startswith("4 nodes")
    assert ask(admin, "nodes")["changes"] == []

    for state, odd in [("down", "gpu3\n"), ("up", ""), ("down", "gpu3\n")]:
        cluster.switch.sh(f"ip link set gpu3-eth1 {state}")
        wait_until(lambda it=odd: admin.run("railcheck", "nodes", "--odd") == it, f"eth1 {state}")

    listing = admin.run("railcheck", "nodes")
    assert listing.startswith("4 nodes, 1 odd\ngpu[1-2,4] (3 nodes)\n")
    assert re.search(r"gpu3 .* eth1 now down \(3 changes in a row\)", listing), listing
    assert [(it["node"], it["streak"]) for it in ask(admin, "nodes")["changes"]] == [("gpu3", 3)]
    assert "gpu3" not in admin.run("railcheck", "nodes", "gpu1")


def test_a_verdict_is_listed_and_shown_as_it_was_given(admin):
    given = ask(admin, "check", "gpu[1-4]", "--job=4711")
    assert re.search(r"4711 .*agreed", admin.run("railcheck", "jobs"))
    assert ask(admin, "show", "4711") == given
    assert "4 nodes" in admin.run("railcheck", "show", "4711", "--format=html")

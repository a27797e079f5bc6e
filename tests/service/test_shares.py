"""One user takes all that a site's coordinator gives, and another is still served."""

import json
import os
import sys

import pytest

from harness.etcd import Etcd
from harness.process import wait_until
from harness.service import ask, join, one_verdict, serve

SERVER = ["--cert=certs/coordinator.pem", "--key=certs/coordinator.key", "--state-dir=state"]
HOLD_CONNECTIONS = """
import socket, time
held = [socket.create_connection(("127.0.0.1", 29617)) for _ in range(200)]
print("holding", flush=True)
time.sleep(100)
"""


def start_site(host, nodes, name, *flags, wrapper=()):
    host.run("railcheck", "certs", nodes, f"--coordinator={name}")
    for user in ["ada", "bob"]:
        host.sh(f"echo {user}-0123456789abcdef > {user}; echo {user} $(cat {user}) >> tokens")
    host.env |= {"RAILCHECK_CA": str(host.folder / "certs/ca.pem"), "RAILCHECK_COORDINATOR": name}
    return serve(host, *SERVER, "--tokens=tokens", *flags, wrapper=wrapper)


@pytest.fixture
def small(box):
    """A coordinator with room for 64 connections."""
    return start_site(box, "n0", "127.0.0.1", wrapper=["prlimit", "--nofile=128:128"])


def bob_is_served(box):
    one_verdict([join(box, "bobs", rank, "--token-file=bob", "--timeout=20s") for rank in range(3)])


def test_connections_that_show_no_credential_give_way(box, small):
    waiting = join(box, "j", 0, "--token-file=ada", size=2).wait_for("waiting for node")
    box.start(sys.executable, "-c", HOLD_CONNECTIONS).wait_for("holding")
    small.wait_for("short of file descriptors")
    bob_is_served(box)
    one_verdict([waiting, join(box, "j", 1, "--token-file=ada", size=2)])


def test_one_user_cannot_take_every_connection(box, small):
    check = ["railcheck", "check", "n0", "--token-file=ada", "--timeout=60s"]
    checks = [box.start(*check) for _ in range(70)]
    wait_until(lambda: sum(it.code == 4 for it in checks) >= 6, "refusals")
    bob_is_served(box)
    wait_until(lambda: any("full share" in it.stderr for it in checks), "the cause")


@pytest.mark.parametrize("store", ["disk", "etcd"])
def test_one_user_cannot_fill_the_store(box, store):
    box.sh("mkdir state; mount -t tmpfs -o size=8m tmpfs state")
    flags = []
    if store == "etcd":
        flags = [f"--etcd={Etcd(box, 1).urls[0]}", f"--etcd-quota-bytes={8 << 20}"]
    coordinator = start_site(box, "n0", "127.0.0.1", *flags)
    bob_is_served(box)
    bulky = json.loads((box.folder / "n0.json").read_text())
    bulky["gaps"] = [{"what": "bulk", "why": os.urandom(200_000).hex()}]
    (box.folder / "n0.json").write_text(json.dumps(bulky))

    # Together they are larger than the store, and a restart forgets none of them.
    for job in range(24):
        one_verdict([join(box, job, rank, "--token-file=ada", size=2) for rank in range(2)])
        if job % 6 == 5 and store == "disk":
            coordinator.kill()
            coordinator = serve(box, *SERVER, "--tokens=tokens")
    kept = [int(entry["job"]) for entry in ask(box, "jobs", "--token-file=ada")["rounds"]]
    assert 5 <= len(kept) <= 12
    assert kept == list(range(23, 23 - len(kept), -1))
    assert ask(box, "show", kept[-1], "--export", "--token-file=ada")[0] == bulky
    bob_is_served(box)
    assert len(ask(box, "jobs", "--token-file=bob")["rounds"]) == 2


def test_one_user_cannot_take_every_probe_session(hosts, login):
    start_site(login, "n[1-3]", "login")
    site = {name: value for name, value in login.env.items() if name.startswith("RAILCHECK_")}
    for host in hosts:
        files = login.folder / "certs/nodes" / host.name
        identity = [f"--cert={files}.pem", f"--key={files}.key"]
        host.start("railcheck", "agent", *identity, env=site).wait_for("connected")
    hosts[2].firewall("ip saddr 10.1.0.1 drop")

    check = ["railcheck", "check", "n1,n3", "--token-file=ada", "--probe-timeout=50s"]
    stuck = [login.start(*check, "--timeout=5m") for _ in range(34)]
    listeners = "ss -Hltn | wc -l"
    wait_until(lambda: int(hosts[0].sh(listeners)) >= 28, "n1 to be probed for many rounds")
    assert "full share" in login.start(*check, "--timeout=4s").expect(4).stderr
    assert ask(login, "check", "n[1-2]", "--token-file=bob")["evidence"] == "probed"
    assert all(it.code is None for it in stuck)

    for _ in range(3):
        login.start(*check[:3], "--token-file=bob", "--probe-timeout=50s", "--timeout=5m")
    wait_until(lambda: int(hosts[0].sh(listeners)) >= 31, "bob's share")
    login.sh("echo eve-0123456789abcdef > eve; echo eve $(cat eve) >> tokens")
    assert ask(login, "check", "n[1-2]", "--token-file=eve")["evidence"] == "probed"

"""The last release's own binary as a node and as a launcher, against this build's coordinator."""

import json
import os
from pathlib import Path

import pytest

from harness.daemons import client_env, start_coordinator
from harness.service import one_verdict
from harness.verdicts import blamed


@pytest.fixture
def released():
    return Path(os.environ["RAILCHECK_TEST_RELEASED"]) / "railcheck"


@pytest.fixture
def env(login):
    start_coordinator(login)
    return client_env(login)


def test_old_and_new_nodes_join_one_job(hosts, released, env):
    programs = [released, "railcheck", released]
    job = ["env", "--format=json", "--job=mixed", "--nnodes=3"]
    nodes = [
        host.start(program, *job, f"--node-rank={rank}", env=env)
        for rank, (host, program) in enumerate(zip(hosts, programs, strict=True))
    ]
    assert one_verdict(nodes)[0] == "agreed"
    for host, node in zip(hosts, nodes, strict=True):
        result = json.loads(node.stdout)
        assert result["evidence"] == "probed"
        assert result["nodes"][0]["env"]["GLOO_SOCKET_IFNAME"] == host.interface


def test_an_old_launcher_checks_old_and_new_agents(hosts, login, released, env):
    for host, program in zip(hosts, [released, "railcheck", released], strict=True):
        host.start(program, "agent", env=env).wait_for("connected")

    def check(program, code):
        asked = login.start(program, "check", "n[1-3]", "--format=json", env=env)
        return json.loads(asked.expect(code).stdout)

    old, new = check(released, 0), check("railcheck", 0)
    assert (old["evidence"], old["digest"]) == ("probed", new["digest"])
    assert old["nodes"] == new["nodes"]

    hosts[2].firewall("tcp flags == syn drop")
    assert blamed(check(released, 3))["probe-failed"] == ["n3"]

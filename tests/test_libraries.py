"""Real UCX and libfabric accept the plan's values, and connect with them."""

import re

import pytest

from harness.diagnosis import causes
from harness.process import expect_all
from harness.workloads import variables, wrapped

UCX_PORT, LIBFABRIC_PORT = 13337, 47592
PERFTEST = ["ucx_perftest", "-t", "tag_bw", "-s", 1 << 20, "-n", 10, "-w", 1, "-p", UCX_PORT]
PINGPONG = ["fi_pingpong", "-p", "tcp", "-e", "rdm", "-S", 65536, "-I", 10, "-c"]


@pytest.fixture
def pair(hosts):
    return hosts[:2]


def planned(pair, *flags):
    runs = expect_all(host.start(*wrapped(pair, host, *flags), "env") for host in pair)
    return [variables(run.stdout) for run in runs]


def exchange(pair, command, port, envs=(None, None)):
    server, client = pair
    serving = server.start(*command, env=envs[0])
    server.wait_for_port(port)
    return serving, client.start(*command, server.address, env=envs[1])


def test_ucx_dials_docker0_alone(pair):
    _, client = exchange(pair, PERFTEST, UCX_PORT)
    client.wait_for("dest_addr=172.17.0.1")
    assert "Final:" not in client.output
    assert causes(pair[0], client.output) == ["wrong-interface"]


def test_ucx_connects_under_the_plan(pair):
    envs = planned(pair, "--lib=ucx")
    for host, env in zip(pair, envs, strict=True):
        info = host.start("ucx_info", "-p", "-u", "t", env=env).expect(0).output
        assert set(re.findall(r"tcp/(\w+)", info)) == {host.interface}
        assert "WARN" not in info
    _, client = expect_all(exchange(pair, PERFTEST, UCX_PORT, envs))
    assert "Final:" in client.output
    assert causes(pair[0], client.output) == []


def test_libfabric_hangs_on_docker0_alone(pair):
    _, client = exchange(pair, [*PINGPONG, "-v"], LIBFABRIC_PORT, [{"FI_LOG_LEVEL": "info"}] * 2)
    client.wait_for("Starting test chrono")
    assert not client.has_ended_within(2)
    assert "docker0" in client.stderr
    assert causes(pair[0], client.stderr) == ["wrong-interface"]


def test_libfabric_connects_under_the_plan(pair):
    envs = planned(pair, "--lib=libfabric")
    for host, env in zip(pair, envs, strict=True):
        offered = host.run("fi_info", "-p", "tcp", env=env)
        assert set(re.findall(r"domain: (\w+)", offered)) - {"lo"} == {host.interface}
    _, client = expect_all(exchange(pair, PINGPONG, LIBFABRIC_PORT, envs))
    assert re.search(r"^64k +10 +=10 ", client.stdout, re.MULTILINE)

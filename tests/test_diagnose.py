"""The recipes of docs/diagnose.md, and real failures that no other test brings about."""

import gzip
import re

import pytest

from harness import downloads
from harness.diagnosis import possible_causes
from harness.process import expect_all
from harness.recipes import recipe
from harness.workloads import FOLDER, ROOT

SAMPLES = ROOT / "crates/diagnose/tests/samples"


def test_the_recipes_for_a_log(cluster):
    host = cluster.add_host("login")
    log = (SAMPLES / "no-device-on-one-2.21.log").read_bytes()
    (host.folder / "slurm-4711.out").write_bytes(log)
    (host.folder / "slurm-4711.out.gz").write_bytes(gzip.compress(log))
    (host.folder / "logs").mkdir()
    (host.folder / "logs/0.log").write_bytes(log)
    command, shown, others = recipe("A log", "diagnose")
    assert host.start("sh", "-c", command).expect(3).stdout == shown
    for line in others.splitlines():
        assert "error[mixed-fabric]" in host.start("sh", "-c", line).expect(3).stdout


def test_the_recipe_for_an_error_message(cluster):
    (command,) = recipe("One error message", "diagnose")
    assert cluster.add_host("login").sh(command).startswith("error[gid-unusable]")


def test_the_variables_to_rerun_with_make_real_nccl_and_ucx_say_what_they_chose(hosts):
    (exports,) = recipe("A log that shows too little", "diagnose")
    asked = hosts[0].start("railcheck", "diagnose", "/dev/null").expect(4).stdout
    assert f"next: {exports}" in asked
    for version in downloads.NCCL_VERSIONS:
        job = f"""{exports}
            export LD_LIBRARY_PATH={downloads.nccl(version).parent}
            {{ {downloads.torch()}/python {ROOT}/tests/workloads/nccl_bootstrap.py
               ucx_info -p -u t; }} 2>&1 | railcheck diagnose
        """
        shown = hosts[1].start("sh", "-c", job).expect(4).stdout
        assert re.search(r"^  n2 .*UCX 1\.\d+.* ens5", shown, re.MULTILINE), shown


def test_the_recipe_for_tool_output(cluster, hosts, login):
    (cluster.folder / "ssh").symlink_to(cluster.remote_shell())
    (script,) = recipe("The output of network tools", "diagnose")
    env = {"PATH": f"{cluster.folder}:{cluster.path}"}
    assert login.run("sh", "-c", script, env=env).startswith("no fault seen: 2 hosts")
    hosts[1].sh("ip link set ens5 mtu 1400")
    assert "[mtu-mismatch]" in login.start("sh", "-c", script, env=env).expect(3).stdout


def test_a_ucx_that_offers_only_tcp_over_ipoib(cluster):
    """With no RDMA device, UCX says the same as a build without verbs does beside one."""
    host = cluster.add_host("n1")
    host.attach(cluster.add_network("ipoib"), "ib0", "10.1.0.1/24")
    for ucx_setting in ({"UCX_NET_DEVICES": "mlx5_0:1"}, {"UCX_TLS": "rc,ud,sm"}):
        log = host.start("ucx_info", "-p", "-u", "t", env=ucx_setting).wait().output
        assert possible_causes(host, log)[0] == "library-lacks-rdma", log


@pytest.mark.parametrize(
    ("fault", "likeliest", "cause"),
    [
        ("drop", "probe-failed", "probe-failed"),
        ("reject", "node-missing", "probe-failed"),
        ("nomaster", "probe-failed", "probe-failed"),
        ("mtu 1500", "probe-failed", "mtu-mismatch"),
    ],
)
def test_gloo_on_the_faults_that_only_probes_find(cluster, fault, likeliest, cause):
    safe, risky = cluster.add_network("safe"), cluster.add_network("risky", mtu=9000)
    pair = [cluster.add_host(f"n{number}") for number in (1, 2)]
    for number, host in enumerate(pair, start=1):
        host.attach(safe, "safe", f"10.2.0.{number}/24")
        host.attach(risky, "risky", f"10.1.0.{number}/24", mtu=9000)
        # As by default, where it takes 15 minutes against 30, the kernel gives up before Gloo does.
        host.sh("echo 2 >/proc/sys/net/ipv4/tcp_retries2")
        if fault in ("drop", "reject"):
            host.firewall(f"iifname risky tcp flags == syn {fault}")
        else:
            cluster.switch.sh(f"ip link set {host.name}-risky {fault}")
    job = [downloads.torch() / "python", FOLDER / "hasty_gloo.py", pair[0].address]
    env = {"GLOO_SOCKET_IFNAME": "risky"}
    ranks = expect_all((host.start(*job, rank, env=env) for rank, host in enumerate(pair)), 1)
    found = possible_causes(pair[0], *(rank.output for rank in ranks))
    assert found[0] == likeliest and cause in found, ranks

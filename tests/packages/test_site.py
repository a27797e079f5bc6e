"""A head and four nodes, set up under real systemd by the commands of docs/admin.md."""

import json
import re
import shutil
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from harness.cluster import Cluster
from harness.recipes import recipe
from harness.systemd import Machine
from harness.workloads import ROOT

COORDINATOR, AGENT = "railcheck-coordinator", "railcheck-agent"
INSTALL, CERTIFY, ON_ALL, ON_HEAD, ON_NODE, CHECK = recipe("Set up", "admin")


@pytest.fixture(scope="module")
def shared(packages, tmp_path_factory):
    """Every machine's working folder, which stands for the admin's copying of files."""
    shared = tmp_path_factory.mktemp("shared")
    for deb in packages.glob("*.deb"):
        shutil.copy(deb, shared)
    return shared


@pytest.fixture(scope="module")
def site(shared, tmp_path_factory):
    with ExitStack() as stack:
        cluster = stack.enter_context(closing(Cluster(tmp_path_factory.mktemp("site"), shared)))
        network = cluster.add_network("lan")
        for number, name in enumerate(["head", "gpu01", "gpu02", "gpu03", "gpu04"], start=1):
            cluster.add_host(name).attach(network, "eth0", f"10.1.0.{number}/24")
        machines = [stack.enter_context(closing(Machine(it, shared))) for it in cluster.hosts]
        head, nodes = machines[:1], machines[1:]
        steps = {INSTALL: machines, CERTIFY: head, ON_ALL: machines, ON_HEAD: head, ON_NODE: nodes}
        for step, places in steps.items():
            for machine in places:
                machine.sh(step)
        yield machines


@pytest.fixture
def services(site):
    """The coordinator, and one agent."""
    return list(zip(site, [COORDINATOR, AGENT], strict=False))


def assert_agrees(site):
    assert re.match(r"agreed: 4 nodes.*probed", site[-1].sh(CHECK), re.DOTALL)


def restarts(machine, unit):
    return int(machine.property(unit, "NRestarts"))


def signal_and_await_restart(services, signal):
    before = [restarts(machine, unit) for machine, unit in services]
    for machine, unit in services:
        machine.sh(f"kill -{signal} {machine.property(unit, 'MainPID')}")
    for (machine, unit), count in zip(services, before, strict=True):
        machine.wait_for(f"[ $(systemctl show --value -p NRestarts {unit}) = {count + 1} ]")


def test_check_agrees_over_tls_with_no_rdma_library(site):
    assert_agrees(site)
    assert "needs TLS" in site[1].start(f"{CHECK.strip()} --insecure").expect(4).stderr
    assert "ibverbs" not in site[1].sh("ldconfig --print-cache")


def test_both_come_back_after_a_kill(site, services):
    signal_and_await_restart(services, "KILL")
    assert_agrees(site)


def test_the_watchdog_restarts_what_hangs_and_nothing_else(site, services):
    signal_and_await_restart(services, "STOP")
    for machine, unit in services:
        assert "Watchdog timeout" in machine.sh(f"journalctl -u {unit}")
    assert restarts(site[-1], AGENT) == 0
    assert_agrees(site)


def test_a_stop_is_clean(site, services):
    for machine, unit in services:
        machine.sh(f"systemctl stop {unit}")
        assert machine.property(unit, "Result") == "success"
        machine.wait_for(f"journalctl -u {unit} --output=cat | grep -q 'stopping$'")
        machine.sh(f"systemctl start {unit}")
    assert_agrees(site)


def test_a_bad_config_is_named_and_not_tried_again(services):
    for machine, unit in services:
        machine.sh("sed -i.good s/^key/kee/ /etc/railcheck/config.toml")
        machine.start(f"systemctl restart {unit}").expect(1)
        assert machine.property(unit, "ActiveState") == "failed"
        machine.wait_for(f"journalctl -p err -u {unit} | grep -q 'kee: unknown key'")
        machine.sh(f"mv /etc/railcheck/config.toml{{.good,}}; systemctl start {unit}")


def test_the_units_are_sound_and_confined(services):
    for machine, unit in services:
        machine.sh(f"systemd-analyze verify --recursive-errors=no {unit}.service")
        print(machine.sh(f"systemd-analyze security --threshold=25 {unit}").splitlines()[-1])
        status = machine.sh(f"cat /proc/{machine.property(unit, 'MainPID')}/status")
        assert f"Uid:\t{machine.sh('id -u railcheck').strip()}\t" in status
        assert "CapBnd:\t0000000000000000" in status


def test_the_sandboxed_agent_reports_what_a_shell_does(site):
    head, node = site[:2]
    head.sh("railcheck check gpu01 --job seen")
    [published] = json.loads(head.sh("railcheck show seen --export"))
    in_a_shell = json.loads(node.sh("railcheck inventory --format json"))
    # What belongs to a process and not to its node, an agent leaves out.
    del in_a_shell["context"]
    published.pop("context", None)
    # And so it does totals, which would make it publish at each reading.
    for interface in in_a_shell["interfaces"]:
        interface.pop("counters", None)
    assert published == in_a_shell
    assert "gaps" not in published


def test_the_history_replays(site):
    output = site[0].sh(f"set -o pipefail\n{recipe('History', 'admin')[0]}")
    assert re.search(r"trial.*agreed", output)
    assert output.count("agreed: 4 nodes") == 3


def test_a_user_with_a_token_checks_by_command_and_by_the_api(site, shared):
    assert site[0].sh(recipe("Users without MUNGE", "admin")[0]).startswith("agreed: 4 nodes")

    generate, launcher = recipe("A launcher", "api")
    host = site[1].host
    host.sh(f"ln -s {ROOT}/proto {shared}/ada.token {shared}/certs/ca.pem .")
    python = {"PATH": f"{Path(sys.executable).parent}:{host.env['PATH']}"}
    host.run("sh", "-c", generate.splitlines()[-1], env=python)
    lines = host.run(sys.executable, "-c", launcher.replace("/etc/railcheck/", "")).splitlines()
    assert [line.split()[0] for line in lines] == ["gpu01", "gpu02", "gpu03", "gpu04"]
    assert all("'GLOO_SOCKET_IFNAME': 'eth0'" in line for line in lines)

"""What must neither stop a working job nor hold it up."""

import os
import signal
import sys

import pytest

from harness.daemons import client_env, start_coordinator
from harness.process import expect_all, wait_until
from harness.service import ask
from harness.workloads import wrapped

SHOW = ["printenv", "GLOO_SOCKET_IFNAME"]
# Far under the default --timeout, and loose enough for a loaded machine.
SOON = 25
BIND = "import socket; socket.socket().bind(('', 29500))"


def assert_planned(hosts, runs):
    shown = [run.expect(0, timeout=SOON).stdout.strip() for run in list(runs)]
    assert shown == [host.interface for host in hosts]


def kubeflow(hosts, host, env):
    place = {"PET_NNODES": len(hosts), "PET_NODE_RANK": hosts.index(host), "PET_MASTER_ADDR": "n1"}
    return host.start("railcheck", "run", "--", *SHOW, env=place | env)


def rendezvous_processes(host):
    return host.sh("ps -e -o args= | grep -c '^railcheck embedded' || true").strip()


@pytest.mark.parametrize(("port", "fate"), [("", signal.SIGKILL), (":29700", signal.SIGSTOP)])
def test_a_rerun_starts_though_a_node_never_took_the_last_verdict(hosts, port, fate):
    def start(rank):
        place = ["--nnodes=3", f"--node-rank={rank}", f"--rendezvous=n1{port}", "--probe=off"]
        return hosts[rank].start("railcheck", "run", *place, "--", *SHOW)

    first, lost = start(0), start(1)
    first.wait_for("waiting for node rank 2")
    lost.signal(signal.SIGSTOP)
    expect_all([first, start(2)])
    lost.signal(fate)
    assert_planned(hosts, map(start, range(3)))
    wait_until(lambda: rendezvous_processes(hosts[0]) == "0", "the rendezvous to end", SOON)


def test_the_command_can_bind_the_port_of_the_rendezvous(hosts):
    for _ in range(5):
        expect_all(
            host.start(
                *["railcheck", "run", "--nnodes=3", f"--node-rank={rank}", "--rendezvous=n1:29500"],
                *["--", sys.executable, "-c", BIND],
            )
            for rank, host in enumerate(hosts)
        )


def test_a_coordinator_that_is_down_or_frozen_stops_no_job(hosts, login):
    runs = [kubeflow(hosts, host, client_env(login)) for host in hosts]
    assert_planned(hosts, runs)
    assert "so the nodes met at the rendezvous on n1" in runs[0].stderr

    start_coordinator(login).signal(signal.SIGSTOP)
    assert_planned(hosts, (kubeflow(hosts, host, client_env(login)) for host in hosts))


def test_a_coordinator_that_cannot_store_stops_no_job(hosts, login):
    login.sh("mkdir state; mount -t tmpfs -o size=4m tmpfs state")
    start_coordinator(login)
    login.start("sh", "-c", "cat /dev/zero > state/ballast").expect(1)
    # The file has some room of its own, which lasts for a few rounds.
    for _ in range(200):
        runs = [kubeflow(hosts, host, client_env(login)) for host in hosts]
        assert_planned(hosts, runs)
        if "so the nodes met" in runs[0].stderr:
            break
    assert "No space left on device" in runs[0].stderr


def test_a_late_node_does_not_take_the_job_from_a_sound_coordinator(hosts, login):
    start_coordinator(login)
    early = [kubeflow(hosts, host, client_env(login)) for host in hosts[:2]]
    wait_until(lambda: rendezvous_processes(hosts[0]) == "1", "the fallback")
    assert_planned(hosts, [*early, kubeflow(hosts, hosts[2], client_env(login))])
    assert len(ask(login, "jobs", env=client_env(login))["rounds"]) == 1
    wait_until(lambda: rendezvous_processes(hosts[0]) == "0", "the fallback to end", SOON)


def test_every_waiting_process_says_what_for(hosts):
    second = hosts[1].start(*wrapped(hosts, hosts[1]), "true")
    env = {"OMPI_COMM_WORLD_SIZE": 4, "OMPI_COMM_WORLD_LOCAL_SIZE": 2}
    env |= {"OMPI_COMM_WORLD_LOCAL_RANK": 1}
    sibling = hosts[2].start("railcheck", "run", "--rendezvous=n1", "--", "true", env=env)
    second.wait_for("waiting for the rendezvous on n1 (", timeout=SOON)
    assert "Connection refused" in second.stderr
    sibling.wait_for("waiting for local rank 0", timeout=SOON)
    hosts[0].start(*wrapped(hosts, hosts[0]), "true")
    second.wait_for("waiting for node rank 2", timeout=SOON)


def test_report_only_waits_only_seconds(hosts):
    lonely = [
        host.start(*wrapped(hosts, host, "--report-only", f"--job={host.name}"), "echo", "started")
        for host in hosts[:2]
    ]
    assert [run.expect(0, timeout=SOON).stdout for run in lonely] == ["started\n"] * 2


def test_a_new_bridge_does_not_make_two_machines_of_one(hosts):
    def start(host, rank):
        place = ["--nnodes=3", f"--node-rank={rank}", "--rendezvous=n1"]
        return host.start("railcheck", "run", *place, "--", *SHOW)

    first = start(hosts[0], 0).wait_for("waiting for node ranks")
    hosts[0].sh("ip link add br7 up type bridge")
    assert_planned([hosts[0], *hosts[:2]], [first, start(hosts[0], 1), start(hosts[1], 2)])


def test_as_pid_1_it_obeys_sigterm_while_it_waits(hosts):
    container = hosts[0].start(
        "unshare", "--pid", "--fork", "--mount-proc", *wrapped(hosts, hosts[0]), "true"
    )
    container.wait_for("waiting for node ranks")
    with open(f"/proc/{container.pid}/task/{container.pid}/children") as children:
        os.kill(int(children.read()), signal.SIGTERM)
    container.expect(128 + signal.SIGTERM, timeout=SOON)


@pytest.mark.parametrize("disposition", ["--ignore-signal=PIPE", "--default-signal=PIPE"])
def test_the_command_keeps_its_launchers_sigpipe(hosts, disposition):
    show = ["grep", "^SigIgn", "/proc/self/status"]
    runs = expect_all(
        host.start("env", disposition, *wrapped(hosts, host), *show) for host in hosts
    )
    assert {run.stdout for run in runs} == {hosts[0].run("env", disposition, *show)}


@pytest.mark.parametrize(
    ("first", "others", "code"),
    [
        ({"NCCL_ALGO": "Ring"}, {"NCCL_ALGO": "RING"}, 0),
        ({"NCCL_BUFFSIZE": "4194304", "NCCL_PXN_DISABLE": "0"}, {}, 0),
        ({"NCCL_ALGO": "Ring"}, {"NCCL_ALGO": "Tree"}, 3),
    ],
)
def test_settings_differ_only_if_nccl_reads_them_differently(hosts, first, others, code):
    expect_all(
        (
            host.start(*wrapped(hosts, host, "--deny=settings-differ"), "true", env=env)
            for host, env in zip(hosts, [first, others, others], strict=True)
        ),
        code,
    )

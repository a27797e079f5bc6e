"""Other jobs and other users beside a job, on the same hosts."""

import pytest

from harness.daemons import client_env, start_coordinator
from harness.munge import start_munged
from harness.process import expect_all, wait_until
from harness.service import ask

NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "env", "--chdir=/"]
SHOW = ["printenv", "GLOO_SOCKET_IFNAME"]
HOLD_NAME = """
import socket, sys, time
held = socket.socket(socket.AF_UNIX)
held.bind("\\0" + sys.argv[1])
held.listen()
print("holding", flush=True)
time.sleep(100)
"""
SHOW_TRAFFIC = """
import os, socket
tap = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(3))
print("listening", flush=True)
while True:
    os.write(1, tap.recv(1 << 17))
"""


@pytest.fixture(autouse=True)
def installed_for_everyone(hosts, railcheck):
    for host in hosts:
        host.sh("mkdir /run/bin; touch /run/bin/railcheck")
        host.run("mount", "--bind", railcheck, "/run/bin/railcheck")
        host.env["PATH"] = f"/run/bin:{host.env['PATH']}"


def run(host, rank, *flags, size=2, command=SHOW, wrapper=(), env=None):
    place = [f"--nnodes={size}", f"--node-rank={rank}", *(flags or ["--rendezvous=n1"])]
    return host.start(*wrapper, "railcheck", "run", *place, "--", *command, env=env)


def task(host, rank, *flags, wrapper=(), env=None):
    """Of a Slurm step on n1 and n2."""
    step = {"SLURM_JOB_ID": 7, "SLURM_STEP_ID": 0, "SLURM_STEP_NUM_NODES": 2, "SLURM_NODEID": rank}
    step |= {"SLURM_STEP_NODELIST": "n[1-2]", "SLURMD_NODENAME": host.name}
    return host.start(*wrapper, "railcheck", "run", *flags, "--", *SHOW, env=step | (env or {}))


def assert_planned(hosts, *runs):
    assert [run.stdout.strip() for run in expect_all(runs)] == [host.interface for host in hosts]


def assert_kept_out(stranger, why):
    assert why in stranger.expect(4).stderr
    assert stranger.stdout == ""


BRIEFLY = ["--rendezvous=n1", "--timeout=3s"]


def test_another_user_takes_no_place(hosts):
    first = run(hosts[0], 0).wait_for("waiting for node rank 1")
    assert_kept_out(run(hosts[2], 1, *BRIEFLY, wrapper=NOBODY), "it serves another user")
    assert_planned(hosts[:2], first, run(hosts[1], 1))


def test_a_token_makes_one_job_of_two_users(hosts):
    for host in hosts:
        host.sh("echo s3cret >/run/token")
    flags = ["--rendezvous=n1", "--token-file=/run/token"]
    assert_planned(hosts[:2], run(hosts[0], 0, *flags), run(hosts[1], 1, *flags, wrapper=NOBODY))


def test_a_jobs_settings_cannot_be_read_on_the_wire(hosts):
    tap = hosts[1].start("/usr/bin/python3", "-c", SHOW_TRAFFIC).wait_for("listening")
    assert_planned(hosts[:2], run(hosts[0], 0), run(hosts[1], 1))
    hosts[1].run("bash", "-c", "echo the end >/dev/udp/n1/9")
    seen = tap.wait_for("the end").stdout
    assert "GLOO_SOCKET_IFNAME" not in seen
    assert "docker0" not in seen


def test_a_node_that_the_launcher_does_not_list_takes_no_place(hosts):
    first = task(hosts[0], 0).wait_for("waiting for n2")
    assert_kept_out(task(hosts[2], 1, "--timeout=3s"), "does not list this node")
    assert_planned(hosts[:2], first, task(hosts[1], 1))


def test_a_node_of_another_slurm_job_takes_no_place(hosts):
    def node(host, rank, job, timeout="60s"):
        env = {"SLURM_JOB_ID": job, "PET_NNODES": 2, "PET_NODE_RANK": rank, "PET_MASTER_ADDR": "n1"}
        return host.start("railcheck", "run", f"--timeout={timeout}", "--", *SHOW, env=env)

    first = node(hosts[0], 0, 7).wait_for("waiting for node rank 1")
    assert_kept_out(node(hosts[2], 1, 8, "3s"), "it serves another job")
    assert_planned(hosts[:2], first, node(hosts[1], 1, 7))


def test_under_slurm_it_takes_munge_to_join_or_to_host(hosts):
    start_munged(*hosts[:2])
    start_munged(hosts[2])
    first = task(hosts[0], 0).wait_for("waiting for n2")
    # It says all that n2 would, but its MUNGE has another key.
    assert_kept_out(task(hosts[2], 1, "--timeout=3s", env={"SLURMD_NODENAME": "n2"}), "MUNGE")
    assert_planned(hosts[:2], first, task(hosts[1], 1))

    without_munge = task(hosts[0], 0, "--munge-socket=/run/none").wait_for("waiting for n2")
    assert_kept_out(task(hosts[1], 1, "--timeout=3s"), "MUNGE")
    assert without_munge.code is None


def test_under_mpirun_it_takes_the_jobs_own_key(hosts):
    def rank(host, daemon, key, timeout="60s"):
        env = {
            "OMPI_COMM_WORLD_SIZE": 2,
            "OMPI_COMM_WORLD_LOCAL_SIZE": 1,
            "OMPI_MCA_ess_base_jobid": 129,
            "OMPI_MCA_orte_hnp_uri": "128.0;tcp://10.1.0.1:4100",
            "OMPI_MCA_orte_local_daemon_uri": f"128.{daemon};tcp://{host.address}:4100",
            "OMPI_MCA_orte_precondition_transports": key,
        }
        return host.start("railcheck", "run", f"--timeout={timeout}", "--", *SHOW, env=env)

    first = rank(hosts[0], 0, "1f-2e").wait_for("waiting for 1 of")
    assert_kept_out(rank(hosts[2], 1, "3d-4c", "3s"), "missing or wrong")
    assert_planned(hosts[:2], first, rank(hosts[1], 1, "1f-2e"))


def test_two_jobs_without_ids_share_their_first_node(hosts):
    other = ["env", *SHOW]
    firsts = [run(hosts[0], 0, command=command) for command in (SHOW, other)]
    for first in firsts:
        first.wait_for("waiting for node rank 1")
    assert_planned([hosts[0], hosts[2]], firsts[1], run(hosts[2], 1, command=other))
    assert_planned(hosts[:2], firsts[0], run(hosts[1], 1))


def test_another_command_joins_only_where_nobody_fits_better(hosts, login):
    other = ["env", *SHOW]
    first = run(hosts[0], 0, size=3)
    stranger = run(login, 1, size=3, command=other)
    stranger.wait_for("it runs another command").wait_for("waiting for node rank 2")
    second = run(hosts[1], 1, size=3).wait_for("waiting for node rank 2")
    assert_planned(hosts, first, second, run(hosts[2], 2, size=3, command=other))
    assert stranger.code is None


def test_jobs_that_nothing_tells_apart_are_both_stopped(hosts):
    first = run(hosts[0], 0).wait_for("waiting for node rank 1")
    for refused in expect_all([first, run(hosts[0], 0)], code=3):
        assert "job-mismatch" in refused.stderr


@pytest.mark.parametrize("other", [{"wrapper": NOBODY}, {"env": {"SLURM_JOB_ID": 8}}])
def test_two_jobs_under_one_typed_id_are_stopped_rather_than_mixed(hosts, login, other):
    start_coordinator(login)
    for host in hosts:
        host.env |= client_env(login) | {"SLURM_JOB_ID": "7"}
    mixed = [run(hosts[0], 0, "--job=train"), run(hosts[2], 1, "--job=train", **other)]
    assert "give each job its own --job" in expect_all(mixed, code=3)[0].stderr


def test_one_job_may_span_slurm_jobs_and_spell_its_head_two_ways(hosts, login):
    start_coordinator(login)

    def node(rank, head):
        env = {"SLURM_JOB_ID": 7 + rank, "SLURM_JOB_NUM_NODES": 1} | client_env(login)
        env |= {"PET_NNODES": 2, "PET_NODE_RANK": rank, "PET_MASTER_ADDR": head}
        return hosts[rank].start("railcheck", "run", "--", *SHOW, env=env)

    assert_planned(hosts[:2], node(0, "localhost"), node(1, "n1"))
    (stored,) = ask(login, "jobs", env=client_env(login))["rounds"]
    assert stored["job"] == "torchrun-none-29500@n1"
    assert_planned(hosts[:2], node(0, "localhost"), node(1, "10.1.0.1"))


def test_another_user_cannot_take_the_ranks_socket(hosts):
    def rank(local):
        env = {"SLURM_STEP_TASKS_PER_NODE": "2,1", "SLURM_LOCALID": local}
        return task(hosts[0], 0, "--timeout=20s", env=env)

    def names():
        sockets = hosts[0].run("cat", "/proc/net/unix").split()
        return [word[1:] for word in sockets if word.startswith("@railcheck/")]

    earlier = [rank(0), task(hosts[1], 1)]
    (name,) = wait_until(names, "the ranks' socket")
    expect_all([*earlier, rank(1)])
    hosts[0].start(*NOBODY, "/usr/bin/python3", "-c", HOLD_NAME, name).wait_for("holding")
    assert_planned([hosts[0], hosts[0], hosts[1]], rank(1), rank(0), task(hosts[1], 1))

"""deploy/slurm/task-prolog under real Slurm, with two ranks a node."""

import signal

import pytest

from harness.daemons import client_env, start_coordinator
from harness.slurm import Slurm
from harness.workloads import ROOT, assert_summed, gloo_sum

SHOW = ["sh", "-c", "echo took ${GLOO_SOCKET_IFNAME:-nothing}"]
PLANNED = sorted(["eth0", "ens5", "enp3s0"] * 2)
ENFORCE = {"RAILCHECK_PROLOG": "enforce"}
# For a step that must get its plan, however loaded the machine is.
PATIENT = {"RAILCHECK_MAX_DELAY": "60s"}
# Well under the 60 s for which a prolog that enforces would wait.
SOON = 30
BLOCK_RENDEZVOUS = "iifname != lo tcp dport 29618-29997 drop"


@pytest.fixture
def slurm(login, hosts, railcheck):
    for host in hosts:
        host.run("mount", "--bind", railcheck.parent, "/usr/local/bin")
    return Slurm(login, hosts, ROOT / "deploy/slurm/task-prolog")


@pytest.fixture
def patient(slurm):
    slurm.login.env |= PATIENT
    return slurm


def taken(output):
    return sorted(line.split()[1] for line in output.splitlines() if line.startswith("took "))


def assert_starts_unchanged(step, why):
    assert taken(step.expect(0, timeout=SOON).stdout) == ["nothing"] * 6
    assert why in step.stdout


def test_gloo_sums_with_no_change_to_the_job(patient):
    step = patient.gloo_step(*gloo_sum()).expect(0)
    assert_summed(step.stdout, 4)
    # A job's stdout may be its result, and Slurm has no other way to show a prolog's words.
    assert "railcheck" not in step.stdout


def test_a_refusal_is_shown_once_and_stops_nothing(patient):
    step = patient.srun(*SHOW, env={"RAILCHECK_TRANSPORT": "rdma"})
    assert_starts_unchanged(step, "the step starts unchanged")
    assert step.stdout.count("requirement-unmet") == 1


def test_when_enforcing_a_refusal_ends_the_step_and_drains_nothing(slurm, login):
    config = login.folder / "config.toml"
    config.write_text('prolog = "enforce"\n')
    step = slurm.srun(*SHOW, env={"RAILCHECK_CONFIG": config, "RAILCHECK_TRANSPORT": "rdma"}).wait(
        timeout=60
    )
    assert step.code != 0
    assert taken(step.stdout) == []
    assert "requirement-unmet" in step.stdout
    assert step.stdout.count("help:") == 1
    slurm.wait_until_idle()


def test_a_bad_setting_is_shown_and_stops_nothing(slurm):
    step = slurm.srun(*SHOW, env={"RAILCHECK_TRANSPORT": "fast"}).expect(0)
    assert taken(step.stdout) == ["nothing"] * 6
    assert "fast" in step.stdout


def test_the_users_own_variables_stay(patient):
    show = ["sh", "-c", "echo took $GLOO_SOCKET_IFNAME,$NCCL_SOCKET_IFNAME"]
    step = patient.srun(*show, env={"GLOO_SOCKET_IFNAME": "mine"}).expect(0)
    assert taken(step.stdout) == [f"mine,={interface}" for interface in PLANNED]
    assert "kept" in step.stdout


def test_each_node_gives_its_reasons_once_when_asked(patient):
    step = patient.srun(*SHOW, env={"RAILCHECK_VERBOSE": "1"}).expect(0)
    assert taken(step.stdout) == PLANNED
    assert step.stdout.count("reasons") == 3


def test_what_has_no_peers_or_opts_out_is_left_alone(slurm):
    assert slurm.batch("echo took ${GLOO_SOCKET_IFNAME:-nothing}") == "took nothing\n"
    assert slurm.srun(*SHOW, nodes=1).expect(0).stdout == "took nothing\n" * 2
    opted_out = slurm.srun(*SHOW, env={"RAILCHECK_PROLOG": "off"})
    assert opted_out.expect(0).stdout == "took nothing\n" * 6


def test_mpiruns_daemons_are_left_alone(slurm):
    mpirun = "mpirun.openmpi --allow-run-as-root --bind-to none"
    output = slurm.batch(f"{mpirun} sh -c '{SHOW[2]}'", "--ntasks-per-node=2")
    assert taken(output) == ["nothing"] * 6


def test_run_works_on_top_of_it(slurm):
    assert taken(slurm.srun("railcheck", "run", "--", *SHOW).expect(0).stdout) == PLANNED


def test_a_working_choice_in_nccl_conf_stays(cluster, patient, login, hosts):
    storage = cluster.add_network("storage")
    for number, host in enumerate(hosts, start=1):
        host.attach(storage, "st0", f"10.2.0.{number}/24")
    (login.folder / ".nccl.conf").write_text("NCCL_SOCKET_IFNAME=st0\n")
    show = "echo took ${NCCL_SOCKET_IFNAME:-nothing},${GLOO_SOCKET_IFNAME:+planned}"
    assert taken(patient.srun("sh", "-c", show).expect(0).stdout) == ["nothing,planned"] * 6


def test_a_firewall_between_the_nodes_stops_nothing(slurm, hosts):
    hosts[0].firewall(BLOCK_RENDEZVOUS)
    assert_starts_unchanged(slurm.srun(*SHOW), "n[2-3] did not join")


@pytest.mark.parametrize("lacking", [0, 2])
def test_a_node_without_railcheck_stops_nothing(slurm, hosts, lacking):
    hosts[lacking].run("umount", "/usr/local/bin")
    assert_starts_unchanged(slurm.srun(*SHOW, env={"PATH": "/usr/bin:/bin"}), "not found")


def test_the_nodes_meet_by_themselves_if_any_cannot_reach_the_coordinator(patient, login, hosts):
    def plan_and_note():
        output = patient.srun(*SHOW, env=client_env(login)).expect(0, timeout=SOON).stdout
        return taken(output), output.count("so the nodes met at the rendezvous on n1")

    assert plan_and_note() == (PLANNED, 1)
    start_coordinator(login)
    assert plan_and_note() == (PLANNED, 0)
    hosts[2].firewall("tcp dport 29617 drop", hook="output")
    assert plan_and_note() == (PLANNED, 1)


def test_a_coordinator_with_a_full_disk_stops_nothing(patient, login):
    login.sh("mkdir state; mount -t tmpfs -o size=4m tmpfs state")
    start_coordinator(login)
    login.start("sh", "-c", "cat /dev/zero > state/ballast").expect(1)
    # The file has some room of its own, which lasts for a few rounds.
    for _ in range(200):
        output = patient.srun(*SHOW, env=client_env(login)).expect(0, timeout=SOON).stdout
        assert taken(output) == PLANNED
        if "so the nodes met" in output:
            break
    assert "No space left on device" in output
    assert taken(patient.srun(*SHOW, env=client_env(login) | ENFORCE).expect(0).stdout) == PLANNED


@pytest.mark.parametrize("mode", [{}, ENFORCE])
def test_a_step_that_can_meet_nowhere_starts(slurm, login, hosts, mode):
    hosts[0].firewall(BLOCK_RENDEZVOUS)
    assert_starts_unchanged(slurm.srun(*SHOW, env=client_env(login) | mode), "railcheck: ")


def test_all_go_without_if_one_node_may_lack_the_plan(slurm, login, hosts):
    start_coordinator(login)
    # n3 joins. Of all that the coordinator then sends it, only the verdict is as long as this.
    hosts[2].firewall("tcp sport 29617 ip length > 300 drop")
    hosts[0].firewall(BLOCK_RENDEZVOUS)
    step = slurm.srun(*SHOW, env=client_env(login) | {"RAILCHECK_PROBE": "off"})
    assert_starts_unchanged(step, "some node may not have got the plan")
    assert "agreed" in login.run("railcheck", "jobs", env=client_env(login))


def test_when_enforcing_a_node_that_has_joined_never_starts_without_a_verdict(slurm, login, hosts):
    coordinator = start_coordinator(login)
    hosts[0].firewall(BLOCK_RENDEZVOUS)
    hosts[2].firewall("tcp dport 29617 drop", hook="output")
    step = slurm.srun(*SHOW, env=client_env(login) | ENFORCE | {"RAILCHECK_TIMEOUT": "12s"})
    # By the time that n3 gives up, the other two have joined.
    step.wait_for("took nothing", count=2)
    coordinator.signal(signal.SIGKILL)
    assert step.wait().code != 0
    assert taken(step.stdout) == ["nothing"] * 2
    slurm.wait_until_idle()

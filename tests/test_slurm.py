"""`railcheck run` and `check` under real Slurm, with two ranks a node."""

import pytest

from harness.daemons import start_fleet
from harness.diagnosis import possible_causes
from harness.process import expect_all
from harness.recipes import assert_ran, give_light_job, pretend_one_gpu, recipe, stand_in
from harness.slurm import Slurm
from harness.workloads import (
    OPEN_MPI_MANNERS,
    assert_gloo_dials_loopback,
    assert_summed,
    build_mpi_sum,
    gloo_sum,
)

RUN = ["railcheck", "run", "--"]
SHOW = ["sh", "-c", "echo $SLURMD_NODENAME $GLOO_SOCKET_IFNAME"]
SHOWN = ["n1 eth0", "n1 eth0", "n2 ens5", "n2 ens5", "n3 enp3s0", "n3 enp3s0"]


@pytest.fixture
def slurm(login, hosts):
    return Slurm(login, hosts)


def test_gloo_fails_alone(slurm):
    log = assert_gloo_dials_loopback([slurm.gloo_step(*gloo_sum())])
    assert possible_causes(slurm.nodes[0], log) == ["hostname-unreachable"]


def test_two_jobs_at_once_both_sum(slurm):
    for job in expect_all(slurm.gloo_step(*RUN, *gloo_sum(), port=port) for port in (29500, 29501)):
        assert_summed(job.stdout, 4)
        said = [line for line in job.stderr.splitlines() if "railcheck" in line]
        assert len([line for line in said if "waiting for" not in line]) == 1


def test_many_steps_at_once_and_in_turn_never_collide(slurm):
    step = "srun --overlap railcheck run -- printenv GLOO_SOCKET_IFNAME"
    script = f"for turn in 1 2; do for at_once in 1 2 3 4; do {step} & done; wait; done"
    output = slurm.batch(script, "--ntasks-per-node=2")
    assert output.count("agreed") == 8
    assert [output.splitlines().count(host.interface) for host in slurm.nodes] == [16] * 3


def test_a_rerun_under_the_same_id_gets_a_new_verdict(slurm, hosts):
    def shown():
        step = slurm.srun("railcheck", "run", "--job=same", "--", *SHOW)
        return sorted(step.expect(0).stdout.splitlines())

    assert shown() == SHOWN
    hosts[2].sh("ip link set enp3s0 down; ip link set enp3s0 name eth7 up")
    assert shown() == [line.replace("enp3s0", "eth7") for line in SHOWN]


def test_slurms_names_need_not_resolve(slurm, hosts):
    for host in hosts:
        host.sh("echo 127.0.0.1 localhost >/etc/hosts")
    output = slurm.batch("srun railcheck run -- printenv GLOO_SOCKET_IFNAME")
    assert {host.interface for host in hosts} <= set(output.splitlines())
    step = slurm.srun("railcheck", "run", "--timeout=20s", "--", *SHOW)
    assert sorted(step.expect(0).stdout.splitlines()) == SHOWN


def test_a_user_needs_no_rights(slurm, railcheck):
    for node in slurm.nodes:
        node.run("install", railcheck, "/run/railcheck")
    nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    step = slurm.srun("--chdir=/", *nobody, "/run/railcheck", "run", "--", *SHOW)
    assert sorted(step.expect(0).stdout.splitlines()) == SHOWN


def test_a_refusal_ends_the_step_and_is_reported_once(slurm):
    step = slurm.srun("railcheck", "run", "--transport=rdma", "--", *SHOW).expect(3, timeout=60)
    assert step.stdout == ""
    assert step.stderr.count("help:") == 1
    assert step.stderr.count("requirement-unmet") <= len(slurm.nodes)
    slurm.wait_until_idle()


def test_a_batch_script_waits_for_nobody(slurm):
    output = slurm.batch("railcheck run -- echo started")
    assert "nothing was checked" in output
    assert "agreed" not in output
    assert "started" in output


def test_mpirun_in_an_allocation_is_the_launcher(slurm, cluster):
    program = build_mpi_sum("mpicc.openmpi", cluster.folder)
    mpirun = "mpirun.openmpi --allow-run-as-root --bind-to none --mca mpi_yield_when_idle 1"
    assert_summed(slurm.batch(f"{mpirun} railcheck run -- {program}", "--ntasks-per-node=2"), 6)


def test_torchrun_needs_only_its_size(slurm, cluster):
    (slurm.login.folder / "train.py").write_text(
        "import os; print(os.environ['RANK'], os.environ['MASTER_ADDR'])"
    )
    pretend_one_gpu(cluster)
    output = slurm.batch(recipe("Slurm")[1])
    assert {f"{rank} 10.1.0.1" for rank in range(3)} <= set(output.splitlines())


def test_the_recipes_for_srun_and_pyxis(slurm, cluster, hosts):
    give_light_job(cluster)
    assert_ran(slurm.batch(recipe("Slurm")[0]), hosts)
    mounts = '[[ $1 = --container-image=* && -x $(cut -d= -f2 <<<"${2%:*}") ]]'
    stand_in(cluster, "srun", f'{mounts} && exec /usr/bin/srun "${{@:3}}"')
    assert_ran(slurm.batch(recipe("Containers under Slurm")[0]), hosts)


def test_check_in_a_script_takes_the_allocation(slurm, cluster, login, hosts):
    exclude, launcher_env = recipe("`check` in a batch script", "slurm")
    give_light_job(cluster)
    client = start_fleet(login, hosts[:2])
    login.run("railcheck", "check", "--timeout=60s", "n[1-2]", env=client)
    (login.folder / "hasty.toml").write_text('[command.check]\ntimeout = "2s"\n')
    hasty = client | {"RAILCHECK_CONFIG": login.folder / "hasty.toml"}
    for options, tasks in [([], 1), (["--ntasks-per-node=2"], 2)]:
        assert_ran(slurm.batch(exclude, *options, env=hasty), hosts[:2], tasks)

    hosts[2].start("railcheck", "agent", env=client)
    env = client | OPEN_MPI_MANNERS | {"RAILCHECK_TIMEOUT": "60s"}
    output = slurm.batch(f"{launcher_env}env", env=env)
    assert_ran(output, hosts)
    assert "OMPI_MCA_oob_tcp_if_include=10.1.0.0/24" in output


def test_an_absent_node_is_given_its_slurm_name(slurm):
    script = "[ $SLURMD_NODENAME = n2 ] || exec railcheck run --timeout=3s -- echo started"
    step = slurm.srun("sh", "-c", script).expect(3)
    assert "error[node-missing]: n2 " in step.stderr
    assert step.stdout == ""

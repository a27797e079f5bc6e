"""The recipes of docs/launchers.md that need no Slurm."""

import json
import secrets
import sys
from pathlib import Path

import pytest

from harness.process import expect_all
from harness.recipes import assert_ran, give_light_job, on_each, pretend_one_gpu, recipe, stand_in
from harness.workloads import FOLDER, OPEN_MPI_MANNERS


def test_two_machines_with_only_ssh(cluster, hosts):
    (cluster.folder / "ssh").symlink_to(cluster.remote_shell())
    script = recipe("Two machines and ssh")[0].replace(
        "python train.py", "printenv GLOO_SOCKET_IFNAME"
    )
    output = hosts[0].run("sh", "-c", script, env={"PATH": f"{cluster.folder}:{cluster.path}"})
    assert sorted(output.split()) == ["ens5", "eth0"]


def test_ray_takes_the_plans_addresses(cluster, hosts):
    head, worker = hosts[:2]
    env = {"RAY_USAGE_STATS_ENABLED": 0, "RAY_AUTH_TOKEN": secrets.token_hex()}
    give_light_job(cluster)
    # Ray's defaults would take a third of the memory, and start a worker for every core.
    small = "--num-cpus=1 --object-store-memory=100000000"
    stand_in(cluster, "ray", f'exec {Path(sys.executable).parent}/ray "$@" {small}')
    stand_in(cluster, "vllm", "true")
    on_head, on_worker, vllm = recipe("Ray and vLLM")
    on_head += vllm
    expect_all(
        [head.start("sh", "-ec", on_head, env=env), worker.start("sh", "-ec", on_worker, env=env)]
    )

    report = head.run(sys.executable, FOLDER / "ray_nodes.py", env=env).splitlines()[-1]
    assert json.loads(report) == {
        host.address: {"VLLM_HOST_IP": host.address, "NCCL_SOCKET_IFNAME": f"={host.interface}"}
        for host in (head, worker)
    }
    exempt = head.folder / ".config/vllm/ray_non_carry_over_env_vars.json"
    assert "NCCL_SOCKET_IFNAME" in json.loads(exempt.read_text())


def output(processes):
    return "".join(process.output for process in expect_all(processes))


@pytest.fixture
def remote(cluster, hosts):
    """Runs a command on another host, where `python train.py` and `./app` say that they ran."""
    give_light_job(cluster)
    return cluster.remote_shell()


def test_open_mpi(hosts, remote):
    env = OPEN_MPI_MANNERS | {"OMPI_MCA_plm_rsh_agent": remote}
    assert_ran(output(on_each(hosts[:1], recipe("Open MPI")[0], env)), hosts[:2], 8)


def test_mpich(cluster, hosts, remote):
    stand_in(cluster, "mpiexec", 'exec mpiexec.hydra "$@"')
    env = {"HYDRA_LAUNCHER": "rsh", "HYDRA_LAUNCHER_EXEC": remote}
    assert_ran(output(on_each(hosts[:1], recipe("MPICH and Intel MPI")[0], env)), hosts[:2], 8)


@pytest.mark.usefixtures("remote")
@pytest.mark.parametrize("heading", ["torchrun", "torchtune"])
def test_torchrun_and_torchtune(cluster, hosts, heading):
    pretend_one_gpu(cluster)
    stand_in(cluster, "tune", 'exec torchrun "${@:2:6}" train.py')
    assert_ran(output(on_each(hosts[:2], recipe(heading)[0])), hosts[:2])


def starts_tasks(remote, variables, command='"$@"', tasks_each=1):
    """A scheduler's command that starts tasks on n1 to n3, which see `$i` and `$task` from 0."""
    return f"""
        for i in 0 1 2; do for ((task = 0; task < {tasks_each}; task++)); do
            {remote} n$((i + 1)) env {variables} {command} &
        done; done; wait
    """


def test_pbs(cluster, hosts, remote):
    (cluster.folder / "nodes").write_text("n1\nn2\nn3\n")
    task = f"PBS_JOBID=7.s PBS_NODENUM=$i PBS_TASKNUM=2 PBS_NODEFILE={cluster.folder}/nodes"
    stand_in(cluster, "pbsdsh", "shift" + starts_tasks(remote, task))
    assert_ran(output(on_each(hosts[:1], recipe("PBS")[0])), hosts)


def test_lsf(cluster, hosts, remote):
    (cluster.folder / "slots").write_text("n1\nn1\nn2\nn2\nn3\nn3\n")
    task = "LSB_JOBID=7 LSF_PM_TASKID=$((i + 1)) \"LSB_MCPU_HOSTS='n1 2 n2 2 n3 2'\""
    stand_in(cluster, "blaunch", "[ \"$2\" = 'n1 n2 n3' ] && shift 2" + starts_tasks(remote, task))
    env = {"LSB_DJOB_HOSTFILE": cluster.folder / "slots"}
    assert_ran(output(on_each(hosts[:1], recipe("LSF")[0], env)), hosts)


def test_flux(cluster, hosts, remote):
    task = "FLUX_JOB_ID=f2 FLUX_JOB_NNODES=$3 FLUX_JOB_SIZE=24 FLUX_TASK_LOCAL_ID=$task"
    run = starts_tasks(remote, task, '"${@:5}"', tasks_each=8)
    answers = "getattr) echo 3;; hostlist) echo n1;;"
    stand_in(cluster, "flux", f"case $1 in {answers} run) {run};; esac")
    assert_ran(output(on_each(hosts[:1], recipe("Flux")[0])), hosts, 8)


@pytest.mark.usefixtures("remote")
def test_byteps(cluster, hosts):
    stand_in(cluster, "bpslaunch", "./app")
    roles, shared = recipe("BytePS")
    server, worker = roles.splitlines()
    job = {"DMLC_NUM_WORKER": 1, "DMLC_NUM_SERVER": 1, "BYTEPS_FORCE_DISTRIBUTED": 1}
    job |= {"DMLC_PS_ROOT_URI": "10.1.0.1", "DMLC_PS_ROOT_PORT": 9000}
    lines = [server.replace("=server", "=scheduler"), server, worker]
    started = [on_each([host], line, job)[0] for host, line in zip(hosts, lines, strict=True)]
    assert_ran(output(started), hosts)
    lines = [shared, shared.replace("--node-rank 0", "--node-rank 1")]
    shown = [f"{line}printenv DMLC_NODE_HOST" for line in lines]
    started = [on_each([hosts[rank]], line)[0] for rank, line in enumerate(shown)]
    assert [node.stdout for node in expect_all(started)] == ["10.1.0.1\n", "10.1.0.2\n"]

"""Launchers that the tests do not install, played from the variables that they document."""

import pytest

from harness.process import expect_all


def pbs(rank, host):
    """As OpenPBS 23.06 does it, which names the node file on every node but the first."""
    job, home = "7[1].server", host.folder / "pbs"
    (home / "aux").mkdir(parents=True)
    (home / "aux" / job).write_text("n1\nn2\nn3\n")
    (home / "pbs.conf").write_text(f"PBS_SERVER=server\nPBS_HOME={home}\n")
    place = {"PBS_NODENUM": rank, "PBS_TASKNUM": f"{rank * 0x20000000 + 2:08X}"}
    files = {"PBS_NODEFILE": home / "aux" / job} if rank else {"PBS_CONF_FILE": home / "pbs.conf"}
    return [{"PBS_JOBID": job} | place | files]


def lsf(rank, _):
    return [{"LSB_JOBID": 7, "LSB_MCPU_HOSTS": "n1 8 n2 8 n3 8", "LSF_PM_TASKID": rank + 1}]


def flux(*_):
    job = {"FLUX_JOB_ID": "ƒ2b", "FLUX_JOB_NNODES": 3, "FLUX_JOB_SIZE": 6}
    return [job | {"FLUX_TASK_LOCAL_ID": local, "RAILCHECK_RENDEZVOUS": "n1"} for local in (0, 1)]


def intel_mpi_under_slurm(*_):
    job = {"SLURM_JOB_NODELIST": "n[1-3]", "PMI_SIZE": 6, "MPI_LOCALNRANKS": 2}
    return [job | {"MPI_LOCALRANKID": local} for local in (0, 1)]


def kubeflow(rank, _):
    return [{"PET_NNODES": 3, "PET_NODE_RANK": rank, "PET_MASTER_ADDR": "n1"}]


def byteps(rank, _):
    job = {"DMLC_NUM_WORKER": 1, "DMLC_NUM_SERVER": 1, "BYTEPS_FORCE_DISTRIBUTED": 1}
    root = {"DMLC_PS_ROOT_URI": "10.1.0.2", "DMLC_PS_ROOT_PORT": 9000}
    return [job | root | {"DMLC_ROLE": ["worker", "scheduler", "server"][rank]}]


@pytest.mark.parametrize("tasks", [pbs, lsf, flux, intel_mpi_under_slurm, kubeflow, byteps])
def test_every_task_gets_its_nodes_plan(hosts, tasks):
    placed = [(host, env) for rank, host in enumerate(hosts) for env in tasks(rank, host)]
    command = ["railcheck", "run", "--", "printenv", "GLOO_SOCKET_IFNAME"]
    ended = expect_all(host.start(*command, env=env) for host, env in placed)
    assert [task.stdout for task in ended] == [f"{host.interface}\n" for host, _ in placed]
    assert "".join(task.stderr for task in ended).count("agreed: 3 nodes") == 1

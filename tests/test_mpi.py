"""Real Open MPI and MPICH, on three hosts with two ranks each."""

import pytest

from harness import downloads
from harness.diagnosis import causes
from harness.process import wait_until
from harness.workloads import assert_summed, build_mpi_sum

WRAP = ["railcheck", "run", "--"]


def open_mpi(cluster):
    agent = ["--mca", "plm_rsh_agent", cluster.remote_shell()]
    manners = ["--allow-run-as-root", "--bind-to", "none", "--mca", "mpi_yield_when_idle", 1]
    return ["mpirun.openmpi", *agent, *manners, "--host", "n1:2,n2:2,n3:2"]


def hydra(cluster):
    agent = ["-launcher", "rsh", "-launcher-exec", cluster.remote_shell()]
    return ["mpiexec.hydra", *agent, "-hosts", "n1:2,n2:2,n3:2", "-n", 6]


def test_open_mpi_hangs_alone(cluster, hosts):
    job = hosts[0].start(*open_mpi(cluster), build_mpi_sum("mpicc.openmpi", cluster.folder))
    job.wait_for("reducing", count=6)
    assert not job.has_ended_within(5)
    assert "sum " not in job.stdout
    # Its complaint depends on which rank happens to hold the port that is dialled.
    found = wait_until(lambda: job.stderr and causes(hosts[0], job.output), job)
    assert found == ["wrong-interface"]


def test_mpich_dials_docker0_alone(cluster, hosts):
    job = hosts[0].start(*hydra(cluster), build_mpi_sum("mpicc.mpich", cluster.folder))
    job.wait_for("dest_addr=172.17.0.1")
    assert "sum " not in job.stdout
    assert causes(hosts[0], job.output) == ["wrong-interface"]


def test_open_mpi_sums_with_no_flags(cluster, hosts):
    program = build_mpi_sum("mpicc.openmpi", cluster.folder)
    job = hosts[0].start(*open_mpi(cluster), *WRAP, program).expect(0)
    assert_summed(job.stdout, 6)
    assert job.stderr.count("agreed") == 1
    assert causes(hosts[0], job.output) == []


def test_open_mpi_5_sums_with_no_flags(cluster, hosts, monkeypatch):
    tools = downloads.open_mpi_5()
    monkeypatch.setenv("OMPI_CC", "gcc")
    program = build_mpi_sum(tools / "mpicc", cluster.folder)
    job = hosts[1].start(tools / "mpirun", *open_mpi(cluster)[1:], *WRAP, program)
    assert_summed(job.expect(0).stdout, 6)


def test_mpich_sums_with_no_flags(cluster, hosts):
    job = hosts[0].start(*hydra(cluster), *WRAP, build_mpi_sum("mpicc.mpich", cluster.folder))
    # Not its exit: over UCX's TCP, MPICH 4.0 often hangs in MPI_Finalize, with or without us.
    assert_summed(job.wait_for("sum ", count=6).stdout, 6)


@pytest.mark.parametrize("launcher", [open_mpi, hydra])
def test_from_a_login_node_the_missing_flag_is_named(cluster, login, launcher):
    lost = login.start(*launcher(cluster), "railcheck", "run", "--timeout=2s", "echo", "started")
    assert "pass --rendezvous" in lost.wait().stderr
    assert "started" not in lost.stdout

    flagged = ["railcheck", "run", "--rendezvous=n2", "--", "printenv", "GLOO_SOCKET_IFNAME"]
    taken = login.run(*launcher(cluster), *flagged).split()
    assert sorted(taken) == sorted(["eth0", "ens5", "enp3s0"] * 2)

"""Real Intel MPI, on three hosts with two ranks each."""

import json

import pytest

from harness import downloads
from harness.diagnosis import causes, diagnose, possible_causes
from harness.workloads import assert_summed, build_mpi_sum


@pytest.fixture
def program(cluster, hosts):
    root = downloads.intel_mpi()
    libraries = str(root / "lib")
    for host in hosts:
        host.env |= {"I_MPI_ROOT": str(root), "I_MPI_PIN": "0", "I_MPI_WAIT_MODE": "1"}
        host.env |= {"LD_LIBRARY_PATH": libraries, "FI_PROVIDER_PATH": libraries}
    # The two share a binary interface, so MPICH's header serves.
    header = "-I/usr/include/x86_64-linux-gnu/mpich"
    return build_mpi_sum("gcc", cluster.folder, header, f"-L{libraries}", "-lmpi")


def mpiexec(cluster):
    agent = ["-bootstrap", "rsh", "-bootstrap-exec", cluster.remote_shell()]
    return [downloads.intel_mpi() / "bin/mpiexec", *agent, "-hosts", "n1,n2,n3", "-ppn", 2]


def test_it_hangs_alone(cluster, hosts, program):
    job = hosts[0].start(*mpiexec(cluster), program, env={"FI_LOG_LEVEL": "info"})
    job.wait_for("connection failure")
    assert not job.has_ended_within(3)
    assert "sum " not in job.stdout
    assert causes(hosts[0], job.output) == ["wrong-interface"]
    warnings = "\n".join(line for line in job.output.splitlines() if "<warn>" in line)
    assert possible_causes(hosts[0], warnings)[0] == "wrong-interface"


def test_its_failure_on_cards_without_dc_is_diagnosed(cluster, hosts, program):
    """Intel MPI sees a ConnectX-3 in sysfs and takes UCX, which is left with no transport."""
    for host in hosts:
        host.sh("""
            mount -t tmpfs tmpfs /sys/class
            mkdir -p /sys/class/infiniband/mlx4_0/device /sys/class/infiniband/mlx4_0/ports/1
            cd /sys/class/infiniband/mlx4_0
            echo 0x15b3 >device/vendor
            echo '4: ACTIVE' >ports/1/state
            echo '56 Gb/sec (4X FDR)' >ports/1/rate
        """)
    job = hosts[0].start(*mpiexec(cluster), program, env={"UCX_TLS": "dc,sm,self"})
    (finding,) = diagnose(hosts[0], job.wait_for("vector map failed").output)["findings"]
    assert finding["code"] == "library-mismatch"
    assert "UCX_TLS=rc,ud,sm,self" in finding["remedy"]


def test_it_sums_once_the_named_flag_is_passed(cluster, hosts, program):
    lost = hosts[0].start(*mpiexec(cluster), "railcheck", "run", "--", "true")
    assert "nothing was checked" in lost.expect(0).stderr
    assert "pass --rendezvous" in lost.stderr
    job = hosts[0].start(*mpiexec(cluster), "railcheck", "run", "--rendezvous=n1", "--", program)
    assert_summed(job.expect(0).stdout, 6)
    assert job.stderr.count("agreed") == 1
    assert causes(hosts[0], job.output) == []


def test_its_version_is_read(hosts, program):
    inventory = json.loads(hosts[0].run("railcheck", "inventory", "--format=json", "--", program))
    assert inventory["context"]["intelmpi"] == {"version": "2021.17.0"}

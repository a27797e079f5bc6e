"""DeepSpeed starts both hosts from one, by real pdsh and sshd. Neither login has railcheck."""

import pytest

from harness.diagnosis import causes
from harness.recipes import SHOW_INTERFACE, assert_ran, give_files, on_each, recipe
from harness.sshd import Ssh
from harness.workloads import FOLDER, assert_gloo_dials_loopback, assert_summed

ACCELERATE_CONFIG = """\
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
deepspeed_config:
  deepspeed_hostfile: hostfile
  deepspeed_multinode_launcher: pdsh
  zero_stage: 0
machine_rank: 0
main_process_ip: 10.1.0.1
main_process_port: 29500
mixed_precision: 'no'
num_machines: 2
num_processes: 2
use_cpu: false
"""


@pytest.fixture(autouse=True)
def ssh(cluster, pair):
    job = SHOW_INTERFACE + (FOLDER / "gloo_sum.py").read_text()
    files = {"job.yaml": ACCELERATE_CONFIG, "hostfile": "n1 slots=1\nn2 slots=1\n"}
    give_files(cluster, files | {"train.py": job})
    ssh = Ssh(cluster)
    ssh.connect(pair[0], pair)
    return ssh


def assert_sums(pair, script):
    (job,) = on_each(pair[:1], script)
    assert_summed(job.expect(0, timeout=400).stdout, 2)
    assert_ran(job.stdout, pair)
    return job.output


def test_deepspeed_fails_alone(pair):
    script = recipe("DeepSpeed")[0].replace("railcheck run -- ", "")
    log = assert_gloo_dials_loopback(on_each(pair[:1], script))
    assert causes(pair[0], log) == ["hostname-unreachable"]


def test_deepspeed_sums_though_the_first_address_and_its_own_file_are_wrong(cluster, pair):
    give_files(cluster, {".deepspeed_env": "GLOO_SOCKET_IFNAME=eth0\n"})
    (cluster.folder / "hostname").write_text("#!/bin/sh\necho 172.17.0.1 10.1.0.1\n")
    pair[0].sh(
        f"chmod +x {cluster.folder}/hostname; mount --bind {cluster.folder}/hostname /bin/hostname"
    )
    said = assert_sums(pair, recipe("DeepSpeed")[0])
    assert "GLOO_SOCKET_IFNAME, as inherited on n2, would have broken the job" in said


def test_accelerate_sums_by_deepspeeds_hostfile(pair):
    assert assert_sums(pair, recipe("Accelerate")[1]).count("agreed: 2 nodes") == 1


def test_a_demand_reaches_the_nodes(pair):
    (job,) = on_each(pair[:1], recipe("DeepSpeed")[0].replace(" -- ", " --transport rdma -- "))
    assert "error[requirement-unmet]" in job.expect(3).output
    assert "ran n" not in job.stdout


def test_a_host_that_cannot_run_railcheck_stops_nothing(cluster, pair):
    give_files(cluster, {"train.py": SHOW_INTERFACE})
    pair[1].sh("mount -t tmpfs -o ro tmpfs /run/cache; mount -t tmpfs -o noexec tmpfs /run/tmp")
    (job,) = on_each(pair[:1], recipe("DeepSpeed")[0])
    assert "nothing was checked: ssh could not start railcheck on n2" in job.expect(0).stderr
    assert "ran n1 None" in job.stdout and "ran n2 None" in job.stdout

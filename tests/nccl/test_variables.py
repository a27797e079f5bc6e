"""Each variable that a plan sets for NCCL, in NCCL's own choice: alone, and then mended."""

import pytest

from harness import downloads
from nccl.rig.machine import PARTITION, Machine

OLDEST, MIDDLE, NEWEST = downloads.NCCL_VERSIONS
# Some faults leave NCCL waiting for ever.
STALL_SECONDS = 6


def pair(gpus=1, ports=1, **kind):
    return [Machine(gpus, **kind).with_rails(ports=ports) for _ in range(2)]


def mended(job, *settings):
    """What NCCL does under a plan that has these settings, where alone it does not work."""
    alone = job.alone(STALL_SECONDS)
    assert "NCCL INFO" in alone.log and not alone.works
    planned, told = job.under_railcheck("--verbose", "--transport=any")
    assert planned.works, told
    for setting in settings:
        assert setting in told
    return alone, planned


@pytest.mark.parametrize("version", downloads.NCCL_VERSIONS)
def test_infiniband_on_one_host_and_sockets_on_the_other(job_on, version):
    machines = pair(is_infiniband=True)
    machines[1].nics.clear()
    alone, planned = mended(job_on(machines, version), "NCCL_NET=Socket")
    assert alone.networks == [{"IB"}, {"Socket"}]
    assert planned.networks == [{"Socket"}, {"Socket"}]


def test_a_plugin_on_one_host_is_bypassed(job_on):
    machines = pair()
    machines[1].env["NCCL_NET_PLUGIN"] = "vendor"
    alone, planned = mended(job_on(machines), "NCCL_NET=IB")
    assert alone.networks == [{"IB"}, {"Vendor"}]
    assert planned.networks == [{"IB"}, {"IB"}]


def test_a_plugin_is_not_loaded_where_the_job_goes_on_sockets(job_on):
    machines = pair()
    machines[0].env["NCCL_NET_PLUGIN"] = "vendor"
    machines[1].nics.clear()
    alone, planned = mended(job_on(machines), "NCCL_NET_PLUGIN=none")
    assert "Vendor" in alone.log and "Vendor" not in planned.log


def test_rings_of_three_hosts_are_kept_to_their_rails(job_on):
    machines = [Machine(2, env={"NCCL_CROSS_NIC": "1"}).with_rails() for _ in range(3)]
    alone, planned = mended(job_on(machines), "NCCL_CROSS_NIC=0")
    assert planned.rails == {0, 1}


def test_each_host_takes_its_own_index_of_the_shared_partition(job_on):
    machines = pair(is_infiniband=True)
    machines[0].nics[0].pkeys = ("0x8002", PARTITION)
    machines[1].nics[0].pkeys = (PARTITION, "0x8003")
    alone, planned = mended(job_on(machines), "NCCL_IB_PKEY=1")
    assert {end.partition for end, _ in alone.pairs} == {"0x8002", PARTITION}
    assert {end.partition for end, _ in planned.pairs} == {PARTITION}


@pytest.mark.parametrize(
    ("version", "setting"),
    [(OLDEST, "NCCL_IB_MERGE_NICS=0"), (NEWEST, "NCCL_NET_MERGE_LEVEL=LOC")],
)
def test_fusion_on_one_host_alone_is_stopped(job_on, version, setting):
    machines = pair(ports=2)
    machines[1].env["NCCL_IB_MERGE_NICS"] = "0"
    _, planned = mended(job_on(machines, version), setting)
    assert planned.rails == {0, 1}


def test_fusion_is_stopped_where_a_release_would_find_no_tree(job_on):
    job = job_on(pair(2, ports=2, is_hopper=False), MIDDLE)
    alone, planned = mended(job, "NCCL_NET_MERGE_LEVEL=LOC")
    assert "Could not find NET with id 0" in alone.log and planned.rails == {0, 1, 2, 3}


def test_a_forced_fusion_of_a_device_that_is_not_there_is_cleared(job_on):
    machines = pair(ports=2, env={"NCCL_NET_FORCE_MERGE": "mlx5_0,mlx5_7"})
    alone, _ = mended(job_on(machines), "in place of NCCL_NET_FORCE_MERGE")
    assert "RIG failed" in alone.log


@pytest.mark.parametrize("name", ["NCCL_IB_QPS_PER_CONNECTION", "NCCL_OOB_NET_ENABLE"])
def test_a_number_that_differs_between_hosts_is_made_alike(job_on, name):
    machines = pair()
    machines[1].env[name] = {"NCCL_IB_QPS_PER_CONNECTION": "4", "NCCL_OOB_NET_ENABLE": "1"}[name]
    mended(job_on(machines, MIDDLE), f"in place of {name}")


def test_a_root_address_in_no_subnet_is_unset(job_on):
    alone, _ = mended(job_on(pair(env={"NCCL_COMM_ID": "10.9.9.9:4000"})), "NCCL_COMM_ID")
    assert "RIG failed" in alone.log

"""Isolated rails that NCCL joins wrongly, alone and then mended."""

import json
import os
import random

import pytest

from harness import downloads, recipes
from harness.process import expect_all, wait_until
from harness.workloads import ROOT
from nccl.rig.machine import Machine

OLDEST, MIDDLE, NEWEST = downloads.NCCL_VERSIONS
SHUFFLES = int(os.environ.get("RAILCHECK_TEST_SHUFFLES", "1"))
FILES = "/dev/shm/railcheck-topology-*"

# As a cloud's: made-up switches, and cards with attributes of their own.
VENDORS_FILE = """<system version="1">
  <cpu numaid="0">
    <pci busid="ffff:ff:01.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16">
      <pci busid="0000:18:00.0"/>
      <pci busid="0000:1c:00.0" link_width="8"/>
    </pci>
    <pci busid="ffff:ff:02.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16">
      <pci busid="0000:30:00.0"/>
      <pci busid="0000:34:00.0" link_width="8"/>
    </pci>
  </cpu>
</system>
"""


def pair(gpus=2, rails=(1, 0), cards=1, **kind):
    """Two machines, of which the second is cabled to these rails."""
    machines = [Machine(gpus, **{"sockets": 1} | kind).with_rails(cards) for _ in range(2)]
    machines[1].recable(list(rails))
    return machines


@pytest.mark.parametrize("shuffle", range(SHUFFLES))
@pytest.mark.parametrize(
    ("version", "is_infiniband", "gpus_a_switch", "sockets"),
    [(OLDEST, False, 2, 2), (MIDDLE, True, 1, 1), (NEWEST, False, 1, 2)],
)
def test_eight_shuffled_rails_are_all_kept_within_a_socket(
    job_on, version, is_infiniband, gpus_a_switch, sockets, shuffle
):
    chance, each = random.Random(shuffle), 8 // sockets
    starts = range(0, 8, each)
    rails = [rail for at in starts for rail in chance.sample(range(at, at + each), each)]
    # Further shuffles take the other kind of fabric in turn.
    kind = {"is_infiniband": is_infiniband ^ (shuffle % 2 == 1), "gpus_a_switch": gpus_a_switch}
    job = job_on(pair(8, rails, gpus_a_switch, sockets=sockets, **kind), version)
    planned, told = job.under_railcheck()
    assert planned.works and planned.rails == set(range(8)), told
    assert not planned.far_gpudirect
    assert "warning[rails-crossed]" in told


def test_a_node_puts_no_nic_beside_a_gpu_on_another_socket_whoever_asks(job_on):
    job = job_on(pair(4, [1, 0, 2, 3], sockets=2))
    assert [rail["gpu"] for rail in job.plan()["nodes"][1]["rails"]] == [0, 1, 2, 3]
    asked = job.hosts[1].start("railcheck", "topology", "--nic-gpus=mlx5_0=2").expect(2)
    assert "mlx5_0 is not known to be on the socket of GPU 2" in asked.stderr


def test_rails_that_are_swapped_across_sockets_are_left_out(job_on):
    job = job_on(pair(4, [3, 2, 1, 0], sockets=2, gpus_a_switch=2, cards=2))
    planned, told = job.under_railcheck()
    assert planned.works and len(planned.rails) == 1, told
    assert not [node for node in job.plan()["nodes"] if "RAILCHECK_NIC_GPUS" in node["env"]]


def test_a_vendors_file_is_rearranged_and_keeps_its_other_facts(job_on, tmp_path):
    (tmp_path / "vendor.xml").write_text(VENDORS_FILE)
    job = job_on(pair(env={"NCCL_TOPO_FILE": str(tmp_path / "vendor.xml")}))
    assert job.alone().crossed
    planned, told = job.under_railcheck()
    assert planned.works and planned.rails == {0, 1}, told
    written = job.hosts[1].sh(f"cat {FILES}")
    assert written.index("0000:34:00.0") < written.index("ffff:ff:02.0")
    assert written.count('link_width="8"') == 2
    assert (tmp_path / "vendor.xml").read_text() == VENDORS_FILE


def test_env_and_the_python_function_give_one_file_which_goes_when_long_unread(job_on):
    job = job_on(pair())
    code = "import os, railcheck; railcheck.agree(**{!r}); print(os.environ.get('NCCL_TOPO_FILE'))"

    def env_paths():
        runs = (
            host.start("railcheck", "env", "--format=json", *job.flags(number))
            for number, host in enumerate(job.hosts)
        )
        nodes = [json.loads(run.stdout)["nodes"][0] for run in expect_all(runs)]
        return [node["env"].get("NCCL_TOPO_FILE") for node in nodes]

    def agree(number, host):
        flags = dict(str(flag).removeprefix("--").split("=") for flag in job.flags(number))
        path = {"PYTHONPATH": ROOT / "python"}
        return host.start("python3", "-B", "-c", code.format(flags), env=path)

    none, path = env_paths()
    agreed = expect_all(agree(number, host) for number, host in enumerate(job.hosts))
    assert none is None and [run.stdout.strip() for run in agreed] == ["None", path]
    assert job.hosts[1].sh(f"stat -c '%n %a' {FILES}") == f"{path} 644\n"
    for_docker = expect_all(
        host.start("railcheck", "env", "--format=docker", *job.flags(number))
        for number, host in enumerate(job.hosts)
    )
    assert [f"--volume={path}:{path}:ro" in run.stdout for run in for_docker] == [False, True]

    for host in job.hosts:
        host.sh("touch -d '15 days ago' /dev/shm/railcheck-topology-old")
    assert env_paths() == [None, path]
    assert [host.sh(f"ls {FILES} 2>/dev/null || :") for host in job.hosts] == ["", f"{path}\n"]


def test_a_launcher_gets_the_file_only_if_it_says_that_it_will_have_it_written(cluster, job_on):
    recipes.stand_in(cluster, "python", "exec $RANKS")
    job = job_on(pair(is_infiniband=True))
    site = ["--coordinator", f"{job.hosts[0].address}:29617", "--insecure"]
    job.hosts[0].start("railcheck", "coordinator", "--insecure", "--state-dir=state")
    job.hosts[0].wait_for_port(29617)
    for host in job.hosts:
        host.start("railcheck", "agent", *site)

    def check(*flags):
        command = ["railcheck", "check", "n[0-1]", *site, "--probe=off", "--format=json", *flags]
        run = job.hosts[0].start(*command).wait()
        return json.loads(run.stdout) if run.code == 0 else None

    assert wait_until(check, "the agents")["libraries"]["nccl"]["rails"] == 1
    nodes = check("--topology-files")["nodes"]
    (recipe,) = recipes.recipe("From your own launcher", "crossed-rails")
    wrapper = ["bash", "-ec", f'export RANKS="$*"; {recipe}', "-"]
    planned, told = job.start(lambda host: wrapper, lambda host: nodes[host]["env"])
    assert planned.works and planned.rails == {0, 1}, told


@pytest.mark.parametrize("version", downloads.NCCL_VERSIONS)
def test_without_nvlink_a_nodes_own_gpus_are_kept_off_the_network(job_on, version):
    machines = pair(rails=[0, 1], sockets=2, has_nvlink=False, env={"NCCL_CROSS_NIC": "0"})
    job = job_on(machines, version)
    assert not job.alone().works
    planned, told = job.under_railcheck("--verbose")
    assert planned.works and planned.rails == {0, 1}
    assert "NCCL_NET_DISABLE_INTRA=1" in told


@pytest.mark.parametrize("hides_other_gpus", [False, True])
def test_a_job_with_other_gpus_on_each_node_gets_one_rail_and_is_told_why(job_on, hides_other_gpus):
    machines = pair(4, [0, 1, 2, 3], hides_other_gpus=hides_other_gpus)
    machines[0].held, machines[1].held = [0, 1], [1, 3]
    job = job_on(machines)
    assert job.alone().crossed
    planned, told = job.under_railcheck()
    assert planned.works and planned.rails == {1}
    assert "the job holds GPU 1,3" in told and "the same GPUs on every node" in told

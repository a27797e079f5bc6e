"""The recipes of real launchers, on two hosts whose names resolve to 127.0.1.1."""

import pytest

from harness import downloads
from harness.diagnosis import causes, possible_causes
from harness.process import expect_all
from harness.recipes import give_files, on_each, recipe
from harness.workloads import FOLDER, assert_gloo_dials_loopback, assert_summed

ACCELERATE_CONFIG = """\
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
machine_rank: 0
main_process_ip: 10.1.0.1
main_process_port: 29500
mixed_precision: 'no'
num_machines: 2
num_processes: 2
rdzv_backend: static
same_network: true
use_cpu: false
"""
WRAPPER = """\
#!/bin/bash
set -euo pipefail
HEAD=${HEAD:-10.1.0.1}
PLACE=(--nnodes=2 --rdzv-backend=c10d --rdzv-endpoint="$HEAD:29400")
torchrun "${PLACE[@]}" train.py
"""


@pytest.fixture(autouse=True)
def users_files(cluster, pair):
    files = {"job.yaml": ACCELERATE_CONFIG, "hostfile": "n1 slots=1\nn2 slots=1\n"}
    give_files(cluster, files | {"train.sh": WRAPPER})


def alone(script):
    assert "railcheck run -- " in script
    return script.replace("railcheck run -- ", "")


def assert_fails(pair, script):
    log = assert_gloo_dials_loopback(on_each(pair, script))
    assert causes(pair[0], log) == ["hostname-unreachable"]


def assert_sums(processes):
    ended = [process.expect(0, timeout=300) for process in processes]
    assert_summed("".join(process.stdout for process in ended), 2)
    assert "".join(process.stderr for process in ended).count("agreed: 2 nodes") == 1


@pytest.mark.parametrize("form", [0, 1], ids=["flags", "config"])
def test_accelerate_sums(pair, form):
    assert_sums(on_each(pair, recipe("Accelerate")[form]))


def test_accelerate_fails_alone(pair):
    assert_fails(pair, alone(recipe("Accelerate")[0]))


def test_accelerate_sums_over_c10d(pair):
    script = recipe("Accelerate")[1].replace("train.py", "--rdzv_backend c10d train.py")
    assert_sums(on_each(pair, script))


def test_a_real_launcher_that_is_wrapped_on_its_first_node_only_still_sums(pair):
    script = recipe("Accelerate")[0]
    ended = [
        host.start("sh", "-c", words, env={"NODE_RANK": rank, "GLOO_SOCKET_IFNAME": host.interface})
        for rank, (host, words) in enumerate(zip(pair, [script, alone(script)], strict=True))
    ]
    assert_summed("".join(node.expect(0, timeout=300).stdout for node in ended), 2)
    assert "one of them has started without railcheck" in ended[0].stderr


def test_deepspeed_sums_node_by_node(pair):
    assert_sums(on_each(pair, recipe("DeepSpeed")[-1]))


def test_deepspeed_fails_alone_node_by_node(pair):
    script = alone(recipe("DeepSpeed")[-1]).replace("--no_ssh", "--no_ssh --master_addr 10.1.0.1")
    assert_fails(pair, script)


@pytest.fixture
def lightning(cluster, users_files):
    give_files(cluster, {"train.py": (FOLDER / "lightning_sum.py").read_text()})
    return recipe("Lightning")


@pytest.mark.parametrize("form", [0, 1], ids=["trainer", "fabric"])
def test_lightning_sums(pair, lightning, form):
    assert_sums(on_each(pair, lightning[form]))


def test_lightning_fails_alone(pair, lightning):
    assert_fails(pair, alone(lightning[0]))


def test_plain_ranks_sum(pair):
    assert_sums(on_each(pair, recipe("PyTorch's variables")[0]))


@pytest.mark.parametrize("form", [0, 1], ids=["file", "uv"])
def test_torchrun_in_a_script_sums(pair, form):
    assert_sums(on_each(pair, recipe("Scripts and wrappers")[form]))


def test_nobody_hosts_the_scripts_store_alone(pair):
    script = alone(recipe("Scripts and wrappers")[0])
    (head,) = on_each(pair[:1], script, {"PET_RDZV_CONF": "read_timeout=1"})
    assert "The connection to the C10d store has failed" in head.expect(1).stderr
    assert "hostname-unreachable" in possible_causes(pair[0], head.stderr)


def test_a_torchrun_that_cannot_be_seen_sums(cluster, pair):
    give_files(cluster, {"outer.sh": "$(echo bash) train.sh"})
    place = "--nnodes 2 --node-rank $NODE_RANK --rendezvous n1"
    assert_sums(on_each(pair, f"railcheck run {place} -- sh outer.sh"))


def test_an_rdzv_conf_in_a_script_file_is_named(cluster, pair):
    script = "exit_early() { exit; }; exit_early\n" + WRAPPER.replace("train", "--rdzv-conf=a=1 x")
    give_files(cluster, {"train.sh": script})
    head, other = expect_all(on_each(pair, recipe("Scripts and wrappers")[0]))
    assert "add is_host=1 to the script's --rdzv-conf" in head.stderr
    assert "is_host" not in other.stderr


@pytest.mark.parametrize(
    "wrapper",
    [
        "uv run --no-sync --project project",
        "micromamba run -n job",
        "bash activate.sh",
    ],
)
def test_the_nccl_found_is_that_of_the_environment_which_the_real_wrapper_enters(pair, wrapper):
    host, nccl = pair[0], downloads.nccl(downloads.NCCL_VERSIONS[0])
    host.env["PATH"] += f":{downloads.micromamba().parent}"
    host.env |= {"MAMBA_ROOT_PREFIX": f"{host.folder}/mamba", "UV_OFFLINE": "1"}
    host.sh(f"""
        for prefix in project/.venv mamba/envs/job; do
            python -m venv --without-pip $prefix
            ln -s {nccl.parents[2]} $prefix/lib/python3.12/site-packages/
        done
        mkdir mamba/envs/job/conda-meta; touch mamba/envs/job/conda-meta/history
        printf '[project]\\nname = "job"\\nversion = "1"\\n' >project/pyproject.toml
        printf 'cd project && source .venv/bin/activate\\n"$@"' >activate.sh
    """)
    assert "nccl" in host.sh(f"{wrapper} python -c 'import nvidia.nccl; print(nvidia.nccl)'")
    assert "2.21.5" in host.sh(f"railcheck inventory -- {wrapper} python train.py")
    assert "2.21.5" not in host.sh("railcheck inventory -- python train.py")

"""The recipes of docs/launchers.md and deploy/kubernetes that need no Slurm."""

import json
import re
import secrets
import sys
from pathlib import Path

import kubernetes_validate
import yaml

from harness import downloads
from harness.process import expect_all
from harness.recipes import recipe
from harness.workloads import FOLDER, ROOT

TRAIN = "import os; print(*map(os.getenv, ['RANK', 'MASTER_ADDR', 'GLOO_SOCKET_IFNAME']))"


def test_two_machines_with_only_ssh(cluster, hosts):
    (cluster.folder / "ssh").symlink_to(cluster.remote_shell())
    script = recipe("Two machines and ssh")[0].replace(
        "python train.py", "printenv GLOO_SOCKET_IFNAME"
    )
    output = hosts[0].run("sh", "-c", script, env={"PATH": f"{cluster.folder}:{cluster.path}"})
    assert sorted(output.split()) == ["ens5", "eth0"]


def test_ray_takes_the_plans_addresses(cluster, hosts):
    head, worker = hosts[:2]
    env = {"PATH": f"{cluster.path}:{Path(sys.executable).parent}", "RAY_USAGE_STATS_ENABLED": 0}
    env["RAY_AUTH_TOKEN"] = secrets.token_hex()
    # Ray's defaults would take a third of the memory, and start a worker for every core.
    small = "ray start --num-cpus=1 --object-store-memory=100000000"
    on_head, on_worker, vllm = (it.replace("ray start", small) for it in recipe("Ray and vLLM"))
    on_head += vllm.replace("vllm serve", "true")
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


def jobset_job():
    jobset = yaml.safe_load((ROOT / "deploy/kubernetes/jobset.yaml").read_text())
    return jobset["spec"]["replicatedJobs"][0]["template"]["spec"]


def test_the_jobsets_job_fits_the_schema():
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "x"}, "spec": jobset_job()}
    assert kubernetes_validate.validate(job, "1.35", strict=True)


def test_the_jobsets_pods_agree(cluster):
    """Plays the kubelet: each pod gets its index, labels, hostname and DNS name."""
    job = jobset_job()
    (container,) = job["template"]["spec"]["containers"]
    labels = {"jobset-name": "train", "restart-attempt": "0"}
    env = {"PATH": f"{cluster.path}:{downloads.torch()}"}
    for variable in container["env"]:
        if "valueFrom" in variable:
            path = variable["valueFrom"]["fieldRef"]["fieldPath"]
            env[variable["name"]] = labels[re.search(r"/(.+)'", path)[1]]
        else:
            env[variable["name"]] = re.sub(r"\$\((\w+)\)", lambda it: env[it[1]], variable["value"])

    network = cluster.add_network("pods")
    pods = [cluster.add_host(f"train-node-0-{index}", None) for index in range(job["completions"])]
    for index, pod in enumerate(pods):
        pod.attach(network, "eth0", f"10.244.0.{index + 1}/24")
    for pod in pods:
        (pod.folder / "train.py").write_text(TRAIN)
        pod.sh("echo 10.244.0.1 train-node-0-0.train >>/etc/hosts")

    command = [word.replace("=gpu", "=1") for word in container["command"] + container["args"]]
    ended = expect_all(
        pod.start(*command, env=env | {"JOB_COMPLETION_INDEX": index})
        for index, pod in enumerate(pods)
    )
    assert [pod.stdout for pod in ended] == [f"{rank} 10.244.0.1 eth0\n" for rank in range(3)]

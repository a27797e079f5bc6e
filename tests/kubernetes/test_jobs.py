"""Jobs on a real cluster, from the shipped examples."""

import re
import time

import pytest

from harness.process import wait_until
from harness.recipes import recipe
from kubernetes.lab import examples
from kubernetes.lab.examples import container, pod_spec, variables


def allow_only_launchers_ports(kubernetes):
    """As a NetworkPolicy would, between the nodes. It does not cover the pods' second network."""
    others = "tcp flags syn / syn,ack tcp dport != 29400-29999"
    for node in kubernetes.nodes:
        node.host.firewall(f"iifname eth0 oifname cni0 {others} drop", hook="forward")


def spread(workload):
    """One pod on each node. The scheduler only prefers that."""
    term = {"labelSelector": {}, "topologyKey": "kubernetes.io/hostname"}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
    pod_spec(workload)["affinity"] = {"podAntiAffinity": required}


def pods(kubernetes):
    """By hostname. Of a pod and its replacement, the latter."""
    found = kubernetes.get("pods", "--sort-by=metadata.creationTimestamp")["items"]
    return {pod["spec"]["hostname"]: pod for pod in found}


def name_of(kubernetes, hostname):
    return wait_until(lambda: pods(kubernetes).get(hostname), hostname)["metadata"]["name"]


def release(kubernetes, hostname):
    """Takes away a pod's scheduling gate, and gives its name."""
    name = name_of(kubernetes, hostname)
    kubernetes.kubectl("patch", "pod", name, '--patch={"spec": {"schedulingGates": null}}')
    return name


def test_the_first_job_of_the_docs(kubernetes):
    run, delete = recipe("Run a job", "kubernetes")
    output = kubernetes.sh(run)
    assert output.count("railcheck: agreed") == 1 and output.count("the sum is 2") == 2, output
    kubernetes.sh(delete)


def test_a_gloo_job_hangs_alone_and_finishes_under_railcheck(kubernetes):
    allow_only_launchers_ports(kubernetes)
    service, job = examples.read("job")
    spread(job)
    pod_spec(job)["automountServiceAccountToken"] = False
    script = container(job)["args"].pop()
    container(job)["args"].append(script.replace("\n", '\nprint("loaded", flush=True)\n', 1))
    wrapper = container(job).pop("command")

    kubernetes.apply([service, job])
    alone = [name_of(kubernetes, f"train-{index}") for index in range(2)]
    for pod in alone:
        kubernetes.logs(pod, "loaded")
    time.sleep(15)
    assert [pod["status"]["phase"] for pod in pods(kubernetes).values()] == ["Running"] * 2
    assert not any("the sum" in kubernetes.logs(pod) for pod in alone)
    kubernetes.kubectl("delete", "job/train", "--cascade=orphan")
    kubernetes.kubectl("delete", "pods", "--all", "--grace-period=1")

    container(job)["command"] = wrapper
    kubernetes.apply([job])
    kubernetes.wait("--for=condition=Complete", "job/train")
    output = kubernetes.kubectl("logs", "--selector=job-name=train", "--tail=-1")
    assert output.count("the sum is 2") == 2 and "eth1" in output, output


def test_a_refusal_fails_the_job_at_once_and_shows_in_describe(kubernetes):
    allow_only_launchers_ports(kubernetes)
    service, job = examples.read("job")
    spread(job)
    container(job)["env"] += variables(RAILCHECK_EXCLUDE="eth1")
    kubernetes.apply([service, job])
    kubernetes.wait("--for=condition=Failed", "job/train")

    status = kubernetes.get("job/train")["status"]
    assert {condition["reason"] for condition in status["conditions"]} == {"PodFailurePolicy"}
    assert status["failed"] == 2
    (describe,) = recipe("When a job is refused", "kubernetes")
    shown = " ".join(kubernetes.sh(describe).split())
    assert re.search(r"Message: railcheck: refused.*error\[probe-failed\]: train-", shown), shown
    assert "(on Kubernetes nodes n[1-2])" in shown and "NetworkPolicies" in shown


def test_no_verdict_is_retried(kubernetes):
    service, job = examples.read("job")
    container(job)["env"] += variables(RAILCHECK_TIMEOUT="2s")
    pod_spec(job)["schedulingGates"] = [{"name": "test/held"}]
    kubernetes.apply([service, job])
    first_try = release(kubernetes, "train-1")
    kubernetes.wait("--for=jsonpath={.status.phase}=Failed", "pod", first_try)

    ended = kubernetes.get("pod", first_try)["status"]["containerStatuses"][0]["state"]
    assert ended["terminated"]["exitCode"] == 4
    assert re.match("railcheck: no verdict.*headless Service", ended["terminated"]["message"])
    wait_until(lambda: name_of(kubernetes, "train-1") != first_try, "another try")
    assert "conditions" not in kubernetes.get("job/train")["status"]


def test_a_missing_field_is_named(kubernetes):
    _, job = examples.read("job")
    job["spec"] |= {"completions": 1, "parallelism": 1}
    container(job)["args"] = ["python", "train.py"]
    del pod_spec(job)["subdomain"]
    kubernetes.apply([job])
    said = kubernetes.logs(name_of(kubernetes, "train-0"), "ran train-0 None")
    assert re.match("railcheck: nothing was checked.*RAILCHECK_NNODES.*spec.subdomain", said)


def test_pods_on_their_hosts_networks_are_told_where_to_meet(kubernetes):
    service, job = examples.read("job")
    spread(job)
    pod_spec(job).update(hostNetwork=True, dnsPolicy="ClusterFirstWithHostNet")
    container(job)["args"] = ["python", "train.py"]
    container(job)["env"] += variables(RAILCHECK_NNODES=2, RAILCHECK_RENDEZVOUS="train-0.train")
    kubernetes.apply([service, job])
    kubernetes.wait("--for=condition=Complete", "job/train")
    said = kubernetes.kubectl("logs", "--selector=job-name=train")
    assert sorted(re.findall("ran .*", said)) == ["ran n1 eth0", "ran n2 eth0"], said


def test_pods_wait_for_a_name_and_rejoin_with_new_addresses(kubernetes):
    allow_only_launchers_ports(kubernetes)
    service, workload = examples.read("statefulset")
    spread(workload)
    kubernetes.apply([workload])
    kubernetes.logs("train-1", "waiting for the rendezvous on train-0.train.default.svc")
    kubernetes.apply([service])
    for pod in ("train-0", "train-1"):
        kubernetes.logs(pod, f"ran {pod} eth1")

    for leaver, stayer in (("train-1", "train-0"), ("train-0", "train-1")):
        before = pods(kubernetes)
        kubernetes.kubectl("delete", "pod", leaver)
        assert "agreed: 2 nodes" in kubernetes.logs(leaver, f"ran {leaver} eth1")
        kubernetes.wait("--for=condition=Ready", "pod", leaver)
        after = pods(kubernetes)
        assert after[leaver]["status"]["podIP"] != before[leaver]["status"]["podIP"]
        assert after[stayer]["metadata"]["uid"] == before[stayer]["metadata"]["uid"]
        assert after[stayer]["status"]["containerStatuses"][0]["restartCount"] == 0


def test_a_pod_that_only_has_variables_waits_for_the_first_ones_name(kubernetes):
    service, job = examples.read("job")
    container(job)["args"] = ["sh", "-c", "RANK=$JOB_COMPLETION_INDEX python train.py"]
    container(job)["env"] += variables(WORLD_SIZE=2, MASTER_ADDR="train-0.train")
    pod_spec(job)["schedulingGates"] = [{"name": "test/held"}]
    kubernetes.apply([service, job])
    second = release(kubernetes, "train-1")
    kubernetes.logs(second, "waiting for the rendezvous")
    # Longer than such a job waits for a pod whose name exists.
    time.sleep(5)
    first = release(kubernetes, "train-0")
    assert "agreed: 2 nodes" in kubernetes.logs(first, "ran") + kubernetes.logs(second, "ran")


@pytest.mark.parametrize(
    ("kind", "jobs"),
    [
        ("jobset", [["train-node-0-0", "train-node-0-1", "train-node-1-0", "train-node-1-1"]]),
        ("leaderworkerset", [["train-0", "train-0-1"], ["train-1", "train-1-1"]]),
        ("trainjob", [["train-node-0-0", "train-node-0-1"]]),
    ],
)
def test_the_pods_of_other_controllers_agree(kubernetes, kind, jobs):
    kubernetes.apply(getattr(examples, f"of_{kind}")(*examples.read(kind)))
    for job in jobs:
        said = "".join(kubernetes.logs(name_of(kubernetes, pod), f"ran {pod} eth") for pod in job)
        assert re.findall(r"agreed: (\d+) nodes", said) == [str(len(job))], said

"""The shipped manifests, and what the controllers that cannot run here would make of them."""

from copy import deepcopy

import yaml

from kubernetes.lab.control import Manifest
from kubernetes.lab.images import DEPLOY

JOBSET = "jobset.sigs.k8s.io"
LWS = "leaderworkerset.sigs.k8s.io"


def read(name: str) -> list[Manifest]:
    return list(yaml.safe_load_all((DEPLOY / f"examples/{name}.yaml").read_text()))


def pod_spec(workload: Manifest) -> Manifest:
    spec: Manifest = workload["spec"]["template"]["spec"]
    return spec


def container(workload: Manifest) -> Manifest:
    main: Manifest = pod_spec(workload)["containers"][0]
    return main


def variables(**values: object) -> list[Manifest]:
    return [{"name": name, "value": str(value)} for name, value in values.items()]


def _object(version: str, kind: str, name: str, spec: Manifest) -> Manifest:
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def _headless(name: str, selector: dict[str, str]) -> Manifest:
    spec = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": selector}
    return _object("v1", "Service", name, spec)


def of_jobset(jobset: Manifest) -> list[Manifest]:
    name = jobset["metadata"]["name"]
    (replicated,) = jobset["spec"]["replicatedJobs"]
    replicas = replicated.get("replicas", 1)
    made = [_headless(name, {f"{JOBSET}/jobset-name": name})]
    for index in range(replicas):
        facts = {
            "jobset-name": name,
            "replicatedjob-name": replicated["name"],
            "replicatedjob-replicas": replicas,
            "global-replicas": replicas,
            "job-index": index,
            "job-global-index": index,
            "restart-attempt": 0,
        }
        labels = {f"{JOBSET}/{key}": str(value) for key, value in facts.items()}
        spec = {"completionMode": "Indexed"} | deepcopy(replicated["template"]["spec"])
        spec["template"]["metadata"] = {"labels": labels, "annotations": labels}
        spec["template"]["spec"]["subdomain"] = name
        made.append(_object("batch/v1", "Job", f"{name}-{replicated['name']}-{index}", spec))
    return made


def of_trainjob(runtime: Manifest, trainjob: Manifest) -> list[Manifest]:
    name, trainer = trainjob["metadata"]["name"], trainjob["spec"]["trainer"]
    assert trainjob["spec"]["runtimeRef"]["name"] == runtime["metadata"]["name"]
    spec = deepcopy(runtime["spec"]["template"]["spec"])
    job = spec["replicatedJobs"][0]["template"]
    job["spec"] |= dict.fromkeys(["completions", "parallelism"], trainer["numNodes"])
    index = "metadata.annotations['batch.kubernetes.io/job-completion-index']"
    container(job)["command"] = trainer["command"]
    container(job)["env"] += [
        {"name": "PET_NODE_RANK", "valueFrom": {"fieldRef": {"fieldPath": index}}},
        *variables(
            PET_NNODES=trainer["numNodes"],
            PET_NPROC_PER_NODE=1,
            PET_MASTER_ADDR=f"{name}-node-0-0.{name}",
            PET_MASTER_PORT=29500,
        ),
    ]
    return of_jobset({"metadata": {"name": name}, "spec": spec})


def of_leaderworkerset(lws: Manifest) -> list[Manifest]:
    """One StatefulSet of leaders, and one of workers for each. A webhook gives them variables."""
    name, groups = lws["metadata"]["name"], lws["spec"]["replicas"]
    size = lws["spec"]["leaderWorkerTemplate"]["size"]

    def stateful_set(own: str, ordinals: range, leader: str, index: object) -> Manifest:
        labels = {f"{LWS}/name": name, "set": own}
        template = deepcopy(lws["spec"]["leaderWorkerTemplate"]["workerTemplate"])
        template["metadata"] = {"labels": labels}
        ordinal = {"fieldRef": {"fieldPath": "metadata.labels['apps.kubernetes.io/pod-index']"}}
        template["spec"]["containers"][0]["env"][:0] = [
            {"name": "ORDINAL", "valueFrom": ordinal},
            *variables(
                LWS_LEADER_ADDRESS=f"{name}-{leader}.{name}.default",
                LWS_GROUP_SIZE=size,
                LWS_WORKER_INDEX=index,
            ),
        ]
        spec = {
            "serviceName": name,
            "replicas": len(ordinals),
            "ordinals": {"start": ordinals.start},
            "podManagementPolicy": "Parallel",
            "selector": {"matchLabels": labels},
            "template": template,
        }
        return _object("apps/v1", "StatefulSet", own, spec)

    return [
        _headless(name, {f"{LWS}/name": name}),
        stateful_set(name, range(groups), "$(ORDINAL)", 0),
        *(
            stateful_set(f"{name}-{group}", range(1, size), str(group), "$(ORDINAL)")
            for group in range(groups)
        ),
    ]

//! Pods, with the `/etc/hosts` that a kubelet writes.

use super::*;

const DOMAIN: &str = "train.ada.svc.cluster.local";
const THIRD: &str = "JOB_COMPLETION_INDEX=2";

fn pod(name: &str, command: &str, variables: &str) -> Surroundings {
    let hosts = format!("127.0.0.1\tlocalhost\n10.244.0.7\t{name}.{DOMAIN}\t{name}\n");
    let around = wrapping(command, &format!("KUBERNETES_SERVICE_HOST=k {variables}"));
    Surroundings { hostname: name.into(), pod_hosts: Some(hosts), ..around }
}

fn of_size(pod: &Surroundings, count: u32) -> String {
    let flags = Flags { node_count: Some(count), ..Flags::default() };
    told(pod, &flags).replace(DOMAIN, "D")
}

#[test]
fn pods_that_know_their_number_meet_at_the_first() {
    let expected = "kubernetes-train train-2 2/3 0/?/? dials train-0.D";
    for index in [THIRD, ""] {
        assert_eq!(of_size(&pod("train-2", "t", index), 3), expected);
        check(pod("train-2", "torchrun --nnodes=3 t", index), &expected.replace('D', DOMAIN));
    }
    assert_eq!(
        of_size(&pod("train-0", "t", ""), 3),
        "kubernetes-train train-0 0/3 0/?/? hosts train-0.D"
    );
    let long_name =
        Surroundings { hostname: format!("train-2.{DOMAIN}").into(), ..pod("train-2", "t", THIRD) };
    assert_eq!(of_size(&long_name, 3), "kubernetes-train train-2.D 2/3 0/?/? dials train-0.D");
}

#[test]
fn a_jobsets_jobs_are_numbered_one_after_another() {
    let in_jobset = |jobs| pod("t-w-1-2", "t", &format!("{THIRD} JOBSET_REPLICAS={jobs}"));
    assert_eq!(of_size(&in_jobset(2), 6), "kubernetes-t-w t-w-1-2 5/6 0/?/? dials t-w-0-0.D");
    assert_eq!(of_size(&in_jobset(1), 3), "kubernetes-t-w-1 t-w-1-2 2/3 0/?/? dials t-w-1-0.D");
}

#[test]
fn what_the_manifest_lacks_is_named() {
    check(
        pod("train-2", "t", THIRD),
        "unchecked: Kubernetes does not tell how many pods the job has: pass RAILCHECK_NNODES in \
         the container's env",
    );
    let nameless = Surroundings { pod_hosts: None, ..pod("train-2", "t", THIRD) };
    assert!(of_size(&nameless, 3).contains("name as the pod's spec.subdomain"));
    let told_all = told(&nameless, &meeting_at("train-0.train", Some(3)));
    assert_eq!(told_all, "kubernetes-train train-2 2/3 0/?/? dials train-0.train");
}

#[test]
fn a_pod_that_is_a_job_of_its_own_waits_for_nobody() {
    check(pod("train-2", "t", ""), "unnamed train-2 0/1 0/?/? Replica");
    for index in [THIRD, ""] {
        check(
            pod("train-2", "torchrun --nproc-per-node=8 t", index),
            "unnamed train-2 0/1 0/?/? OneNode",
        );
    }
}

#[test]
fn any_other_word_of_the_first_pod_comes_before_the_name() {
    let worker = pod("workers-1", "t", "RANK=2 WORLD_SIZE=3 MASTER_ADDR=head MASTER_PORT=9");
    assert_eq!(of_size(&worker, 3), "pytorch-9 workers-1 2/3 0/?/? dials head");
    let leader =
        pod("v-1", "t", "LWS_LEADER_ADDRESS=v-1.train LWS_GROUP_SIZE=2 LWS_WORKER_INDEX=0");
    assert_eq!(of_size(&leader, 2), "leaderworkerset-v-1 v-1 0/2 0/?/? hosts v-1.train");
    let by_flags = told(&pod("workers-1", "t", ""), &meeting_at("head", Some(3)));
    assert_eq!(by_flags, "unnamed workers-1 ?/3 0/?/? meets at head");
}

#[test]
fn the_first_pod_knows_its_name_without_dns() {
    let c10d = "torchrun --nnodes=2 --rdzv-backend=c10d --rdzv-endpoint=train-1.train t";
    check(pod("train-1", c10d, ""), "torchrun-none-29400 train-1 ?/2 0/?/? hosts train-1.train");
    check(
        pod("train-10", c10d, ""),
        "torchrun-none-29400 train-10 ?/2 0/?/? meets at train-1.train",
    );
}

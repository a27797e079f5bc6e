//! What is different inside a Kubernetes pod.

use std::{env, path::Path};

use railcheck_model::{Device, Pod, validate_node_name};

/// The names under which manifests usually pass `spec.nodeName`.
const NODE_NAMES: [&str; 4] = ["NODE_NAME", "K8S_NODE_NAME", "KUBE_NODE_NAME", "MY_NODE_NAME"];

fn is_pod() -> bool {
    env::var_os("KUBERNETES_SERVICE_HOST").is_some()
}

/// A Slurm that itself runs in pods sets its jobs' limits and places, so those do not count.
pub(crate) fn jobs_pod() -> Option<Pod> {
    let mut names = NODE_NAMES.iter().filter_map(|name| env::var(name).ok());
    let node = names.find(|name| validate_node_name(name).is_ok()).map(Into::into);
    (is_pod() && env::var_os("SLURM_JOB_ID").is_none()).then_some(Pod { node })
}

/// A daemon's pod that was given no RDMA device cannot tell whether a job's pod could open one.
pub(crate) fn excuse_withheld(devices: &mut [Device]) {
    if is_pod() && !Path::new("/dev/infiniband").exists() {
        devices.iter_mut().for_each(|device| device.unusable = None);
    }
}

//! What is different inside a Kubernetes pod.

use std::{env, path::Path};

use railcheck_model::{Device, Pod, validate_node_name};

use crate::rdma::verbs_file;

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

/// A daemon's pod that was not given a device cannot tell whether a job's pod could open it.
pub(crate) fn excuse_withheld(devices: &mut [Device]) {
    for device in devices.iter_mut().filter(|device| device.unusable.is_some() && is_pod()) {
        let files = [verbs_file(&device.name), Some(Path::new("/dev").join(&device.name))];
        if !files.iter().flatten().any(|file| file.exists()) {
            device.unusable = None;
        }
    }
}

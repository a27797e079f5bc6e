//! A pod of an Indexed Job or a JobSet. Kubernetes sets only its index; the manifest passes the
//! rest as `RAILCHECK_*` variables.

use super::{Enclosure, Launch, job_id};
use crate::{Error, Surroundings};

pub(crate) const NAMESPACE: &str = "Kubernetes namespace";
pub(crate) const NAMESPACE_FILE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";

pub(super) fn detect(around: &Surroundings) -> Result<Option<Launch>, Error> {
    let Some(index) = around.number("JOB_COMPLETION_INDEX")? else { return Ok(None) };
    // The pod's hostname is JOB-INDEX, unless it shares its host's network.
    let job = around.hostname.strip_suffix(&format!("-{index}"));
    Ok(Some(Launch {
        job: job.and_then(|job| job_id(format_args!("kubernetes-{job}"))),
        id_may_repeat: true,
        node_rank: Some(index),
        ..Launch::by("Kubernetes")
    }))
}

/// Names of Jobs and pods repeat from one namespace to the next.
pub(super) fn namespace(around: &Surroundings) -> Option<Enclosure> {
    let id = format!("namespace-{}", around.namespace.as_ref()?.trim());
    Some(Enclosure::allocation(NAMESPACE, &id, None))
}

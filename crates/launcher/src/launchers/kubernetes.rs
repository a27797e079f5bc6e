//! A pod of an Indexed Job or a JobSet. Kubernetes sets only its index; the manifest passes the
//! rest as `RAILCHECK_*` variables.

use super::{Launch, job_id};
use crate::{Error, Surroundings};

pub(super) fn detect(around: &Surroundings) -> Result<Option<Launch>, Error> {
    let Some(index) = around.number("JOB_COMPLETION_INDEX")? else { return Ok(None) };
    // The pod's hostname is JOB-INDEX, unless it shares its host's network.
    let job = around.hostname.strip_suffix(&format!("-{index}"));
    Ok(Some(Launch {
        job: job.and_then(|job| job_id(format_args!("kubernetes-{job}"))),
        node_rank: Some(index),
        ..Launch::by("Kubernetes")
    }))
}

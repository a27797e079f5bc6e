//! Flux, which names no host in a task's variables.

use super::{Launch, job_id};
use crate::{Error, Surroundings};

pub(super) fn detect(around: &Surroundings) -> Result<Option<Launch>, Error> {
    let flux = Launch::by("Flux");
    let Some(job) = around.text("FLUX_JOB_ID") else {
        return Ok(around.text("FLUX_ENCLOSING_ID").map(|_| flux.script(None)));
    };
    // An id is unique only within one instance, and instances nest.
    let path = around.text("FLUX_JOB_ID_PATH").unwrap_or(job);
    Ok(Some(Launch {
        job: job_id(format_args!("flux-{}", path.trim_start_matches('/'))),
        node_count: around.count("FLUX_JOB_NNODES")?,
        local_rank: around.number("FLUX_TASK_LOCAL_ID")?,
        ..flux
    }))
}

//! A SageMaker training job, whose toolkit starts the entry point once on each host.

use itertools::Itertools;

use super::Launch;
use crate::{Surroundings, command::Call};

pub(super) fn detect(call: &Call, _: &Surroundings) -> Option<Launch> {
    // A JSON list of host names, which need no escapes.
    let hosts = call.variable("SM_HOSTS")?.split(['[', ']', ',', '"', ' ']);
    let hosts = hosts.filter(|host| !host.is_empty()).collect_vec();
    let own = call.variable("SM_CURRENT_HOST")?;
    let rank = hosts.iter().position(|host| *host == own)?.to_string();
    let count = hosts.len().to_string();
    let launch = Launch::placed("SageMaker", Some(&count), Some(&rank), Some(hosts[0]), None);
    let name = call.variable("TRAINING_JOB_NAME").unwrap_or("job");
    Some(Launch { node: Some(own.into()), ..launch.named(name) })
}

//! A pod of a Kubernetes LeaderWorkerSet.

use super::Launch;
use crate::{Surroundings, command::Call};

pub(super) fn detect(call: &Call, around: &Surroundings) -> Option<Launch> {
    let (leader, size) = (call.variable("LWS_LEADER_ADDRESS")?, call.variable("LWS_GROUP_SIZE")?);
    let group = leader.split('.').next()?;
    // Early releases set no index, but a worker's name is its leader's with the index after it.
    let in_name = match around.hostname.strip_prefix(group) {
        Some("") => Some("0"),
        rest => rest.and_then(|rest| rest.strip_prefix('-')),
    };
    let rank = call.variable("LWS_WORKER_INDEX").or(in_name);
    Some(Launch::placed("LeaderWorkerSet", Some(size), rank, Some(leader), None).named(group))
}

//! The `run` section of a SkyPilot task, which runs once on each node.

use super::Launch;
use crate::{Surroundings, command::Call};

pub(super) fn detect(call: &Call, _: &Surroundings) -> Option<Launch> {
    let rank = call.variable("SKYPILOT_NODE_RANK")?;
    let mut addresses = call.variable("SKYPILOT_NODE_IPS")?.split_whitespace();
    let count = addresses.clone().count().to_string();
    let launch = Launch::placed("SkyPilot", Some(&count), Some(rank), addresses.next(), None);
    Some(launch.named(call.variable("SKYPILOT_TASK_ID").unwrap_or("task")))
}

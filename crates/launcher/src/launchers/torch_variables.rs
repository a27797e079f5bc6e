//! A rank that is started by hand or by a platform, with the variables that PyTorch reads.

use super::Launch;
use crate::{Surroundings, command::Call};

/// Nothing says which ranks share a node, so each joins for itself. And the size proves no peer:
/// a lone process may be about to start the others.
pub(super) fn detect(call: &Call, _: &Surroundings) -> Option<Launch> {
    let (rank, size) = (call.variable("RANK")?, call.variable("WORLD_SIZE")?);
    let host = call.variable("MASTER_ADDR")?;
    let size = Some(size).filter(|_| !is_local(call));
    let launch =
        Launch::placed("PyTorch", size, Some(rank), Some(host), call.variable("MASTER_PORT"));
    Some(Launch { waits_at: None, ..launch })
}

/// Whether the variables leave no room for a rank on another node.
pub(super) fn is_local(call: &Call) -> bool {
    let is_loopback = |host: &str| {
        host.eq_ignore_ascii_case("localhost")
            || host.parse::<std::net::IpAddr>().is_ok_and(|address| address.is_loopback())
    };
    let local_size = ["LOCAL_WORLD_SIZE", "LOCAL_SIZE"].iter().find_map(|name| call.variable(name));
    call.variable("MASTER_ADDR").is_none_or(is_loopback)
        || local_size.is_some() && local_size == call.variable("WORLD_SIZE")
}

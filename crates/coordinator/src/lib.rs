//! Holds agents' inventories, runs rendezvous, and issues verdicts.
//!
//! A [`Service`] serves connections for as long as the process lives. All state that a standby
//! must not act on is made by [`Service::lead`], and dropped when the leadership ends.

mod access;
mod check;
mod connections;
mod decide;
mod embedded;
mod health;
mod listen;
mod overview;
mod peer;
mod probing;
mod quota;
mod record;
mod refusal;
mod registry;
mod rendezvous;
mod replay;
mod service;
mod sessions;
pub mod store;
mod surveyed;

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

pub use access::{
    Access, BoundToken, Munge, Site, SiteFiles, TokenReviewer, munge_user, parse_tokens,
};
pub use embedded::Embedded;
pub use health::Standard;
pub use listen::{bind, bind_everywhere, listen, raise_descriptor_limit};
pub use overview::serve_pages;
use railcheck_api::Status;
use railcheck_model::{Text, hostlist};
pub use record::{Inputs, JobKey, Record};
pub use refusal::refuse_unreached;
pub use replay::Replay;
pub use service::Service;

const HEARTBEAT: Duration = Duration::from_secs(5);
const LEASE: Duration = Duration::from_secs(15);

/// The part of a caller's time in which to decide. The rest is for storing and sending.
fn time_to_decide(timeout: Duration) -> Duration {
    timeout - (timeout / 10).min(Duration::from_secs(2))
}

fn expand_nodes(list: &str) -> Result<Vec<Text>, Status> {
    hostlist::expand(list).map_err(|error| Status::invalid_argument(format!("nodes: {error}")))
}

/// A panic in one call must not stop every later one.
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

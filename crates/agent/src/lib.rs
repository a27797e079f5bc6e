//! A node's side of the protocol: as a service that publishes to a coordinator, and as a member of one
//! job's round. Both publish an inventory and answer requests in the same way.

mod fallback;
mod member;
mod publish;
mod responder;
pub mod siblings;
mod source;
mod streams;

use std::time::Duration;

pub use fallback::{Fallback, Met, join_with_fallback};
pub use member::{Event, JoinError, Receipt, TIME_TO_CONFIRM, join};
pub use publish::publish;
pub use source::Source;

/// A random part of `most`, so that nodes that lost a coordinator together do not return together.
fn jitter(most: Duration) -> Duration {
    most.mul_f64(fastrand::f64())
}

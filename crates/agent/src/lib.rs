//! A node's side of the protocol: as a service that attends a coordinator, and as a member of one
//! job's round. Both publish an inventory and answer requests in the same way.

mod attend;
mod member;
mod responder;
pub mod siblings;
mod source;

use std::time::Duration;

pub use attend::attend;
pub use member::{Event, JoinError, Receipt, join};
pub use source::Source;

/// A random part of `most`, so that nodes that lost a coordinator together do not return together.
fn jitter(most: Duration) -> Duration {
    most.mul_f64(fastrand::f64())
}

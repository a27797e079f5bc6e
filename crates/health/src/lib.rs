//! Judges one node. No IO, clock or sentences: `railcheck health`, the agent and the coordinator
//! bring the readings, and each has its own way to tell the result.

mod history;
mod judge;
mod layout;
mod rails;
#[cfg(test)]
mod tests;
mod usage;

pub use history::CounterHistory;
pub use judge::judge;
pub use layout::{Layout, write_layout};
pub use rails::{Rails, rails};

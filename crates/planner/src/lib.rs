//! The decision. A pure function: no IO, no clock, and the order of its inputs does not matter.

mod alternative;
mod components;
mod decision;
mod fabric;
mod ip;
mod issue;
mod job;
mod libraries;
mod note;
mod probing;
mod scope;
mod tally;
mod transport;

use railcheck_model::{
    Inventory, Outcome, Policy, ProbeMode,
    probe::{Probe, ProbeResult},
};

use crate::{job::Job, probing::Known};

/// What to do next for live nodes.
#[derive(Debug)]
pub enum Step {
    /// Test these paths, and ask again with the results as one more pass.
    Probe(Vec<Probe>),
    Decided(Box<Outcome>),
}

/// The verdict by inference alone. The inventories are valid, of distinct nodes, and at least one.
pub fn plan(inventories: &[&Inventory], policy: &Policy) -> Outcome {
    let known = Known::default();
    let job = Job::new(job::in_order(inventories), policy, &known);
    issue::issue(&job, decision::decide(&job, false))
}

/// The next step for live nodes, given the results of each pass of probes so far.
/// Asks for at most three passes.
pub fn next_step(inventories: &[&Inventory], policy: &Policy, passes: &[Vec<ProbeResult>]) -> Step {
    if policy.probe == ProbeMode::Off || inventories.len() == 1 {
        return Step::Decided(Box::new(plan(inventories, policy)));
    }
    probing::next_step(&job::in_order(inventories), policy, passes)
}

//! The decision. A pure function: no IO, no clock, and the order of its inputs does not matter.
//!
//! It asks what the job would do alone, what in that is known to be broken, and what least change
//! mends it. `draft.rs` runs the steps, and `docs/planner.md` says what each decides.

mod baseline;
mod causes;
mod components;
mod draft;
mod guard;
mod meeting;
mod outcome;
mod probing;
mod rails;
mod scope;
mod selection;
mod settings;
mod severity;
mod survey;
mod tally;

use std::collections::BTreeMap;

pub use probing::Step;
use railcheck_model::{
    Decision, Inventory, Library, LibraryShare, Mismatch, Policy, ProbeMode, hostlist,
    probe::ProbeResult,
};

use crate::{draft::Draft, outcome::ProbeEvidence, survey::Probed};

fn in_order<'a>(inventories: &[&'a Inventory]) -> Vec<&'a Inventory> {
    let mut nodes = inventories.to_vec();
    nodes.sort_by_cached_key(|inventory| hostlist::sort_key(&inventory.node));
    nodes
}

/// The decision by inference alone. The inventories are valid, of distinct nodes, and at least one.
pub fn plan(inventories: &[&Inventory], policy: &Policy) -> Decision {
    let (nodes, probed) = (in_order(inventories), Probed::default());
    outcome::decide(&Draft::of(&nodes, policy, &probed), &ProbeEvidence::default())
}

/// What the baseline finds wrong with a library that is left to itself. The tests compare it with
/// what the real library does.
pub fn fault_alone(inventories: &[&Inventory], library: Library) -> Option<Mismatch> {
    let policy = Policy { libs: [library].into(), ..Policy::default() };
    let (nodes, probed) = (in_order(inventories), Probed::default());
    let alone = &Draft::of(&nodes, &policy, &probed).baseline.libraries[&library].meeting;
    alone.failure().or(alone.risk)
}

/// The next step for live nodes, given the results of each pass of probes so far. A healthy job
/// takes one pass.
pub fn next_step(inventories: &[&Inventory], policy: &Policy, passes: &[Vec<ProbeResult>]) -> Step {
    if policy.probe == ProbeMode::Off || inventories.len() == 1 {
        return Step::Decided(Box::new(plan(inventories, policy)));
    }
    probing::next_step(&in_order(inventories), policy, passes)
}

/// What each library gets on nodes whose variables can no longer change, given the probes so far.
/// One that fails, or may, is left out.
pub fn shares_alone(
    inventories: &[&Inventory],
    policy: &Policy,
    passes: &[Vec<ProbeResult>],
) -> BTreeMap<Library, LibraryShare> {
    probing::shares_alone(&in_order(inventories), policy, passes)
}

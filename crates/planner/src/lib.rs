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
    Decision, Inventory, Library, LibraryShare, Mismatch, Policy, ProbeMode, probe::ProbeResult,
};
use railcheck_workers::Workers;
pub use survey::{Job, Outline};

use crate::{draft::Draft, outcome::ProbeEvidence, survey::Probed};

impl Job<'_> {
    /// The decision by inference alone.
    pub fn plan(&self, policy: &Policy) -> Decision {
        outcome::decide(&Draft::of(self, policy, &Probed::default()), &ProbeEvidence::default())
    }

    /// The next step for live nodes, given the results of each pass of probes so far. A healthy job
    /// takes one pass.
    pub fn next_step(&self, policy: &Policy, passes: &[Vec<ProbeResult>]) -> Step {
        if policy.probe == ProbeMode::Off || self.nodes.len() == 1 {
            return Step::Decided(Box::new(self.plan(policy)));
        }
        probing::next_step(self, policy, passes)
    }
}

/// For inventories that have no outlines yet.
pub fn with_job<T>(inventories: &[&Inventory], work: impl FnOnce(&Job<'_>) -> T) -> T {
    let outlines = Workers::for_nodes(inventories.len()).map(inventories, |node| Outline::of(node));
    work(&Job::of(inventories.iter().copied().zip(&outlines)))
}

/// As [`Job::plan`].
pub fn plan(inventories: &[&Inventory], policy: &Policy) -> Decision {
    with_job(inventories, |job| job.plan(policy))
}

/// As [`Job::next_step`].
pub fn next_step(inventories: &[&Inventory], policy: &Policy, passes: &[Vec<ProbeResult>]) -> Step {
    with_job(inventories, |job| job.next_step(policy, passes))
}

/// What the baseline finds wrong with a library that is left to itself. The tests compare it with
/// what the real library does.
pub fn fault_alone(inventories: &[&Inventory], library: Library) -> Option<Mismatch> {
    let (policy, probed) =
        (Policy { libs: [library].into(), ..Policy::default() }, Probed::default());
    with_job(inventories, |job| {
        let alone = &Draft::of(job, &policy, &probed).baseline.libraries[&library].meeting;
        alone.failure().or(alone.risk)
    })
}

/// What each library gets on nodes whose variables can no longer change, given the probes so far.
/// One that fails, or may, is left out.
pub fn shares_alone(
    inventories: &[&Inventory],
    policy: &Policy,
    passes: &[Vec<ProbeResult>],
) -> BTreeMap<Library, LibraryShare> {
    with_job(inventories, |job| probing::shares_alone(job, policy, passes))
}

//! Which paths to test, whom to blame, and what the results change.
//!
//! The planner keeps no state, so each step replays the passes so far.

mod blame;
mod conclusion;
mod known;
mod lane;
mod record;
mod schedule;
mod trial;

pub(crate) use known::Known;
pub(crate) use lane::{Lane, lanes_of};
use railcheck_model::{Inventory, Policy, probe::ProbeResult};

use self::trial::Trial;
use crate::{Step, decision::decide, issue::issue, job::Job};

const MOST_PASSES: usize = 3;

pub(crate) fn next_step(
    nodes: &[&Inventory],
    policy: &Policy,
    passes: &[Vec<ProbeResult>],
) -> Step {
    let decide_with = |known: &Known| decide(&Job::new(nodes.to_vec(), policy, known), true);
    let mut known = Known::default();
    let mut decision = decide_with(&known);
    let mut trial = Trial::new(nodes, policy.probe);
    trial.follow(std::mem::take(&mut decision.lanes));
    for results in passes.iter().take(MOST_PASSES) {
        trial.absorb(results);
        let learnt = trial.conclude();
        if learnt != known {
            known = learnt;
            decision = decide_with(&known);
            trial.follow(std::mem::take(&mut decision.lanes));
        }
    }
    let probes = if passes.len() < MOST_PASSES { trial.next_probes() } else { Vec::new() };
    if !probes.is_empty() {
        return Step::Probe(probes);
    }
    let job = Job::new(nodes.to_vec(), policy, &known);
    trial.attest(&job, &mut decision);
    Step::Decided(Box::new(issue(&job, decision)))
}

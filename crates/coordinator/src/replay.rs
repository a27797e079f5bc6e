//! Gives a stored verdict again, from its inventories.

use std::collections::HashSet;

use railcheck_api::history::ProbeLog;
use railcheck_model::{
    Code, Finding, Inventory, Outcome, Policy, ProbeMode,
    probe::{Observation, ProbeResult},
};
use railcheck_planner::{Step, with_job};
use serde::{Deserialize, Serialize};

use crate::{check::overrule, decide::next_step, refusal::refuse};

/// All that a verdict rested on, but the inventories.
#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replay {
    pub policy: Policy,
    #[serde(skip_serializing_if = "Option::is_none")]
    probes: Option<ProbeLog>,
    #[serde(skip_serializing_if = "Option::is_none")]
    membership: Option<Membership>,
}

/// Who was absent or contradicted the others, which no inventory shows.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Membership {
    node_count: usize,
    errors: Vec<Finding>,
    /// Whether the verdict also told what was found on the nodes that were there.
    planned: bool,
}

impl Replay {
    pub fn of(outcome: Outcome, probes: Option<ProbeLog>) -> Self {
        let Outcome { policy, findings, node_count, alternative, reasons, .. } = outcome;
        let (errors, others): (Vec<_>, Vec<_>) = findings
            .into_iter()
            .partition(|finding| matches!(finding.code, Code::NodeMissing | Code::JobMismatch));
        let planned = !others.is_empty() || alternative.is_some() || !reasons.is_empty();
        let membership = (!errors.is_empty()).then_some(Membership { node_count, errors, planned });
        Self { policy, probes, membership }
    }

    /// The verdict for these nodes, which need not be all of the round's, or only those.
    pub fn outcome(self, inventories: &[&Inventory]) -> Outcome {
        let Self { policy, probes, membership } = self;
        let plan = || plan(inventories, &policy, probes);
        match membership {
            None => plan(),
            Some(Membership { node_count, errors, planned: true }) => {
                overrule(plan(), errors, node_count)
            }
            Some(Membership { node_count, errors, .. }) => refuse(&policy, node_count, errors),
        }
    }
}

fn plan(inventories: &[&Inventory], policy: &Policy, probes: Option<ProbeLog>) -> Outcome {
    let mut log = probes.filter(|_| policy.probe != ProbeMode::Off);
    let names: HashSet<_> = inventories.iter().map(|inventory| &inventory.node).collect();
    for pass in log.iter_mut().flat_map(|log| &mut log.passes) {
        pass.retain(|result| result.probe.ends.iter().all(|end| names.contains(&end.node)));
    }
    with_job(inventories, |job| {
        loop {
            // With another policy, or as a newer version, the planner may ask for more.
            let unmade = match next_step(job, policy, log.as_ref()) {
                Step::Decided(decision) => return railcheck_report::outcome(*decision),
                Step::Probe(probes) => vec![probes],
                Step::Measure(rounds) => rounds,
            };
            let not_run = || Observation::NotRun("the stored round did not test this path".into());
            let result = |probe| ProbeResult::untimed(probe, [not_run(), not_run()]);
            let passes = unmade.into_iter().map(|probes| probes.into_iter().map(result).collect());
            log.get_or_insert_default().passes.extend(passes);
        }
    })
}

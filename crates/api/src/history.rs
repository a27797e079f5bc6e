//! Past rounds, as callers ask for them.

use std::time::Duration;

use railcheck_model::{Inventory, Outcome, Text, Transport, Verdict, hostlist, probe::ProbeResult};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum RoundKind {
    Join,
    Check,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RoundSummary {
    pub principal: Text,
    pub job: Text,
    pub kind: RoundKind,
    pub round: u64,
    /// Since the Unix epoch.
    pub decided_at: Duration,
    pub verdict: Verdict,
    pub node_count: usize,
    pub transport: Option<Transport>,
    pub codes: Vec<Text>,
    /// A host list. A stored summary lacks one that is long, or that railcheck 0.1.0 wrote.
    pub nodes: Option<Text>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RoundQuery {
    pub job: Text,
    pub round: Option<u64>,
    pub principal: Option<Text>,
    pub with_inventories: bool,
    pub with_probes: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PastRound {
    pub outcome: Outcome,
    pub inventories: Vec<Inventory>,
    /// Absent if the round was decided by inference alone.
    pub probes: Option<ProbeLog>,
}

/// What a round's probes found.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ProbeLog {
    pub passes: Vec<Vec<ProbeResult>>,
}

impl RoundSummary {
    /// Absent if its nodes are not known.
    pub fn includes(&self, node: &str) -> Option<bool> {
        let nodes = hostlist::expand(self.nodes.as_ref()?).ok()?;
        Some(nodes.iter().any(|own| own == node))
    }

    /// Whether the round is of this principal and this job, where they are given.
    pub fn matches(&self, principal: &Option<Text>, job: &Option<Text>) -> bool {
        principal.iter().all(|given| *given == self.principal)
            && job.iter().all(|given| *given == self.job)
    }
}

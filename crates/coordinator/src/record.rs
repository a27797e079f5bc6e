//! A closed round.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use itertools::Itertools;
use railcheck_api::{
    history::{ProbeLog, RoundKind, RoundSummary},
    protocol::{NodeVerdict, Nonce},
};
use railcheck_model::{Code, Inventory, Outcome, Severity, SplitOutcome, Text, hostlist};

/// Summaries are read a thousand at a time, and a page of them must fit one of etcd's answers.
const LONGEST_LIST_IN_A_SUMMARY: usize = 1024;

/// Whose rounds these are.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobKey {
    pub principal: Text,
    pub job: Text,
    pub kind: RoundKind,
}

/// All that is needed to give any member its verdict again.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Record {
    pub key: JobKey,
    pub round: u64,
    /// Since the Unix epoch.
    pub decided_at: Duration,
    pub outcome: Outcome,
    /// Each with its node, and the first shows the report. A check has one, with its nodes' digest.
    pub members: Vec<(Nonce, Text)>,
}

/// What a verdict rests on, besides its policy.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Inputs {
    pub inventories: Vec<Arc<Inventory>>,
    /// Absent if it was decided by inference alone.
    pub probes: Option<Arc<ProbeLog>>,
}

impl Record {
    pub(crate) fn new(
        key: JobKey,
        round: u64,
        outcome: Outcome,
        members: Vec<(Nonce, Text)>,
    ) -> Self {
        let outcome = Outcome { job: Some(key.job.clone()), round: Some(round), ..outcome };
        Self { key, round, decided_at: since_epoch(), outcome, members }
    }

    pub(crate) fn summary(&self) -> RoundSummary {
        let loud =
            self.outcome.findings.iter().filter(|finding| finding.severity != Severity::Info);
        RoundSummary {
            principal: self.key.principal.clone(),
            job: self.key.job.clone(),
            kind: self.key.kind,
            round: self.round,
            decided_at: self.decided_at,
            verdict: self.outcome.verdict,
            node_count: self.outcome.node_count,
            transport: self.outcome.plan.as_ref().map(|plan| plan.transport),
            codes: loud.map(|finding| finding.code.as_str().into()).unique().collect(),
            nodes: Some(self.nodes()).filter(|list| list.len() <= LONGEST_LIST_IN_A_SUMMARY),
        }
    }

    /// As a host list, absent ones included.
    pub(crate) fn nodes(&self) -> Text {
        let Outcome { plan, reasons, findings, .. } = &self.outcome;
        if let Some(plan) = plan {
            return hostlist::fold(plan.nodes.iter().map(|node| node.name.as_str())).into();
        }
        let joined = self.members.iter().filter(|_| self.key.kind == RoundKind::Join);
        let planned = reasons.iter().flat_map(|group| &group.nodes);
        let blamed = findings.iter().flat_map(|finding| &finding.nodes);
        let all = joined.map(|(_, node)| node).chain(planned).chain(blamed);
        hostlist::fold(all.map(Text::as_str)).into()
    }

    pub(crate) fn log(&self) {
        crate::overview::count_verdict(&self.outcome);
        let RoundSummary { principal, job, round, verdict, node_count, codes, .. } = self.summary();
        let (job, findings) = (job.as_str(), codes.join(","));
        tracing::info!(%principal, job, round, nodes = node_count, findings, "{verdict}");
    }
}

pub(crate) fn since_epoch() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

/// A record, laid out so that each member's copy costs the same in a job of any size.
#[derive(Debug)]
pub(crate) struct Issued {
    pub(crate) round: u64,
    outcome: SplitOutcome,
    members: HashMap<Nonce, Text>,
    nodes: HashSet<Text>,
    reporter: Option<Nonce>,
}

impl From<Record> for Issued {
    fn from(record: Record) -> Self {
        Self {
            round: record.round,
            outcome: record.outcome.split(),
            reporter: record.members.first().map(|(nonce, _)| *nonce),
            nodes: record.members.iter().map(|(_, node)| node.clone()).collect(),
            members: record.members.into_iter().collect(),
        }
    }
}

impl Issued {
    pub(crate) fn nonces(&self) -> impl Iterator<Item = Nonce> {
        self.members.keys().copied()
    }

    pub(crate) fn has(&self, nonce: Nonce) -> bool {
        self.members.contains_key(&nonce)
    }

    pub(crate) fn is_refusal(&self) -> bool {
        self.outcome.shared.plan.is_none()
    }

    /// What to tell a node that this round waited for in vain.
    pub(crate) fn missed_by(&self, node: &str) -> Option<Text> {
        let waited =
            self.outcome.shared.findings.iter().any(|finding| finding.code == Code::NodeMissing);
        let note = || format!("round {} of this job was refused before {node} joined", self.round);
        (waited && !self.nodes.contains(node)).then(|| note().into())
    }

    pub(crate) fn verdict_for(&self, nonce: Nonce) -> NodeVerdict {
        let mut outcome = match self.members.get(&nonce) {
            Some(node) => self.outcome.for_node(node),
            None => self.outcome.shared.clone(),
        };
        let reports = self.reporter == Some(nonce);
        if reports {
            outcome.bandwidth.clone_from(&self.outcome.bandwidth);
        }
        NodeVerdict { outcome, reports }
    }
}

//! A finding while it is being written, with nodes by index.

use std::{cmp::Reverse, collections::BTreeMap};

use itertools::Itertools;
use railcheck_model::{Code, Deny, Finding, Policy, Severity};

use crate::job::Job;

const EVIDENCE_LINES: usize = 6;

#[derive(Clone)]
pub(crate) struct Note {
    pub(crate) code: Code,
    pub(crate) severity: Severity,
    pub(crate) nodes: Vec<usize>,
    /// The job might do better without these nodes.
    pub(crate) is_costly: bool,
    /// No plan exists, so `--allow` cannot waive it.
    is_final: bool,
    message: String,
    evidence: Vec<String>,
    remedy: Option<String>,
}

impl Note {
    pub(crate) fn info(code: Code, mut nodes: Vec<usize>, message: String) -> Self {
        nodes.sort_unstable();
        nodes.dedup();
        Self {
            code,
            severity: Severity::Info,
            nodes,
            is_costly: false,
            is_final: false,
            message,
            evidence: Vec::new(),
            remedy: None,
        }
    }

    pub(crate) fn warning(
        code: Code,
        nodes: Vec<usize>,
        message: String,
        remedy: impl Into<String>,
    ) -> Self {
        Self {
            severity: Severity::Warning,
            remedy: Some(remedy.into()),
            ..Self::info(code, nodes, message)
        }
    }

    pub(crate) fn at(self, severity: Severity) -> Self {
        Self { severity, ..self }
    }

    /// Makes this an error that nothing waives.
    pub(crate) fn fatal(self) -> Self {
        Self { severity: Severity::Error, is_final: true, is_costly: true, ..self }
    }

    pub(crate) fn costly(self) -> Self {
        Self { is_costly: true, ..self }
    }

    /// Adds what was seen on each node, with the nodes that show the same on one line.
    pub(crate) fn seen(
        mut self,
        job: &Job,
        rows: impl IntoIterator<Item = (usize, String)>,
    ) -> Self {
        let mut groups: BTreeMap<String, Vec<usize>> = BTreeMap::new();
        for (node, text) in rows {
            groups.entry(text).or_default().push(node);
        }
        let is_blamed = |nodes: &[usize]| self.nodes.binary_search(&nodes[0]).is_ok();
        let mut groups = groups.into_iter().collect_vec();
        groups.sort_by_key(|(_, nodes)| (!is_blamed(nodes), Reverse(nodes.len()), nodes[0]));
        let shown = if groups.len() > EVIDENCE_LINES { EVIDENCE_LINES - 1 } else { groups.len() };
        let rest = groups.split_off(shown).into_iter().flat_map(|(_, nodes)| nodes).collect_vec();
        let lines = groups.iter().map(|(text, nodes)| format!("{}  {text}", job.who(nodes)));
        self.evidence.extend(lines);
        if !rest.is_empty() {
            self.evidence.push(format!("{}  not shown", job.who(&rest)));
        }
        self
    }

    /// As [`Self::seen`], for each blamed node.
    pub(crate) fn seen_on_each(self, job: &Job, describe: impl Fn(usize) -> String) -> Self {
        let rows = self.nodes.iter().map(|&node| (node, describe(node))).collect_vec();
        self.seen(job, rows)
    }

    /// As [`Self::seen`], for every node of the job.
    pub(crate) fn seen_on_all(self, job: &Job, describe: impl Fn(usize) -> String) -> Self {
        self.seen(job, job.all().map(|node| (node, describe(node))))
    }

    /// What seems to be missing from a node may only have been unreadable.
    pub(crate) fn with_gaps(self, job: &Job) -> Self {
        let is_about_absence = matches!(
            self.code,
            Code::NoCommonNetwork | Code::MixedFabric | Code::RailMissing | Code::GidUnusable
        );
        let nodes = self.nodes.iter().filter(|_| is_about_absence);
        let gaps =
            nodes.flat_map(|&node| job.nodes[node].gaps.iter().take(2).map(move |it| (node, it)));
        let rows = gaps
            .map(|(node, it)| (node, format!("could not read {}: {}", it.what, it.why)))
            .collect_vec();
        self.seen(job, rows)
    }

    pub(crate) fn extend_remedy(&mut self, more: &str) {
        self.remedy.get_or_insert_default().push_str(more);
    }

    /// Applies `--allow` and `--deny`.
    pub(crate) fn judge(&mut self, policy: &Policy) {
        let is_denied = policy.deny.contains(&Deny::Code(self.code));
        if self.is_final {
            return;
        }
        if policy.allow.contains(&self.code) && !is_denied {
            self.severity = Severity::Info;
        } else if self.severity != Severity::Error
            && (is_denied
                || self.severity == Severity::Warning && policy.deny.contains(&Deny::Warnings))
        {
            self.severity = Severity::Error;
            self.is_costly = true;
            let separator = if self.remedy.is_some() { "; " } else { "" };
            self.extend_remedy(&format!("{separator}without --deny, this would not stop the job"));
        }
    }

    pub(crate) fn into_finding(self, job: &Job) -> Finding {
        Finding {
            code: self.code,
            severity: self.severity,
            nodes: self.nodes.iter().map(|&node| job.name(node).into()).collect(),
            more_nodes: 0,
            message: self.message,
            evidence: self.evidence,
            remedy: self.remedy,
        }
    }
}

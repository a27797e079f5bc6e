//! A finding, while it is being put together.

use std::hash::Hash;

use itertools::Itertools;
use railcheck_model::{Code, Finding, LikelyCause, Severity, Text, hostlist};

use super::wording::Wording;

const MOST_EVIDENCE: usize = 6;

pub(super) struct Suspect {
    pub(super) cause: LikelyCause,
    pub(super) next: Option<&'static str>,
}

impl Suspect {
    /// A host with no name is left out.
    pub(super) fn new<'a>(
        wording: &Wording,
        severity: Severity,
        hosts: impl IntoIterator<Item = &'a str>,
        evidence: Vec<String>,
    ) -> Self {
        let named = hosts.into_iter().filter(|name| !name.is_empty()).unique();
        let nodes = named.sorted_by(|a, b| hostlist::compare(a, b)).collect_vec();
        let message = match nodes.is_empty() {
            true => wording.message.into(),
            false => format!("on {}, {}", hostlist::brief(nodes.iter().copied()), wording.message),
        };
        let finding = Finding {
            code: wording.code,
            severity,
            nodes: nodes.into_iter().map(Text::from).collect(),
            more_nodes: 0,
            message,
            evidence,
            remedy: Some(wording.remedy.into()),
        };
        let could_also_be = wording.could_also_be.to_vec();
        Self { cause: LikelyCause { finding, could_also_be }, next: wording.next }
    }

    pub(super) fn code(&self) -> Code {
        self.cause.finding.code
    }

    /// A peer that is gone is more often the result of another fault than its cause.
    pub(super) fn may_be_echo(&self) -> bool {
        self.code() == Code::NodeMissing
    }

    /// It ended a rank, and nothing else leaves its lines.
    pub(super) fn is_sure(&self) -> bool {
        let LikelyCause { finding, could_also_be } = &self.cause;
        finding.severity == Severity::Error && could_also_be.is_empty() && !self.may_be_echo()
    }

    /// Whether a fault of this code would have left this one's lines.
    pub(super) fn is_explained_by(&self, code: Code) -> bool {
        self.code() == code || self.cause.could_also_be.contains(&code)
    }
}

impl From<Finding> for Suspect {
    fn from(finding: Finding) -> Self {
        Self { cause: LikelyCause { finding, could_also_be: Vec::new() }, next: None }
    }
}

/// Hosts by some value of theirs, the most of them first.
pub(super) struct Groups<'a, T>(pub(super) Vec<(T, Vec<&'a str>)>);

impl<'a, T: Hash + Eq> Groups<'a, T> {
    pub(super) fn of(values: impl IntoIterator<Item = (T, &'a str)>) -> Self {
        let groups = values.into_iter().into_group_map().into_iter();
        let first = |hosts: &[&'a str]| (usize::MAX - hosts.len(), hostlist::sort_key(hosts[0]));
        Self(groups.sorted_by(|a, b| first(&a.1).cmp(&first(&b.1))).collect())
    }

    pub(super) fn differ(&self) -> bool {
        self.0.len() > 1
    }

    /// Those outside the largest group, or all if none is the largest.
    pub(super) fn odd(&self) -> impl Iterator<Item = &'a str> {
        let is_tie = self.differ() && self.0[0].1.len() == self.0[1].1.len();
        self.0.iter().skip(usize::from(!is_tie)).flat_map(|(_, hosts)| hosts).copied()
    }

    pub(super) fn evidence(&self, describe: impl Fn(&T) -> String) -> Vec<String> {
        let list = |hosts: &[&str]| hostlist::brief(hosts.iter().copied());
        let groups = self.0.iter().take(MOST_EVIDENCE);
        let rows = groups.map(|(value, hosts)| (list(hosts), describe(value))).collect_vec();
        let width = rows.iter().map(|(list, _)| list.len()).max().unwrap_or(0);
        rows.into_iter().map(|(list, seen)| format!("{list:width$}  {seen}")).collect()
    }
}

//! What probes have established. It overrules inference, and goes by name, so that it also holds
//! for a job without some of its nodes.

use std::collections::BTreeMap;

use itertools::Itertools;
use railcheck_model::{Code, Text};

use crate::{ip::Attachment, job::Job, note::Note};

/// By node: something about each of its interfaces (as port 0) or RDMA ports.
#[derive(PartialEq)]
pub(super) struct BySite<T>(BTreeMap<Text, Vec<(Text, u8, T)>>);

impl<T> Default for BySite<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Copy> BySite<T> {
    pub(super) fn insert(&mut self, node: &Text, (name, port): (&str, u8), value: T) {
        self.0.entry(node.clone()).or_default().push((name.into(), port, value));
    }

    fn get(&self, node: &str, name: &str, port: u8) -> Option<T> {
        self.0.get(node)?.iter().find(|it| it.0 == name && it.1 == port).map(|it| it.2)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Trouble {
    Unreachable,
    LosesLargePackets,
    Miscabled,
    Detoured,
}

#[derive(Default, PartialEq)]
pub(crate) struct Known {
    pub(super) failed: BySite<()>,
    /// The network that each port is really on. Empty if inference had that right.
    pub(super) networks: BySite<u32>,
    /// Interfaces, one a node, that connect although inference said no.
    pub(super) proven: Vec<BySite<()>>,
    /// By whether it concerns RDMA, and its kind: each node at fault, and what was seen.
    pub(super) troubles: BTreeMap<(bool, Trouble), Vec<(Text, String)>>,
}

impl Known {
    pub(crate) fn has_failed(&self, node: &str, name: &str, port: u8) -> bool {
        self.failed.get(node, name, port).is_some()
    }

    pub(crate) fn corrects_networks(&self) -> bool {
        !self.networks.0.is_empty()
    }

    pub(crate) fn network_of(&self, node: &str, device: &str, port: u8) -> Option<u32> {
        self.networks.get(node, device, port)
    }

    pub(crate) fn proven_networks<'a>(
        &self,
        job: &Job,
        attachments: &[Attachment<'a>],
    ) -> impl Iterator<Item = Vec<Attachment<'a>>> {
        let members = |sites: &BySite<()>| {
            attachments
                .iter()
                .copied()
                .filter(|it| sites.get(job.name(it.node), it.name(), 0).is_some())
                .collect_vec()
        };
        self.proven.iter().map(members).filter(|it| it.len() == job.size())
    }

    /// The findings about interfaces, and those about RDMA ports.
    pub(crate) fn notes(&self, job: &Job) -> (Vec<Note>, Vec<Note>) {
        let note = |(&(is_rdma, trouble), rows): (&(bool, Trouble), &Vec<(Text, String)>)| {
            let rows = rows
                .iter()
                .filter_map(|(name, text)| Some((job.index_of(name)?, text.clone())))
                .collect_vec();
            (!rows.is_empty()).then(|| (is_rdma, trouble.note(job, is_rdma, rows)))
        };
        let (rdma, tcp): (Vec<_>, Vec<_>) =
            self.troubles.iter().filter_map(note).partition(|it| it.0);
        let notes = |list: Vec<(bool, Note)>| list.into_iter().map(|it| it.1).collect();
        (notes(tcp), notes(rdma))
    }
}

impl Trouble {
    fn note(self, job: &Job, is_rdma: bool, rows: Vec<(usize, String)>) -> Note {
        let nodes = rows.iter().map(|it| it.0).sorted_unstable().dedup().collect_vec();
        let who = job.who(&nodes);
        let protocol = if is_rdma { "RDMA" } else { "TCP" };
        let (code, message, remedy) = match self {
            Self::Unreachable => (
                Code::ProbeFailed,
                format!("{who} failed {protocol} probes on a network that should connect"),
                if is_rdma {
                    "check the cable and the switch port, and on RoCE the VLAN and that UDP port 4791 is open"
                } else {
                    "let the nodes reach each other on every TCP port there, both ways, and check the cable and VLAN"
                },
            ),
            Self::LosesLargePackets => (
                Code::MtuMismatch,
                format!(
                    "full-size {protocol} packets are lost to or from {who}, while small ones pass"
                ),
                "raise the MTU of the switch ports on the path, or lower that of every node on that network",
            ),
            Self::Miscabled => (
                Code::RailsCrossed,
                format!("{} ports cabled to another rail than they should be", who.has()),
                "move each cable to its own rail's switch",
            ),
            Self::Detoured => (
                Code::RouteMismatch,
                format!("TCP traffic of {who} takes another interface than the chosen one"),
                "give each interface a subnet of its own, or set arp_ignore=1 and mend the routes",
            ),
        };
        let note = Note::warning(code, nodes, message, remedy).seen(job, rows);
        if self == Self::Detoured { note } else { note.costly() }
    }
}

//! What probes have established. It overrules inference, and goes by name, so that it also holds
//! for a job without some of its nodes.

use std::collections::BTreeMap;

use railcheck_model::{PortFact, PortName, ProbeFailure, Text};

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Probed {
    pub(crate) nodes: BTreeMap<Text, ProbedNode>,
    /// Interfaces, one a node, that connect although inference said no.
    pub(crate) ip_networks: Vec<BTreeMap<Text, Text>>,
    /// Failures of paths that the job would have used, each with its node.
    pub(crate) failures: Vec<(ProbeFailure, Text, PortName, PortFact)>,
}

#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct ProbedNode {
    /// Interfaces and ports that failed. With a GID index, the port's other GIDs may still work.
    pub(crate) failed: Vec<(PortName, Option<u16>)>,
    /// The network that a port is really on, by the GID index that showed it.
    pub(crate) networks: Vec<(PortName, u16, u32)>,
}

impl ProbedNode {
    pub(crate) fn has_failed(&self, name: &str, port: u8, gid: Option<u16>) -> bool {
        self.failed.iter().any(|(own, own_gid)| own.0 == name && own.1 == port && *own_gid == gid)
    }
}

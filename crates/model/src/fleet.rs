//! The nodes that run agents, grouped by what differs.

use std::collections::HashSet;

use serde::Serialize;

use crate::{StandingFault, Text};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Fleet {
    /// The usual ones first, and then the larger.
    pub groups: Vec<NodeGroup>,
    /// The last change of each node that has had one, or all within some time. Newest first.
    pub changes: Vec<NodeChange>,
    /// Of live nodes, the gravest first. Each node with an error is odd.
    pub faults: Vec<StandingFault>,
}

impl Fleet {
    /// Keeps only these nodes. One that the fleet does not know has no live agent.
    pub fn narrow_to(&mut self, names: &[Text]) {
        let wanted: HashSet<_> = names.iter().collect();
        self.changes.retain(|change| wanted.contains(&change.node));
        self.groups.iter_mut().for_each(|group| group.nodes.retain(|node| wanted.contains(node)));
        self.faults.iter_mut().for_each(|fault| fault.nodes.retain(|node| wanted.contains(node)));
        self.faults.retain(|fault| !fault.nodes.is_empty());
        self.groups.retain(|group| group.live);
        let live: HashSet<_> = self.groups.iter().flat_map(|group| &group.nodes).collect();
        let nodes = names.iter().filter(|name| !live.contains(name)).cloned().collect();
        self.groups.push(NodeGroup { nodes, live: false, odd: true, parts: Vec::new() });
        self.groups.retain(|group| !group.nodes.is_empty());
    }

    pub fn odd_nodes(&self) -> impl Iterator<Item = &str> {
        self.groups
            .iter()
            .filter(|group| group.odd)
            .flat_map(|group| &group.nodes)
            .map(Text::as_str)
    }
}

/// Nodes whose ports and interfaces are alike.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct NodeGroup {
    pub nodes: Vec<Text>,
    /// False for the one group of nodes whose agents have lost their lease.
    pub live: bool,
    /// Sick, worse off than declared or than the nodes that they most resemble, or not live.
    pub odd: bool,
    /// What these nodes have. Of odd ones, only what differs.
    pub parts: Vec<Part>,
}

/// Ports or interfaces of a node that are in one state.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Part {
    /// Folded as in a host list.
    pub names: String,
    pub state: String,
    /// Their state on the nodes that an odd one most resembles.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usual: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct NodeChange {
    pub node: Text,
    pub at_unix_seconds: u64,
    pub what: String,
    /// The changes up to this one that came less than an hour apart. Many mean a port that flaps.
    pub streak: u32,
}

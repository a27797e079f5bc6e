//! A verdict, with the plan or the reasons for refusing.

use std::{
    collections::{BTreeMap, HashMap},
    net::IpAddr,
};

use serde::{Deserialize, Serialize};

use crate::{
    Env, FORMAT, Finding, Library, Link, Policy, Rate, Reasons, Shared, Text, speed::PortSpeed,
    spelling::words,
};

/// The most names that a list holds in the copy of a verdict that each node is sent.
const NAMES_SENT_TO_A_NODE: usize = 32;

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The result of a round, or of planning saved inventories.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    pub format: u32,
    pub verdict: Verdict,
    /// The planner's version.
    pub version: Text,
    pub policy: Policy,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub round: Option<u64>,
    /// The size of the job, absent nodes included.
    pub node_count: usize,
    /// The gravest first.
    pub findings: Vec<Finding>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alternative: Option<Alternative>,
    /// Each node is in at most one group. Empty if the round ended before it was planned.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reasons: Vec<Reasons>,
    /// What `--probe bandwidth` measured, by network and then by node.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bandwidth: Vec<PortSpeed>,
    /// Present exactly when agreed.
    #[serde(flatten)]
    pub plan: Option<Plan>,
}

impl Outcome {
    /// An outcome that is agreed if it has a plan, and refused if not.
    pub fn new(
        policy: Policy,
        node_count: usize,
        findings: Vec<Finding>,
        plan: Option<Plan>,
    ) -> Self {
        Self {
            format: FORMAT,
            verdict: if plan.is_some() { Verdict::Agreed } else { Verdict::Refused },
            version: env!("CARGO_PKG_VERSION").into(),
            policy,
            job: None,
            round: None,
            node_count,
            findings,
            alternative: None,
            reasons: Vec::new(),
            bandwidth: Vec::new(),
            plan,
        }
    }

    /// Takes out the nodes' own entries and caps every list of names.
    pub fn split(mut self) -> SplitOutcome {
        fn cap(names: &mut Vec<Text>, more: &mut usize) {
            *more += names.len().saturating_sub(NAMES_SENT_TO_A_NODE);
            names.truncate(NAMES_SENT_TO_A_NODE);
        }
        for finding in &mut self.findings {
            cap(&mut finding.nodes, &mut finding.more_nodes);
        }
        if let Some(alternative) = &mut self.alternative {
            cap(&mut alternative.exclude, &mut alternative.more_nodes);
        }
        let nodes = self.plan.as_mut().map(|plan| std::mem::take(&mut plan.nodes));
        let plans = nodes.into_iter().flatten().map(|node| (node.name.clone(), node)).collect();
        let mut reasons = std::mem::take(&mut self.reasons);
        let mut group_of = HashMap::new();
        for (at, group) in reasons.iter_mut().enumerate() {
            group_of.extend(std::mem::take(&mut group.nodes).into_iter().map(|node| (node, at)));
        }
        let bandwidth = std::mem::take(&mut self.bandwidth);
        SplitOutcome { bandwidth, shared: self, plans, reasons, group_of }
    }
}

/// An outcome, laid out so that each node's copy costs the same in a job of any size.
#[derive(Debug)]
pub struct SplitOutcome {
    /// What is the same for every node.
    pub shared: Outcome,
    /// For the one node that shows the report.
    pub bandwidth: Vec<PortSpeed>,
    plans: HashMap<Text, NodePlan>,
    /// Without their names.
    reasons: Vec<Reasons>,
    group_of: HashMap<Text, usize>,
}

impl SplitOutcome {
    /// The outcome with the plan and the reasons of this node alone.
    pub fn for_node(&self, node: &str) -> Outcome {
        let mut outcome = self.shared.clone();
        if let Some(plan) = &mut outcome.plan {
            plan.nodes.extend(self.plans.get(node).cloned());
        }
        let own = |at: &usize| Reasons { nodes: vec![node.into()], ..self.reasons[*at].clone() };
        outcome.reasons.extend(self.group_of.get(node).map(own));
        outcome
    }
}

words! {
    Verdict {
        Agreed = "agreed",
        Refused = "refused",
    }
}

/// What the job would get without some of its nodes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alternative {
    pub exclude: Vec<Text>,
    /// How many names were cut from `exclude`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub more_nodes: usize,
    /// The names are those of Kubernetes pods.
    #[serde(default, skip_serializing_if = "is_default")]
    pub excludes_pods: bool,
    pub transport: Transport,
    pub rails: usize,
    #[serde(rename = "rail_gbps", skip_serializing_if = "Option::is_none")]
    pub rail_rate: Option<Rate>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    /// The fabric. A library may get less.
    pub transport: Transport,
    #[serde(rename = "rail_gbps", skip_serializing_if = "Option::is_none")]
    pub rail_rate: Option<Rate>,
    /// The speed of the control network at its slowest node.
    #[serde(rename = "control_gbps", skip_serializing_if = "Option::is_none")]
    pub control_rate: Option<Rate>,
    pub evidence: Evidence,
    /// Present when `evidence` is `probed`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub coverage: Option<Coverage>,
    pub digest: Text,
    pub libraries: BTreeMap<Library, LibraryShare>,
    /// Filled in by a rendezvous, which alone knows the nodes' places.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub head: Option<Head>,
    /// In the order of [`crate::hostlist::compare`].
    pub nodes: Vec<NodePlan>,
    #[serde(default, skip_serializing_if = "Env::is_empty")]
    pub launcher_env: Env,
}

words! {
    Transport {
        Infiniband = "infiniband",
        Roce = "roce",
        Efa = "efa",
        Slingshot = "slingshot",
        Omnipath = "omnipath",
        Tcp = "tcp",
        Local = "local",
    }
}

impl Transport {
    /// The kind of port that carries this transport, if it is RDMA.
    pub fn link(self) -> Option<Link> {
        match self {
            Self::Infiniband => Some(Link::Infiniband),
            Self::Roce => Some(Link::Roce),
            Self::Efa => Some(Link::Efa),
            Self::Slingshot => Some(Link::Slingshot),
            Self::Omnipath => Some(Link::Omnipath),
            Self::Tcp | Self::Local => None,
        }
    }

    /// The name as prose spells it.
    pub fn title(self) -> &'static str {
        match self.link() {
            Some(link) => link.title(),
            None if self == Self::Tcp => "TCP",
            None => "local",
        }
    }
}

words! {
    Evidence {
        Inferred = "inferred",
        Probed = "probed",
    }
}

words! {
    Coverage {
        Sampled = "sampled",
        AllPairs = "all-pairs",
    }
}

/// What one library was given.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct LibraryShare {
    pub transport: Transport,
    pub rails: usize,
}

/// The job's first node and its address on the control network, where a launcher's own
/// rendezvous can be hosted.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    pub node: Text,
    pub address: IpAddr,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodePlan {
    pub name: Text,
    /// Absent when the job is one node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub control: Option<Control>,
    /// Position `i` is the same network on every node, if there is one.
    pub rails: Shared<Vec<RailPort>>,
    pub env: Shared<Env>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unset: Vec<Text>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Control {
    pub interface: Text,
    pub address: IpAddr,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RailPort {
    pub device: Text,
    pub port: u8,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gid_index: Option<u16>,
    /// Only on a node that needs a topology file: the GPU that this rail is to serve.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu: Option<u16>,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hostlist::expand;

    #[test]
    fn a_nodes_copy_holds_its_own_reasons_alone() {
        let group = |nodes, absent_ports| Reasons {
            nodes: expand(nodes).unwrap(),
            absent_ports,
            ..Reasons::default()
        };
        let reasons = vec![group("n[1-5000]", 0), group("m[1-2]", 1)];
        let split =
            Outcome { reasons, ..Outcome::new(Policy::default(), 5003, vec![], None) }.split();
        assert_eq!(split.for_node("n77").reasons, [group("n77", 0)]);
        assert_eq!(split.for_node("m2").reasons, [group("m2", 1)]);
        assert_eq!(split.for_node("absent").reasons, []);
    }
}

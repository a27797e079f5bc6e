//! The best nodes of a pool that work together.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap, HashSet, VecDeque},
};

use railcheck_model::{
    Code, Finding, Inventory, Link, Outcome, Policy, PortState, Rate, Severity, StandingFault,
    Text, hostlist,
};

use crate::exit::Failure;

/// Each costs a run of the planner.
const MOST_DIVISIONS: usize = 32;
/// Each costs a round of probes.
const MOST_TRIES: usize = 8;

pub(crate) struct Pool<'a> {
    /// At least `count`.
    pub(crate) nodes: &'a [Inventory],
    pub(crate) faults: &'a [StandingFault],
    pub(crate) policy: &'a Policy,
    pub(crate) count: usize,
}

/// What speaks against a node. The gravest comes first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Doubts {
    times_blamed: usize,
    /// It has an error whose cost no plan shows.
    is_unreliable: bool,
    is_sick: bool,
    has_warning: bool,
}

/// What a job would get from some nodes. What matters most comes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Worth {
    is_agreed: bool,
    has_rdma: bool,
    times_blamed: Reverse<usize>,
    unreliable_nodes: Reverse<usize>,
    mbps: u64,
    sick_nodes: Reverse<usize>,
    warnings: Reverse<usize>,
    nodes_with_warnings: Reverse<usize>,
}

type Nodes<'a> = Vec<&'a Inventory>;

impl<'a> Pool<'a> {
    /// Chooses by the inventories, and has `check` try the choice on the wire. Nodes that the probes
    /// blame give way to others. The result is the best that was tried, which may be a refusal.
    pub(crate) fn pick(
        &self,
        mut check: impl FnMut(&[Text]) -> Result<Outcome, Failure>,
    ) -> Result<Option<(Vec<Text>, Outcome)>, Failure> {
        let (divisions, mut doubts) = (self.divisions(), self.doubts());
        let unblamed = doubts.clone();
        let mut tried: Vec<(Vec<Text>, Outcome)> = Vec::new();
        while tried.len() < MOST_TRIES {
            let choices = divisions.iter().map(|division| self.least_doubted(division, &doubts));
            let choices = choices.map(|nodes| (names(&nodes), self.infer(&nodes)));
            let best =
                choices.min_by_key(|(names, inferred)| Reverse(worth(names, inferred, &doubts)));
            let is_new = |(names, _): &(_, _)| tried.iter().all(|(earlier, _)| earlier != names);
            let Some((names, inferred)) = best.filter(is_new) else { break };
            let outcome = check(&names)?;
            let is_news = |finding: &&Finding| {
                loud(&inferred).all(|known| known.code != finding.code)
                    && self.faults.iter().all(|known| known.code != finding.code)
                    && (finding.code != Code::ProbeIncomplete || outcome.plan.is_none())
            };
            let blamed: HashSet<_> =
                loud(&outcome).filter(is_news).flat_map(|finding| finding.nodes.clone()).collect();
            tried.push((names, outcome));
            if blamed.is_empty() {
                break;
            }
            blamed.into_iter().for_each(|node| doubts.entry(node).or_default().times_blamed += 1);
        }
        Ok(tried
            .into_iter()
            .min_by_key(|(names, outcome)| Reverse(worth(names, outcome, &unblamed))))
    }

    fn doubts(&self) -> HashMap<Text, Doubts> {
        let mut doubts: HashMap<Text, Doubts> = HashMap::new();
        for fault in self.faults {
            for node in &fault.nodes {
                let own = doubts.entry(node.clone()).or_default();
                let is_error = fault.severity == Severity::Error;
                own.is_unreliable |=
                    is_error && !matches!(fault.code, Code::LinkDown | Code::LayoutMismatch);
                own.is_sick |= is_error;
                own.has_warning |= fault.severity == Severity::Warning;
            }
        }
        doubts
    }

    /// Parts of the pool that may suit each other: all of it, each kind of node, and then either side
    /// of whatever the planner finds wrong with a part.
    fn divisions(&self) -> Vec<Nodes<'a>> {
        let mut kinds: BTreeMap<_, Nodes<'a>> = BTreeMap::new();
        self.nodes.iter().for_each(|node| kinds.entry(Reverse(kind(node))).or_default().push(node));
        let mut waiting = VecDeque::from_iter(kinds.into_values());
        waiting.push_front(self.nodes.iter().collect());
        let (mut divisions, mut seen) = (Vec::new(), HashSet::new());
        while let Some(nodes) = waiting.pop_front().filter(|_| divisions.len() < MOST_DIVISIONS) {
            if nodes.len() < self.count || !seen.insert(names(&nodes)) {
                continue;
            }
            let outcome = self.infer(&nodes);
            let left_out = outcome.alternative.iter().map(|alternative| &alternative.exclude);
            for named in left_out.chain(loud(&outcome).map(|finding| &finding.nodes)) {
                let named: HashSet<_> = named.iter().collect();
                let (odd, others) = nodes.iter().partition(|node| named.contains(&node.node));
                waiting.extend::<[Nodes<'a>; 2]>([others, odd]);
            }
            divisions.push(nodes);
        }
        divisions
    }

    /// Of equals, those whose names come first, which tend to share a switch.
    fn least_doubted(&self, division: &Nodes<'a>, doubts: &HashMap<Text, Doubts>) -> Nodes<'a> {
        let mut nodes = division.clone();
        nodes.sort_by_cached_key(|node| {
            (doubts.get(&node.node).copied().unwrap_or_default(), hostlist::sort_key(&node.node))
        });
        nodes.truncate(self.count);
        nodes
    }

    fn infer(&self, nodes: &[&Inventory]) -> Outcome {
        railcheck_report::outcome(railcheck_planner::plan(nodes, self.policy))
    }
}

/// Its RDMA bandwidth, and the ports that give it.
fn kind(node: &Inventory) -> (u64, Vec<(Link, Option<Rate>)>) {
    let active = node.ports().filter(|(_, port)| port.state == PortState::Active);
    let mut ports = Vec::from_iter(active.map(|(_, port)| (port.link, port.rate)));
    ports.sort();
    (ports.iter().filter_map(|(_, rate)| Some(u64::from((*rate)?.mbps))).sum(), ports)
}

fn names(nodes: &[&Inventory]) -> Vec<Text> {
    let mut names = Vec::from_iter(nodes.iter().map(|node| node.node.clone()));
    names.sort_by(|a, b| hostlist::compare(a, b));
    names
}

fn loud(outcome: &Outcome) -> impl Iterator<Item = &Finding> {
    outcome.findings.iter().filter(|finding| finding.severity != Severity::Info)
}

fn worth(names: &[Text], outcome: &Outcome, doubts: &HashMap<Text, Doubts>) -> Worth {
    let doubts = names.iter().filter_map(|name| doubts.get(name));
    let plan = outcome.plan.as_ref();
    let rails = plan.and_then(|plan| plan.nodes.first()).map_or(0, |node| node.rails.len());
    let rate = plan.and_then(|plan| if rails > 0 { plan.rail_rate } else { plan.control_rate });
    Worth {
        is_agreed: plan.is_some(),
        has_rdma: rails > 0,
        times_blamed: Reverse(doubts.clone().map(|own| own.times_blamed).sum()),
        unreliable_nodes: Reverse(doubts.clone().filter(|own| own.is_unreliable).count()),
        sick_nodes: Reverse(doubts.clone().filter(|own| own.is_sick).count()),
        mbps: rate.map_or(1, |rate| u64::from(rate.mbps)) * rails.max(1) as u64,
        warnings: Reverse(loud(outcome).count()),
        nodes_with_warnings: Reverse(doubts.filter(|own| own.has_warning).count()),
    }
}

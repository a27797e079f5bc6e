//! Which nodes are alike, and which of them are odd.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap},
};

use itertools::Itertools;
use railcheck_model::{Inventory, NodeGroup, Severity, StandingFault, Text, hostlist};

use super::profile::Profile;

/// A group is rare beside one that is this many times its size.
const RARE: usize = 20;

/// A site buys more nodes than this of a kind.
const FEW: usize = 8;

/// Only the largest groups of a family serve as the usual, which bounds the comparisons.
const MOST_USUAL_GROUPS: usize = 32;

struct Group<'a> {
    family: &'a str,
    profile: Profile,
    /// The PCI ids of its RDMA adapters.
    models: BTreeSet<&'a Text>,
    has_gpus: bool,
    nodes: Vec<Text>,
}

/// Groups nodes by their ports and interfaces. None is odd.
pub(super) fn without_comparison(live: &[&Inventory]) -> Vec<NodeGroup> {
    let usual = |Group { nodes, profile, .. }| NodeGroup {
        nodes,
        live: true,
        odd: false,
        parts: profile.parts(),
    };
    alike(live).into_iter().map(usual).collect()
}

/// Groups nodes by their ports and interfaces, and tells what is wrong with the odd ones.
pub(super) fn by_majority(live: &[&Inventory]) -> (Vec<NodeGroup>, Vec<StandingFault>) {
    let mut usual: HashMap<&str, Vec<&Group<'_>>> = HashMap::new();
    let alike = alike(live);
    let (mut groups, mut faults) = (Vec::new(), Vec::new());
    for group in &alike {
        let family = usual.entry(group.family).or_default();
        let larger = family.iter().filter(|other| other.nodes.len() > group.nodes.len());
        let nearest = larger.min_by_key(|other| other.profile.distance(&group.profile));
        let better = nearest.filter(|nearest| is_odd(group, nearest));
        let parts = match better {
            Some(better) => group.profile.differences(&better.profile),
            None => group.profile.parts(),
        };
        let worse = better.into_iter().flat_map(|better| group.profile.faults(&better.profile));
        faults.extend(worse.map(|(port, code, what)| StandingFault {
            nodes: group.nodes.clone(),
            port,
            code,
            severity: Severity::Error,
            what,
        }));
        let odd = better.is_some();
        groups.push(NodeGroup { nodes: group.nodes.clone(), live: true, odd, parts });
        if !odd && family.len() < MOST_USUAL_GROUPS {
            family.push(group);
        }
    }
    (groups, faults)
}

/// The largest first.
fn alike<'a>(inventories: &[&'a Inventory]) -> Vec<Group<'a>> {
    let key = |inventory: &&'a Inventory| (family(&inventory.node), Profile::of(inventory));
    let members = inventories.iter().copied().into_group_map_by(key);
    let groups = members.into_iter().map(|((family, profile), members)| {
        let devices = members.iter().flat_map(|member| &member.rdma);
        let models = devices.filter_map(|device| device.pci_id.as_ref()).collect();
        let names = members.iter().map(|member| member.node.clone());
        Group {
            family,
            profile,
            models,
            has_gpus: members.iter().any(|member| has_gpus(member)),
            nodes: names.sorted_by(|a, b| hostlist::compare(a, b)).collect(),
        }
    });
    groups
        .sorted_by_cached_key(|group| (Reverse(group.nodes.len()), group.nodes[0].clone()))
        .collect()
}

fn has_gpus(inventory: &Inventory) -> bool {
    inventory.context.peer_memory.is_some()
        || inventory.rdma.iter().any(|device| device.gpu.is_some())
}

/// Sites name their kinds of node apart, so `login1` is never measured against `gpu17`.
fn family(name: &str) -> &str {
    name.split(|c: char| c.is_ascii_digit()).next().unwrap_or(name)
}

/// A health check may drain odd nodes, so the more nodes there are in a worse state, the plainer
/// it must be that this is a fault and not another kind of node.
fn is_odd(group: &Group<'_>, usual: &Group<'_>) -> bool {
    let (size, usual_size) = (group.nodes.len(), usual.nodes.len());
    let (own, other) = (&group.profile, &usual.profile);
    // A driver that did not load leaves no adapter at all, while a smaller kind of node has some.
    let is_same_build = group.models.is_subset(&usual.models)
        && group.has_gpus == usual.has_gpus
        && (own.ports() == 0 || own.ports() * 2 >= other.ports());
    let has_lost_rdma = group.has_gpus && own.ports() == 0 && other.ports() > 0;
    let is_rare = size == 1 || size * RARE <= usual_size;
    let is_few = size <= FEW && size * 4 <= usual_size && is_same_build;
    let has_failed = own.is_broken_copy_of(other)
        || is_same_build && (has_lost_rdma || own.has_slower_port(other));
    (is_rare || is_few || has_failed && size * 2 <= usual_size) && !own.matches_up_to(other)
}

//! The fleet by a declared layout where there is one, and elsewhere by the majority.

use itertools::Itertools;
use railcheck_model::{Fault, Fleet, Health, Inventory, NodeGroup, Part, Severity, Text, hostlist};

use super::groups::{by_majority, without_comparison};
use crate::health::{self, standing_faults};

/// Groups the nodes with live agents, and adds those without. It has no changes.
pub fn survey_fleet(live: &[(&Inventory, Health)], mut gone: Vec<Text>) -> Fleet {
    let (declared, others): (Vec<_>, Vec<_>) =
        live.iter().partition(|(_, health)| health.section.is_some());
    let [declared, others] =
        [declared, others].map(|nodes| nodes.into_iter().map(|(node, _)| *node).collect_vec());
    let (compared, mut faults) = by_majority(&others);
    let each_fault = live
        .iter()
        .flat_map(|(node, health)| health.faults.iter().map(|fault| (&node.node, fault)));
    let errors = each_fault.clone().filter(|(_, fault)| fault.severity == Severity::Error);
    let errors = errors.into_group_map();
    let mut groups = Vec::new();
    for mut group in without_comparison(&declared).into_iter().chain(compared) {
        let sick = group.nodes.extract_if(.., |node| errors.contains_key(node));
        for (errors, nodes) in sick.into_group_map_by(|node| &errors[node]) {
            let differences = group.parts.iter().filter(|_| group.odd).cloned();
            let parts = differences.chain(parts(errors)).collect();
            groups.push(NodeGroup { nodes, live: true, odd: true, parts });
        }
        groups.extend(Some(group).filter(|group| !group.nodes.is_empty()));
    }
    groups.sort_by(|a, b| {
        let by_size = (a.odd, b.nodes.len()).cmp(&(b.odd, a.nodes.len()));
        by_size.then_with(|| hostlist::compare(&a.nodes[0], &b.nodes[0]))
    });
    if !gone.is_empty() {
        gone.sort_by(|a, b| hostlist::compare(a, b));
        groups.push(NodeGroup { nodes: gone, live: false, odd: true, parts: Vec::new() });
    }
    faults.extend(standing_faults(each_fault));
    health::sort(&mut faults);
    Fleet { groups, faults, changes: Vec::new() }
}

fn parts(errors: &[&Fault]) -> impl Iterator<Item = Part> + use<> {
    let node = Text::default();
    let rows = health::rows(&standing_faults(errors.iter().map(|fault| (&node, *fault))));
    rows.into_iter().map(|[_, names, state]| Part { names, state, usual: None })
}

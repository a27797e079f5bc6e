//! Adds the nodes' health to a verdict.

use std::collections::HashMap;

use itertools::Itertools;
use railcheck_health::{Layout, judge};
use railcheck_model::{
    Deny, Fault, FaultKind, Finding, Health, Inventory, NodePlan, Outcome, Policy, Selector,
    Severity,
};

use crate::{check::overrule, surveyed::Surveyed};

/// What a site holds its nodes to.
#[derive(Debug, Default)]
pub struct Standard {
    pub layout: Layout,
    pub exclude: Vec<Selector>,
}

impl Standard {
    pub(crate) fn judge(&self, node: &Inventory) -> Health {
        judge_among_peers(node, &self.layout, &self.exclude)
    }

    /// Then no job's policy finds a fault in it either, since that can only exclude more.
    pub(crate) fn is_sound(&self, node: &Surveyed) -> bool {
        *node.is_sound.get_or_init(|| self.judge(node).faults.is_empty())
    }

    /// A job can work on a sick node, so only its own policy refuses it for that.
    pub fn add_to(&self, mut outcome: Outcome, nodes: &[&Inventory]) -> Outcome {
        let policy = &outcome.policy;
        let exclude = self.exclude.iter().chain(&policy.exclude).cloned().collect_vec();
        let judged =
            nodes.iter().map(|node| (*node, judge_among_peers(node, &self.layout, &exclude)));
        let mut faulty = judged.filter(|(_, health)| !health.faults.is_empty()).collect_vec();
        if faulty.is_empty() {
            return outcome;
        }
        let plans = outcome.plan.iter().flat_map(|plan| &plan.nodes);
        let plans: HashMap<_, _> = plans.map(|plan| (&plan.name, plan)).collect();
        for (node, health) in faulty.iter_mut().filter(|(_, health)| health.section.is_none()) {
            let plan = plans.get(&node.node).filter(|plan| plan.control.is_some());
            health.faults.retain(|fault| plan.is_none_or(|plan| is_used(plan, node, fault)));
        }
        let faults = faulty
            .iter()
            .flat_map(|(node, health)| health.faults.iter().map(|fault| (&node.node, fault)));
        let findings =
            railcheck_report::health_findings(&railcheck_report::standing_faults(faults));
        let graded = findings.into_iter().map(|finding| graded(finding, policy));
        let (errors, others): (Vec<_>, Vec<_>) =
            graded.partition(|finding| finding.severity == Severity::Error);
        outcome.findings.extend(others);
        outcome.findings.sort_by_key(|finding| finding.severity);
        let node_count = outcome.node_count;
        let mut outcome = overrule(outcome, errors, node_count);
        outcome.alternative.take_if(|alternative| alternative.exclude.len() >= node_count);
        outcome
    }
}

/// The planner and a node's peers tell better than the node alone which links it lacks.
fn judge_among_peers(node: &Inventory, layout: &Layout, exclude: &[Selector]) -> Health {
    let mut health = judge(node, layout, exclude);
    health
        .faults
        .retain(|fault| !matches!(fault.kind, FaultKind::PerhapsDown(_) | FaultKind::NoNetwork));
    health
}

fn is_used(plan: &NodePlan, node: &Inventory, fault: &Fault) -> bool {
    let mut ports = node.ports().filter(|(device, port)| {
        plan.rails.iter().any(|rail| rail.device == device.name && rail.port == port.port)
    });
    plan.control.iter().any(|control| control.interface == fault.port)
        || ports.any(|(device, port)| {
            device.port_name(port) == fault.port
                || port.gids.iter().any(|gid| gid.interface.as_ref() == Some(&fault.port))
        })
}

fn graded(finding: Finding, policy: &Policy) -> Finding {
    let is_loud = finding.severity == Severity::Error && !policy.allow.contains(&finding.code);
    let is_denied = policy.deny.contains(&Deny::Code(finding.code))
        || is_loud && policy.deny.contains(&Deny::Warnings);
    let severity = match (is_denied, is_loud) {
        (true, _) => Severity::Error,
        (false, true) => Severity::Warning,
        (false, false) => Severity::Info,
    };
    Finding { severity, ..finding }
}

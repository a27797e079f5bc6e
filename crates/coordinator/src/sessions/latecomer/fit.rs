//! Whether a latecomer fits a plan that can no longer change. No IO.
//!
//! It does if a fresh plan would give its peers just what they have. Failing that, the planner is
//! shown the running nodes with their plan as their own settings, which it keeps where they work and
//! has the latecomer follow. The latecomer then fits if the planner changes none of them, or if the
//! libraries work without those changes, over the transports that they have.

use std::collections::BTreeMap;

use itertools::Itertools;
use railcheck_model::{
    Deny, Evidence, Finding, Inventory, Library, LibraryShare, NodePlan, Outcome, Plan, Purpose,
    Reasons, Severity, Text, Transport, VariableChange, Verdict,
};

use crate::{Inputs, refusal};

/// Whatever its purpose, the first names a node's own devices and the second the job's scheduler.
const NEVER_JOB_WIDE: &str = "UCX_NET_DEVICES";
const ALWAYS_JOB_WIDE: &str = "DMLC_PS_ROOT_URI";

/// A change that the planner would make on running nodes, with those nodes.
type Needed = (Vec<Text>, VariableChange);

/// A running node's inventory, with the variables that its command has.
pub(super) fn as_started(inventory: &Inventory, outcome: &Outcome) -> Inventory {
    changed(inventory, changes(outcome))
}

/// The latecomer's inventory, as if it had been given the plan's choices for the whole job.
pub(super) fn following(inventory: &Inventory, running: &[&Outcome]) -> Inventory {
    changed(inventory, job_wide(running))
}

fn changed<'a>(
    inventory: &Inventory,
    changes: impl IntoIterator<Item = &'a VariableChange>,
) -> Inventory {
    let mut inventory = inventory.clone();
    for VariableChange { name, value, .. } in changes {
        match value {
            Some(value) => inventory.context.env.insert(name.clone(), value.clone()),
            None => inventory.context.env.remove(name),
        };
    }
    inventory
}

fn changes(outcome: &Outcome) -> impl Iterator<Item = &VariableChange> {
    outcome.reasons.iter().flat_map(|group| &group.variables)
}

/// The plan's choices that hold for the whole job, as TCP does. Their cause may have gone since.
fn job_wide<'a>(running: &[&'a Outcome]) -> Vec<&'a VariableChange> {
    use Purpose::{Agreement, CrossedRails, Fusion, IsolatedRails, OneTransport, RoutedRails, Tcp};
    let is_job_wide = |change: &&VariableChange| {
        matches!(
            change.purpose,
            Agreement | CrossedRails | Fusion | IsolatedRails | OneTransport | RoutedRails | Tcp
        ) && change.name != NEVER_JOB_WIDE
            || change.name == ALWAYS_JOB_WIDE
    };
    let all = running.iter().flat_map(|outcome| changes(outcome));
    all.filter(is_job_wide).unique_by(|change| &change.name).collect()
}

/// The latecomer's verdict, if `fresh` gives each of the `running` the variables that it has.
pub(super) fn by_fresh_plan(
    fresh: &Outcome,
    latecomer: &Text,
    running: &[&Outcome],
) -> Option<Outcome> {
    let fresh_parts = &fresh.plan.as_ref()?.nodes;
    let is_kept = |part: &NodePlan| {
        fresh_parts
            .iter()
            .any(|new| (&new.name, &new.env, &new.unset) == (&part.name, &part.env, &part.unset))
    };
    let mut plans = running.iter().filter_map(|outcome| outcome.plan.as_ref());
    let digest = plans.clone().next()?.digest.clone();
    plans.all(|plan| plan.nodes.iter().all(is_kept)).then_some(())?;
    let mut outcome = Outcome { alternative: None, ..fresh.clone() }.split().for_node(latecomer);
    outcome.findings.retain(|finding| finding.nodes.contains(latecomer));
    outcome.plan.as_mut()?.digest = digest;
    Some(outcome)
}

/// The latecomer's verdict. `planned` is for `inputs`, which hold the inventories above, and
/// `running` are its peers' own verdicts.
pub(super) fn by_running_plan(
    mut planned: Outcome,
    inputs: &Inputs,
    latecomer: &Inventory,
    running: &[&Outcome],
) -> Outcome {
    let name = &latecomer.node;
    planned.alternative = None;
    let running_plan = running.first().and_then(|outcome| outcome.plan.as_ref());
    let Some((mut plan, running_plan)) = planned.plan.take().zip(running_plan) else {
        return Outcome { verdict: Verdict::Refused, ..planned };
    };
    planned.findings.retain(|finding| finding.nodes.contains(name));
    let own = planned.reasons.iter().find(|group| group.nodes.contains(name));
    let mut own = Reasons { nodes: vec![name.clone()], ..own.cloned().unwrap_or_default() };
    own.variables.extend(job_wide(running).into_iter().cloned());
    own.variables = own.variables.into_iter().unique_by(|change| change.name.clone()).collect();

    let needed = needed_of_peers(&planned.reasons, name);
    if !needed.is_empty() {
        // The probes tested what the planner wanted.
        (plan.evidence, plan.coverage) = (Evidence::Inferred, None);
        let [like_peers, untouched] = ways_round(&own.variables, &needed);
        let fitting =
            [like_peers, untouched.clone(), own.variables].into_iter().find_map(|variables| {
                let shares = shares_with(&changed(latecomer, &variables), inputs, &planned);
                keeps_transports(&shares, &plan, running_plan).then_some((variables, shares))
            });
        (own.variables, plan.libraries) = fitting.unwrap_or_else(|| {
            let settings = needed.iter().map(|(peers, change)| (peers.clone(), setting(change)));
            let misfit = refusal::misfit(name, settings.collect());
            let began_alone = running_plan.transport == Transport::Local;
            let finding = if began_alone { unplanned_peer(misfit, &planned) } else { misfit };
            planned.findings.insert(0, finding);
            let shares = shares_with(&changed(latecomer, &untouched), inputs, &planned);
            (untouched, shares)
        });
    }
    if planned.findings.iter().any(|finding| finding.severity == Severity::Error) {
        own.variables.clear();
        return Outcome { verdict: Verdict::Refused, reasons: vec![own], ..planned };
    }
    own.variables.sort_by(|a, b| a.name.cmp(&b.name));
    for change in &mut own.variables {
        change.inherited = latecomer.context.env.get(&change.name).cloned();
    }
    plan.nodes.retain(|node| node.name == *name);
    for node in &mut plan.nodes {
        let value = |change: &VariableChange| Some((change.name.clone(), change.value.clone()?));
        node.env = own.variables.iter().filter_map(value).collect();
        let unset = own.variables.iter().filter(|change| change.value.is_none());
        node.unset = unset.map(|change| change.name.clone()).collect();
    }
    plan.digest = running_plan.digest.clone();
    Outcome { plan: Some(plan), reasons: vec![own], ..planned }
}

/// The latecomer's changes if it takes its peers' values of what they cannot change, and if it
/// leaves those variables alone.
fn ways_round(own: &[VariableChange], needed: &[Needed]) -> [Vec<VariableChange>; 2] {
    let fixed =
        needed.iter().map(|(_, change)| change).unique_by(|change| &change.name).collect_vec();
    let others =
        own.iter().filter(|own| fixed.iter().all(|change| change.name != own.name)).cloned();
    let like_peers = fixed.iter().filter_map(|change| {
        Some(VariableChange { value: Some(change.inherited.clone()?), ..(*change).clone() })
    });
    [others.clone().chain(like_peers).collect(), others.collect()]
}

fn shares_with(
    latecomer: &Inventory,
    inputs: &Inputs,
    planned: &Outcome,
) -> BTreeMap<Library, LibraryShare> {
    let peers =
        inputs.inventories.iter().map(|peer| &**peer).filter(|peer| peer.node != latecomer.node);
    let passes = inputs.probes.as_ref().map_or(&[][..], |log| &log.passes);
    railcheck_planner::shares_alone(
        &peers.chain([latecomer]).collect_vec(),
        &planned.policy,
        passes,
    )
}

/// A job that began on one node has no transports yet, and is held to those that it could have had.
fn keeps_transports(
    shares: &BTreeMap<Library, LibraryShare>,
    planned: &Plan,
    running: &Plan,
) -> bool {
    let wanted = if running.transport == Transport::Local { planned } else { running };
    wanted.libraries.iter().all(|(library, wanted)| {
        shares.get(library).is_some_and(|share| share.transport == wanted.transport)
    })
}

fn needed_of_peers(reasons: &[Reasons], latecomer: &Text) -> Vec<Needed> {
    let of_group = |group: &Reasons| {
        let peers = group.nodes.iter().filter(|node| *node != latecomer).cloned().collect_vec();
        let matters = |change: &&VariableChange| {
            !peers.is_empty() && change.purpose != Purpose::Pin && change.value != change.inherited
        };
        group
            .variables
            .iter()
            .filter(matters)
            .map(|change| (peers.clone(), change.clone()))
            .collect_vec()
    };
    reasons.iter().flat_map(of_group).collect()
}

fn setting(VariableChange { name, value, inherited, .. }: &VariableChange) -> String {
    let needed = value.as_ref().map_or(format!("no {name}"), |value| format!("{name}={value}"));
    inherited
        .as_ref()
        .map_or(needed.clone(), |inherited| format!("{needed} in place of {inherited}"))
}

/// An elastic job's first node may have started alone, with no settings. The job may work as it is.
fn unplanned_peer(misfit: Finding, planned: &Outcome) -> Finding {
    let is_denied = [Deny::Warnings, Deny::Code(misfit.code)]
        .iter()
        .any(|rule| planned.policy.deny.contains(rule));
    Finding {
        severity: if is_denied { Severity::Error } else { Severity::Warning },
        message: format!(
            "the job began on one node, which lacks the settings to meet {}",
            misfit.nodes[0]
        ),
        remedy: Some("start two nodes together, or raise the least of --nnodes to 2".into()),
        ..misfit
    }
}

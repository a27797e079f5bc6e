//! A verdict's page.

use std::collections::HashMap;

use itertools::Itertools;
use maud::{Markup, html};
use railcheck_model::{Finding, Inventory, Outcome, Plan, Severity, Transport};

use super::{document, grid::Subject, heat::heat_map, map::map, table, text};
use crate::{phrase, settings};

/// The verdict, its findings, and a map of the nodes whose inventories are given.
pub fn verdict(outcome: &Outcome, inventories: &[&Inventory]) -> String {
    let headline = phrase::headline(outcome);
    let body = html! {
        h1 { span class={ "tag " (outcome.verdict) } { (outcome.verdict) } " " (text(&headline)) }
        p .faint { (text(&provenance(outcome))) }
        @if let Some(plan) = &outcome.plan { (libraries(plan)) }
        @for shown in outcome.findings.iter().filter(|shown| shown.severity != Severity::Info) { (finding(shown)) }
        @if let Some(alternative) = &outcome.alternative {
            p .alternative { b { "Alternative: " } (text(&phrase::alternative(alternative, outcome.node_count))) }
        }
        @if !outcome.bandwidth.is_empty() { (heat_map(&outcome.bandwidth)) }
        @if !inventories.is_empty() {
            (map(subjects(outcome, inventories)))
        }
        @for shown in outcome.findings.iter().filter(|shown| shown.severity == Severity::Info) { (finding(shown)) }
        @if let Some(plan) = &outcome.plan {
            details { summary { "Settings" } pre { (settings::plain(plan)) } }
        }
    };
    document(&format!("{}: {headline}", outcome.verdict), &body)
}

fn provenance(outcome: &Outcome) -> String {
    let facts = [
        outcome.job.as_ref().map(|job| format!("job {job}")),
        outcome.round.map(|round| format!("round {round}")),
        outcome.plan.as_ref().map(|plan| phrase::evidence(plan).to_owned()),
        Some(format!("railcheck {}", outcome.version)),
    ];
    facts.iter().flatten().join(" · ")
}

fn libraries(plan: &Plan) -> Markup {
    let shares = plan.libraries.iter().filter(|_| plan.transport != Transport::Local);
    table(shares.map(|(library, share)| {
        [phrase::library(*library).into(), phrase::share(plan, *library, *share)]
    }))
}

fn finding(finding: &Finding) -> Markup {
    let evidence = finding.evidence.iter().map(|line| text(line)).join("\n");
    html! {
        article class=(finding.severity) {
            h3 { code { (finding.severity) "[" (finding.code) "]" } " " (text(&finding.message)) }
            @if !evidence.is_empty() { pre { (evidence) } }
            @if let Some(remedy) = &finding.remedy { p { b { "Help: " } (text(remedy)) } }
        }
    }
}

fn subjects<'a>(outcome: &'a Outcome, inventories: &[&'a Inventory]) -> Vec<Subject<'a>> {
    let loud = outcome.findings.iter().filter(|finding| finding.severity != Severity::Info);
    let blamed = loud
        .flat_map(|finding| finding.nodes.iter().map(|node| (node, finding.code)))
        .into_group_map();
    let groups = outcome.reasons.iter();
    let reasons: HashMap<_, _> =
        groups.flat_map(|group| group.nodes.iter().map(move |node| (node, group))).collect();
    let subject = |&inventory: &&'a Inventory| Subject {
        inventory,
        reasons: reasons.get(&inventory.node).copied(),
        note: blamed.get(&inventory.node).into_iter().flatten().unique().join(", "),
    };
    inventories.iter().map(subject).collect()
}

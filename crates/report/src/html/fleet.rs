//! The coordinator's page.

use std::collections::HashSet;

use maud::{Markup, html};
use railcheck_model::{Fleet, Inventory, Verdict};

use super::{document, grid::Subject, map::map, table, text};
use crate::{
    fleet::{change_cells, group_title, headline, part_cells, warning_cells},
    phrase::{self, count},
};

const MOST_LISTED: usize = 50;

/// A past round, and where its own page is.
pub struct RecentJob {
    pub name: String,
    pub link: String,
    pub verdict: Verdict,
    pub node_count: usize,
    pub decided_at_unix_seconds: u64,
    /// Its transport and the codes of its findings.
    pub gist: String,
}

/// The fleet, with a map of its live nodes, and recent jobs.
pub fn fleet(
    fleet: &Fleet,
    live: &[&Inventory],
    jobs: &[RecentJob],
    now_unix_seconds: u64,
) -> String {
    let odd: HashSet<_> = fleet.odd_nodes().collect();
    let subjects = live.iter().map(|&inventory| {
        let note = if odd.contains(inventory.node.as_str()) { "odd" } else { "" };
        Subject { inventory, reasons: None, note: note.into() }
    });
    let changes = fleet.changes.iter().take(MOST_LISTED);
    let warnings = warning_cells(fleet);
    let body = html! {
        h1 { (headline(fleet)) }
        (groups(fleet, true))
        @if !warnings.is_empty() {
            h2 { "Warnings" }
            (table(warnings.into_iter().take(MOST_LISTED)))
        }
        @if !live.is_empty() { (map(subjects.collect())) }
        @if !fleet.changes.is_empty() {
            h2 { "Last changes" }
            (table(changes.map(|change| change_cells(change, now_unix_seconds))))
        }
        @if !jobs.is_empty() { (recent(jobs, now_unix_seconds)) }
        @if !live.is_empty() { h2 { "Kinds of node" } (groups(fleet, false)) }
    };
    document(&headline(fleet), &body)
}

fn groups(fleet: &Fleet, odd: bool) -> Markup {
    let groups = || fleet.groups.iter().filter(|group| group.odd == odd);
    html! {
        @for group in groups().take(MOST_LISTED) {
            article .warning[odd] {
                h3 { @if odd { code { "odd" } " " } (text(&group_title(group))) }
                (table(group.parts.iter().map(part_cells)))
            }
        }
        @if let more @ 1.. = groups().skip(MOST_LISTED).count() {
            p .faint { "and " (count(more, "more group")) }
        }
    }
}

fn recent(jobs: &[RecentJob], now_unix_seconds: u64) -> Markup {
    html! {
        h2 { "Recent jobs" }
        table #jobs { @for job in jobs { tr {
            td { a href=(job.link) { (text(&job.name)) } }
            td { span class={ "tag " (job.verdict) } { (job.verdict) } }
            td { (count(job.node_count, "node")) }
            td { (phrase::ago(job.decided_at_unix_seconds, now_unix_seconds)) }
            td { (text(&job.gist)) }
        } } }
    }
}

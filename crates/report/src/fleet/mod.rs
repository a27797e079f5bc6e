//! `railcheck nodes`.

mod condition;
mod groups;
mod profile;
mod survey;

use itertools::Itertools;
use railcheck_model::{Fleet, Inventory, NodeChange, NodeGroup, Part, Severity, Text, hostlist};

use self::profile::Profile;
pub use self::survey::survey_fleet;
use crate::{
    health,
    page::{BAD, DOUBTFUL, FAINT, PLAIN, Page, Row, STRONG},
    phrase::{self, count},
};

const MOST_GROUPS: usize = 12;
const MOST_CHANGES: usize = 10;

/// What has happened to a node's ports and interfaces, if anything.
pub fn describe_change(before: &Inventory, after: &Inventory) -> Option<String> {
    let parts = Profile::of(after).differences(&Profile::of(before));
    let of_parts = parts.iter().map(|part| format!("{} now {}", part.names, part.state));
    let all = of_parts.chain(condition::changes(before, after)).collect_vec();
    let more = if all.len() > 3 { "; and more" } else { "" };
    (!all.is_empty()).then(|| all.iter().take(3).join("; ") + more)
}

/// Every one of these changes, for `nodes --since`.
pub fn changes(changes: &[NodeChange], now_unix_seconds: u64) -> String {
    let mut page = Page::default();
    let nodes = count(changes.iter().unique_by(|change| &change.node).count(), "node");
    match changes.len() {
        0 => page.line(STRONG, "no node changed in that time"),
        all => page.line(STRONG, &format!("{} on {nodes}", count(all, "change"))),
    }
    let row = |change: &NodeChange| {
        let ago = phrase::ago(change.at_unix_seconds, now_unix_seconds);
        Row::plain([change.node.as_str(), &ago, &change.what])
    };
    page.table(&changes.iter().map(row).collect_vec());
    page.finish()
}

/// The faults that make no node odd.
pub(crate) fn warning_cells(fleet: &Fleet) -> Vec<[String; 3]> {
    health::rows(fleet.faults.iter().filter(|fault| fault.severity != Severity::Error))
}

/// The usual groups, then the odd ones, then the latest changes.
pub fn fleet(fleet: &Fleet, now_unix_seconds: u64) -> String {
    let mut page = Page::default();
    page.line(STRONG, &headline(fleet));
    for groups in fleet.groups.chunk_by(|a, b| (a.odd, a.live) == (b.odd, b.live)) {
        groups.iter().take(MOST_GROUPS).for_each(|group| write_group(&mut page, group));
        if let Some(rest) = groups.get(MOST_GROUPS..).filter(|rest| !rest.is_empty()) {
            let nodes =
                hostlist::brief(rest.iter().flat_map(|group| &group.nodes).map(Text::as_str));
            page.line(FAINT, &format!("and {}: {nodes}", count(rest.len(), "more such group")));
        }
    }
    let warnings = warning_cells(fleet);
    if !warnings.is_empty() {
        page.line(DOUBTFUL, "warnings:");
        page.table(&warnings.iter().take(MOST_GROUPS).map(Row::plain).collect_vec());
    }
    if warnings.len() > MOST_GROUPS {
        let more = warnings.len() - MOST_GROUPS;
        page.line(FAINT, &format!("  and {more} more; --format json lists them all"));
    }
    if !fleet.changes.is_empty() {
        page.line(STRONG, "last changes:");
        let row = |change: &NodeChange| {
            let row = Row::plain(change_cells(change, now_unix_seconds));
            row.styled(if change.streak > 2 { DOUBTFUL } else { PLAIN })
        };
        page.table(&fleet.changes.iter().take(MOST_CHANGES).map(row).collect_vec());
    }
    if fleet.changes.len() > MOST_CHANGES {
        let more = fleet.changes.len() - MOST_CHANGES;
        page.line(FAINT, &format!("  and {more} earlier; --format json lists them all"));
    }
    page.finish()
}

pub(crate) fn headline(fleet: &Fleet) -> String {
    let nodes = fleet.groups.iter().map(|group| group.nodes.len()).sum();
    match (nodes, fleet.odd_nodes().count()) {
        (0, _) => "no agent has reported to this coordinator".into(),
        (_, 0) => format!("{}, none odd", count(nodes, "node")),
        (_, odd) => format!("{}, {odd} odd", count(nodes, "node")),
    }
}

pub(crate) fn group_title(group: &NodeGroup) -> String {
    let names = hostlist::brief(group.nodes.iter().map(Text::as_str));
    let size = match group.nodes.len() {
        1 => String::new(),
        size => format!(" ({size} nodes)"),
    };
    format!("{names}{size}{}", if group.live { "" } else { ": no live agent" })
}

pub(crate) fn part_cells(part: &Part) -> [String; 3] {
    let usual = part.usual.as_ref().map(|usual| format!("usually {usual}"));
    [part.names.clone(), part.state.clone(), usual.unwrap_or_default()]
}

pub(crate) fn change_cells(change: &NodeChange, now_unix_seconds: u64) -> [String; 3] {
    let what = match change.streak {
        0 | 1 => change.what.clone(),
        streak => format!("{} ({streak} changes in a row)", change.what),
    };
    [change.node.to_string(), phrase::ago(change.at_unix_seconds, now_unix_seconds), what]
}

fn write_group(page: &mut Page, group: &NodeGroup) {
    page.spans(&[(BAD, if group.odd { "odd: " } else { "" }), (STRONG, &group_title(group))]);
    page.table(&group.parts.iter().map(|part| Row::plain(part_cells(part))).collect_vec());
}

#[cfg(test)]
pub(crate) mod tests;

//! `railcheck diagnose`.

use std::cmp::Reverse;

use itertools::Itertools;
use railcheck_model::{Conclusion, Diagnosis, HostChoices, Text, hostlist};

use crate::{
    page::{BAD, DOUBTFUL, FAINT, GOOD, HELPFUL, PLAIN, Page, Row, STRONG},
    phrase::count,
    verdict::write_findings,
};

const COLUMNS: [&str; 5] = ["version", "bootstrap", "transport", "devices", "GID index"];
const MOST_GROUPS: usize = 8;

/// What each host chose, the likely causes, what is left open and the command to run next.
pub fn diagnosis(diagnosis: &Diagnosis) -> String {
    let mut page = Page::default();
    let (style, word, rest) = match diagnosis.conclusion {
        Conclusion::Fault => (BAD, "fault found", count(diagnosis.findings.len(), "finding")),
        Conclusion::NoFaultSeen => (GOOD, "no fault seen", count(diagnosis.hosts.len(), "host")),
        Conclusion::Unclear => (DOUBTFUL, "unclear", "this shows too little".into()),
    };
    page.spans(&[(style, word), (STRONG, &format!(": {rest}"))]);
    write_hosts(&mut page, &diagnosis.hosts);
    write_causes(&mut page, diagnosis);
    for note in &diagnosis.notes {
        page.paragraph(FAINT, "note: ", note);
    }
    if let Some(command) = &diagnosis.next {
        page.spans(&[(HELPFUL, "next: "), (PLAIN, command)]);
    }
    page.finish()
}

/// The findings and the open questions alone, for one error message.
pub fn likely_causes(diagnosis: &Diagnosis) -> String {
    let mut page = Page::default();
    write_causes(&mut page, diagnosis);
    page.finish()
}

fn write_causes(page: &mut Page, diagnosis: &Diagnosis) {
    for cause in &diagnosis.findings {
        write_findings(page, &[&cause.finding]);
        if !cause.could_also_be.is_empty() {
            let others = cause.could_also_be.iter().join(", ");
            page.paragraph(DOUBTFUL, "  or:   ", &format!("{others} would leave the same lines"));
        }
    }
    for question in &diagnosis.unknown {
        page.paragraph(DOUBTFUL, "unknown: ", question);
    }
}

/// A host's entry in each of [`COLUMNS`].
fn cells(host: &HostChoices) -> [String; 5] {
    let by_kind = host.devices.iter().into_group_map_by(|device| device.kind.as_ref());
    let devices = by_kind.into_iter().sorted_by_key(|(kind, _)| *kind).map(|(kind, devices)| {
        let names = devices.iter().map(|device| device.name.trim_end_matches(":1"));
        hostlist::brief(names) + &kind.map(|kind| format!(" ({kind})")).unwrap_or_default()
    });
    [
        host.versions.join(", "),
        host.interface.as_ref().map(Text::to_string).unwrap_or_default(),
        host.transports.join(", "),
        devices.format(" ").to_string(),
        host.devices.iter().filter_map(|device| device.gid_index).unique().join(","),
    ]
}

/// Like hosts share a row, the most of them first.
fn write_hosts(page: &mut Page, hosts: &[HostChoices]) {
    let groups = hosts.iter().map(|host| (cells(host), host.name.as_str())).into_group_map();
    let groups = groups
        .into_iter()
        .sorted_by_key(|(_, names)| (Reverse(names.len()), hostlist::sort_key(names[0])))
        .collect_vec();
    let values = |column: usize| {
        groups.iter().map(move |(cells, _)| &cells[column]).filter(|cell| !cell.is_empty())
    };
    let shown = (0..COLUMNS.len()).filter(|&column| values(column).next().is_some()).collect_vec();
    if shown.is_empty() {
        return;
    }
    let heading = ["hosts"].into_iter().chain(shown.iter().map(|&column| COLUMNS[column]));
    let mut rows = vec![Row::plain(heading).styled(FAINT)];
    for (cells, names) in groups.iter().take(MOST_GROUPS) {
        let mut row = vec![hostlist::brief(names.iter().copied())];
        let mut differences = Vec::new();
        for &column in &shown {
            let own = &cells[column];
            row.push(if own.is_empty() { "?".into() } else { own.clone() });
            if !own.is_empty() && values(column).next() != Some(own) {
                differences.push(COLUMNS[column]);
            }
        }
        rows.push(if differences.is_empty() {
            Row::plain(row)
        } else {
            row.push(format!("<- differs in {}", differences.join(", ")));
            Row::plain(row).styled(DOUBTFUL)
        });
    }
    page.table(&rows);
    let rest = groups.iter().skip(MOST_GROUPS).map(|(_, names)| names.len()).sum();
    if rest > 0 {
        let more = count(rest, "more host");
        page.line(FAINT, &format!("  and {more}; --format json lists them all"));
    }
}

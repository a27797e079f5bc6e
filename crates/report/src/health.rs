//! A node's faults in words: for `railcheck health`, for the fleet, and for a verdict.

use std::collections::BTreeMap;

use itertools::Itertools;
use railcheck_model::{
    Code, Fault, FaultKind, Finding, Health, Severity, StandingFault, Text, hostlist,
};

use crate::{
    page::{BAD, FAINT, GOOD, Page, STRONG},
    printable,
    verdict::write_findings,
};

/// What follows the port's name, or the node's.
fn describe(kind: &FaultKind) -> String {
    let down = |state: &Option<Text>| match state {
        Some(state) => format!("is down ({state})"),
        None => "is down".into(),
    };
    match kind {
        FaultKind::NoNetwork => "has no interface that is up and has an address".into(),
        FaultKind::Absent => "is absent".into(),
        FaultKind::Down(state) => down(state),
        FaultKind::PerhapsDown(state) => down(state) + ", and looks as if it should be up",
        FaultKind::CannotOpen => "cannot be opened".into(),
        FaultKind::NoAddress => "has no address".into(),
        FaultKind::OtherLink { has, declared } => {
            format!("is {}, not {}", has.title(), declared.title())
        }
        FaultKind::Slow { has, declared } => format!("runs at {has}, not {declared}"),
        FaultKind::Mtu { has, declared } => format!("has mtu {has}, not {declared}"),
        FaultKind::PcieBelowDeclared { has, declared } => {
            format!("is on PCIe {has}, not {declared}")
        }
        FaultKind::PcieBelowBest(pcie) => {
            format!("is on PCIe {}, where the link can do {}", pcie.now, pcie.best)
        }
        FaultKind::OldFirmware { has, declared } => {
            format!("has firmware {has}, older than {declared}")
        }
        FaultKind::NoPeerMemory => "has no GPU peer-memory module loaded".into(),
        FaultKind::Rising(rule) if rule.code == Code::LinkFlapping => {
            format!("went down {} or more times within an hour", rule.limit)
        }
        FaultKind::Rising(rule) => {
            format!("counted {} or more {} within an hour", rule.limit, rule.name())
        }
        FaultKind::Saturated(rule) => {
            format!("has {} at its maximum, which hides new ones", rule.name())
        }
    }
}

fn remedy(code: Code) -> &'static str {
    match code {
        Code::LinkDown => {
            "check the cable, the switch's port and the driver. `railcheck inventory` on the node shows what it sees"
        }
        Code::LinkFlapping => "reseat or replace the cable and its transceivers",
        Code::LinkErrors => {
            "clean or replace the cable and its transceivers. `perfquery -R` resets a counter that is at its maximum"
        }
        Code::PcieDegraded => {
            "power the node off and on, and if that does not help, reseat the card"
        }
        _ => {
            "set the node up like the others of its kind, or give it a section of its own in the layout"
        }
    }
}

/// Each fault once, with the nodes that have it. The gravest come first.
pub fn standing_faults<'a>(
    faults: impl IntoIterator<Item = (&'a Text, &'a Fault)>,
) -> Vec<StandingFault> {
    let alike = faults.into_iter().map(|(node, fault)| (fault, node.clone())).into_group_map();
    let standing = alike.into_iter().map(|(fault, mut nodes)| {
        nodes.sort_by(|a, b| hostlist::compare(a, b));
        let (port, severity) = (fault.port.clone(), fault.severity);
        StandingFault {
            nodes,
            port,
            code: fault.kind.code(),
            severity,
            what: describe(&fault.kind),
        }
    });
    let mut standing = standing.collect_vec();
    sort(&mut standing);
    standing
}

pub(crate) fn sort(faults: &mut [StandingFault]) {
    faults.sort_by(|a, b| {
        let by_name = hostlist::compare(&a.port, &b.port).then_with(|| a.what.cmp(&b.what));
        (a.severity, a.code).cmp(&(b.severity, b.code)).then(by_name).then(a.nodes.cmp(&b.nodes))
    });
}

/// Each row is some nodes, their ports that are alike, and what is wrong with those.
pub(crate) fn rows<'a>(faults: impl IntoIterator<Item = &'a StandingFault>) -> Vec<[String; 3]> {
    let mut ports: BTreeMap<_, (usize, Vec<&str>)> = BTreeMap::new();
    for (place, fault) in faults.into_iter().enumerate() {
        ports.entry((&fault.what, &fault.nodes)).or_insert((place, Vec::new())).1.push(&fault.port);
    }
    let in_order = ports.into_iter().sorted_by_key(|(_, (place, _))| *place);
    let row = |((what, nodes), (_, ports)): ((&String, &Vec<Text>), (_, Vec<_>))| {
        [hostlist::brief(nodes.iter().map(Text::as_str)), hostlist::brief(ports), what.clone()]
    };
    in_order.map(row).collect()
}

fn sentence([nodes, ports, what]: &[String; 3]) -> String {
    if ports.is_empty() { format!("{nodes} {what}") } else { format!("{nodes}: {ports} {what}") }
}

fn summary(rows: &[[String; 3]]) -> String {
    let first = rows.first().map(sentence).unwrap_or_default();
    if rows.len() > 1 { format!("{first}; and {} more", rows.len() - 1) } else { first }
}

/// One for each code and severity.
pub fn health_findings(faults: &[StandingFault]) -> Vec<Finding> {
    const MOST_EVIDENCE: usize = 32;
    let finding = |alike: &[StandingFault]| {
        let (code, severity, rows) = (alike[0].code, alike[0].severity, rows(alike));
        let nodes = alike.iter().flat_map(|fault| &fault.nodes).unique().cloned();
        let evidence = rows.iter().take(if rows.len() > 1 { MOST_EVIDENCE } else { 0 });
        let line = |[nodes, ports, what]: &[String; 3]| {
            format!("{nodes}  {}", format!("{ports} {what}").trim_start())
        };
        Finding {
            code,
            severity,
            nodes: nodes.sorted_by(|a, b| hostlist::compare(a, b)).collect(),
            more_nodes: 0,
            message: summary(&rows),
            evidence: evidence.map(line).collect(),
            remedy: Some(remedy(code).into()),
        }
    };
    faults.chunk_by(|a, b| (a.severity, a.code) == (b.severity, b.code)).map(finding).collect()
}

/// Why a node is sick, in one plain line for a scheduler. Absent if it is not.
pub fn sickness(faults: &[StandingFault]) -> Option<String> {
    let errors = rows(faults.iter().filter(|fault| fault.severity == Severity::Error));
    (!errors.is_empty()).then(|| printable(&summary(&errors)).to_string())
}

/// The first line stands alone, for a monitor that shows no more.
pub fn health(node: &Text, health: &Health, notes: &[String]) -> String {
    let faults = standing_faults(health.faults.iter().map(|fault| (node, fault)));
    let mut page = Page::default();
    let (style, word, rest) = match (sickness(&faults), &health.section) {
        (Some(why), _) => (BAD, "sick", why),
        (None, Some(hosts)) => {
            (GOOD, "healthy", format!("{node} has what is declared for {hosts}"))
        }
        (None, None) => (GOOD, "healthy", format!("{node} shows no certain fault")),
    };
    page.spans(&[(style, word), (STRONG, &format!(": {rest}"))]);
    write_findings(&mut page, &health_findings(&faults).iter().collect_vec());
    notes.iter().for_each(|note| page.paragraph(FAINT, "note: ", note));
    page.finish()
}

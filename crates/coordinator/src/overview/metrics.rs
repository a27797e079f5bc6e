//! Prometheus metrics. Only a standing fault names its node, so a healthy fleet of any size has few.

use std::sync::LazyLock;

use itertools::Itertools;
use prometheus_client::{
    encoding::text::encode,
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};
use railcheck_model::{Code, Fleet, NodeGroup, Outcome, Severity, Verdict};

pub(super) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A layout with a mistake in it gives every port of the fleet a fault.
const MOST_FAULTS_NAMED: usize = 10_000;

type Labelled<M> = Family<Vec<(&'static str, &'static str)>, M>;

static VERDICTS: LazyLock<Labelled<Counter>> = LazyLock::new(Family::default);
static FINDINGS: LazyLock<Labelled<Counter>> = LazyLock::new(Family::default);

pub(crate) fn count_verdict(outcome: &Outcome) {
    VERDICTS.get_or_create(&vec![("verdict", outcome.verdict.as_str())]).inc();
    let loud = outcome.findings.iter().filter(|finding| finding.severity != Severity::Info);
    for (code, severity) in
        loud.map(|finding| (finding.code.as_str(), finding.severity.as_str())).unique()
    {
        FINDINGS.get_or_create(&vec![("code", code), ("severity", severity)]).inc();
    }
}

/// A standby has no fleet.
pub(super) fn text(leads: bool, fleet: Option<&Fleet>, may_name_nodes: bool) -> String {
    // From zero, so that a rate sees the first refusal.
    for verdict in Verdict::ALL {
        VERDICTS.get_or_create(&vec![("verdict", verdict.as_str())]).inc_by(0);
    }
    let leader: Gauge = Gauge::default();
    leader.set(leads.into());
    let nodes = Labelled::<Gauge>::default();
    if let Some(fleet) = fleet {
        for state in ["usual", "odd", "gone"] {
            let groups = fleet.groups.iter().filter(|group| state_of(group) == state);
            let count: usize = groups.map(|group| group.nodes.len()).sum();
            nodes.get_or_create(&vec![("state", state)]).set(count as i64);
        }
    }
    let all_faults = || fleet.into_iter().flat_map(faults);
    let room = if may_name_nodes { MOST_FAULTS_NAMED } else { 0 };
    let (named, unnamed) = (Family::<_, Gauge>::default(), Gauge::<i64>::default());
    for [node, port, code, severity] in all_faults().take(room) {
        let labels = [("node", node), ("port", port), ("code", code), ("severity", severity)];
        named.get_or_create(&labels.map(|(name, value)| (name, escaped(value)))).set(1);
    }
    unnamed.set(all_faults().skip(room).count() as i64);
    let mut registry = Registry::with_prefix("railcheck");
    registry.register("leader", "Whether this coordinator leads", leader);
    registry.register("nodes", "Nodes whose agents have reported", nodes);
    registry.register("fault", "1 for each fault that a node has now", named);
    registry.register("unnamed_faults", "Faults that railcheck_fault leaves out", unnamed);
    registry.register("verdicts", "Verdicts issued", VERDICTS.clone());
    registry.register("findings", "Verdicts that held this finding", FINDINGS.clone());
    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = encode(&mut text, &registry);
    text
}

/// Each one's node, port, code and severity. The gravest come first.
fn faults(fleet: &Fleet) -> impl Iterator<Item = [&str; 4]> {
    let gone = fleet.groups.iter().filter(|group| !group.live).flat_map(|group| &group.nodes);
    let gone = gone.map(|node| [node, "", Code::NodeMissing.as_str(), Severity::Error.as_str()]);
    gone.chain(fleet.faults.iter().flat_map(|fault| {
        let (code, severity) = (fault.code.as_str(), fault.severity.as_str());
        fault.nodes.iter().map(move |node| [node, fault.port.as_str(), code, severity])
    }))
}

/// The encoder writes a label as it is, and a node chooses its own ports' names.
fn escaped(value: &str) -> String {
    value.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n")
}

fn state_of(group: &NodeGroup) -> &'static str {
    match (group.live, group.odd) {
        (false, _) => "gone",
        (true, true) => "odd",
        (true, false) => "usual",
    }
}

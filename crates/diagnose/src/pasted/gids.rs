//! What the planner mends in GIDs without a word, and a job that runs alone would fail on.

use itertools::Itertools;
use railcheck_model::{Code, Finding, Gid, GidType, NodePlan, Plan, Severity, Text, hostlist};

use super::{inventory::default_gid, node::Node};

const MOST_EVIDENCE: usize = 6;

/// One port of the plan.
struct End<'a> {
    host: &'a Text,
    device: &'a Text,
    planned: &'a Gid,
    default: Option<&'a Gid>,
}

pub(super) fn fault(nodes: &[&Node], plan: &Plan) -> Option<Finding> {
    let ends = nodes.iter().zip(&plan.nodes).flat_map(|(node, own)| ends(node, own)).collect_vec();
    off_the_rail(&ends).or_else(|| only_version_1(&ends))
}

fn ends<'a>(node: &'a Node, plan: &'a NodePlan) -> impl Iterator<Item = End<'a>> {
    plan.rails.iter().filter_map(move |rail| {
        let mut ports = node.ports.iter();
        let port = ports.find(|own| own.device.name == rail.device && own.number == rail.port)?;
        let planned = port.gids.iter().find(|gid| Some(gid.index) == rail.gid_index)?;
        let default = default_gid(&port.gids);
        let end = End { host: &node.name, device: &port.device.name, planned, default };
        planned.address().is_ipv4().then_some(end)
    })
}

fn off_the_rail(ends: &[End<'_>]) -> Option<Finding> {
    let seen = |end: &End<'_>| {
        let default = end.default.filter(|default| default.gid != end.planned.gid)?;
        Some(format!(
            "has {} at index {}, and its rail's {} at {}",
            default.address(),
            default.index,
            end.planned.address(),
            end.planned.index
        ))
    };
    let remedy = "Name the rails' network in NCCL_IB_ADDR_RANGE, or start the job through \
        `railcheck run`, which finds each port's index.";
    finding(ends, seen, "the GID that libraries take by default is not on the rail", remedy)
}

fn only_version_1(ends: &[End<'_>]) -> Option<Finding> {
    ends.iter().find(|end| end.planned.kind == GidType::V1 && end.default.is_some())?;
    let seen = |end: &End<'_>| end.default.is_none().then(|| "has no GID of RoCE v2".into());
    let remedy = "Turn RoCE v2 on for those cards, or set NCCL_IB_ROCE_VERSION_NUM=1 on all hosts.";
    finding(ends, seen, "a port speaks only RoCE v1, while the others take v2 by default", remedy)
}

/// Blames the hosts of the ends on which something is `seen`.
fn finding(
    ends: &[End<'_>],
    seen: impl Fn(&End<'_>) -> Option<String>,
    fault: &str,
    remedy: &str,
) -> Option<Finding> {
    let lines = ends.iter().filter_map(|end| {
        Some((end.host.clone(), format!("{}  {} {}", end.host, end.device, seen(end)?)))
    });
    let (hosts, evidence): (Vec<_>, Vec<_>) = lines.unique_by(|(host, _)| host.clone()).unzip();
    let list = hostlist::brief(hosts.iter().map(|name| name.as_str()));
    (!hosts.is_empty()).then(|| Finding {
        code: Code::GidUnusable,
        severity: Severity::Warning,
        nodes: hosts,
        more_nodes: 0,
        message: format!("on {list}, {fault}"),
        evidence: evidence.into_iter().take(MOST_EVIDENCE).collect(),
        remedy: Some(remedy.into()),
    })
}

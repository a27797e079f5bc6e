//! Phrases that several reports share.

use itertools::Itertools;
use railcheck_model::{
    Alternative, Code, Coverage, Evidence, Library, Outcome, Plan, Rate, Severity, Transport,
    hostlist,
};

/// A longer host list no longer fits a screen beside the findings.
const LONGEST_EXCLUDE: usize = 800;

/// `1 node`, `2 nodes`.
pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// What follows `agreed:` or `refused:`.
pub(crate) fn headline(outcome: &Outcome) -> String {
    let nodes = count(outcome.node_count, "node");
    let Some(plan) = &outcome.plan else {
        let error = outcome.findings.iter().find(|it| it.severity == Severity::Error);
        let obstacle = error.map_or("cannot all start", |it| obstacle(it.code));
        return match outcome.node_count {
            1 => format!("{nodes} {}", obstacle.replace(" all ", " ")),
            _ => format!("{nodes} {obstacle}"),
        };
    };
    match plan.transport {
        Transport::Local => format!("{nodes}, so nothing crosses a network"),
        _ => format!("{nodes} on {}", fabric(plan)),
    }
}

fn obstacle(code: Code) -> &'static str {
    match code {
        Code::NodeMissing => "cannot all be found",
        Code::JobMismatch => "cannot agree on what the job is",
        Code::NoCommonNetwork | Code::ProbeFailed => "cannot all reach each other",
        Code::MixedFabric | Code::RdmaUnusable | Code::MemlockLow | Code::LibraryLacksRdma => {
            "cannot all use RDMA"
        }
        Code::RequirementUnmet => "cannot give the job what it demands",
        Code::FabricSplit => "cannot all reach each other over RDMA",
        Code::RailMissing | Code::RailsCrossed => "cannot all use the same rails",
        Code::LinkSlow => "cannot all run at full speed",
        Code::MtuMismatch => "cannot all exchange full-size packets",
        Code::GidUnusable => "cannot all use RoCE",
        Code::PkeyMismatch => "cannot share an InfiniBand partition",
        Code::LibraryMismatch => "cannot work together with the libraries they have",
        Code::SettingsDiffer | Code::SettingOverridden => "cannot run with the inherited settings",
        Code::HostnameUnreachable => "cannot all be reached by name",
        Code::RouteMismatch | Code::ArpFlux => "cannot keep traffic on the chosen interfaces",
        Code::Switchless => "cannot all reach each other by a cable",
        Code::ProbeIncomplete => "cannot all be probed",
        Code::VersionAssumed => "cannot be planned without a library's version",
        Code::PlanWithheld => "cannot be given settings that pass railcheck's own check",
    }
}

fn fabric(plan: &Plan) -> String {
    let most = plan.libraries.values().map(|share| share.rails).max();
    let rails = plan.nodes.first().map(|node| node.rails.len()).or(most).unwrap_or(0);
    carrier(plan, plan.transport, rails)
}

/// `InfiniBand, 8 x 400 Gb/s` or `TCP over bond0 (25 Gb/s)`.
pub(crate) fn carrier(plan: &Plan, transport: Transport, rails: usize) -> String {
    if transport != Transport::Tcp {
        return rdma(transport, rails, plan.rail_rate);
    }
    let controls = plan.nodes.iter().filter_map(|node| node.control.as_ref());
    let names = controls.map(|control| control.interface.as_str()).unique().take(4).collect_vec();
    let over = match names.len() {
        0 => String::new(),
        1..=3 => format!(" over {}", names.join(" or ")),
        _ => " over each node's own interface".into(),
    };
    let rate = plan.control_rate.map(|rate| format!(" ({rate})")).unwrap_or_default();
    format!("TCP{over}{rate}")
}

fn rdma(transport: Transport, rails: usize, rate: Option<Rate>) -> String {
    match (rails, rate) {
        (0, _) => transport.title().into(),
        (_, Some(rate)) => format!("{}, {rails} x {rate}", transport.title()),
        (_, None) => format!("{}, {}", transport.title(), count(rails, "rail")),
    }
}

pub(crate) fn evidence(plan: &Plan) -> &'static str {
    match (plan.evidence, plan.coverage) {
        (Evidence::Inferred, _) => "inferred, not probed",
        (Evidence::Probed, Some(Coverage::AllPairs)) => "all pairs probed",
        (Evidence::Probed, _) => "a sample of pairs probed",
    }
}

pub(crate) fn library(library: Library) -> &'static str {
    match library {
        Library::Nccl => "NCCL",
        Library::Gloo => "Gloo",
        Library::Ucx => "UCX",
        Library::OpenMpi => "Open MPI",
        Library::IntelMpi => "Intel MPI",
        Library::Libfabric => "libfabric",
        Library::Nvshmem => "NVSHMEM",
        Library::Byteps => "BytePS",
        Library::Vllm => "vLLM",
        Library::Sglang => "SGLang",
    }
}

/// Never writes part of a list after `--exclude`, since pasting that would not mend the job.
pub(crate) fn alternative(alternative: &Alternative, node_count: usize) -> String {
    let names = || alternative.exclude.iter().map(|name| name.as_str());
    let left_out = alternative.exclude.len() + alternative.more_nodes;
    let list = hostlist::fold(names());
    let which = if alternative.more_nodes > 0 {
        format!("{left_out} nodes, among them {}", hostlist::fold(names().take(8)))
    } else if list.len() > LONGEST_EXCLUDE {
        format!("{} (--format json lists them all)", hostlist::brief(names()))
    } else {
        format!("{} (--exclude={list} in Slurm)", count(left_out, "node"))
    };
    let others = match node_count.saturating_sub(left_out) {
        1 => "the other one".into(),
        others => format!("the other {others}"),
    };
    let gain = rdma(alternative.transport, alternative.rails, alternative.rail_rate);
    format!("run without {which} to get {gain} on {others}")
}

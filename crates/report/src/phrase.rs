//! Phrases that several reports share.

use itertools::Itertools;
use railcheck_model::{
    Alternative, Code, Coverage, Device, Evidence, Library, LibraryShare, NodePlan, Outcome, Plan,
    Port, PortState, Rate, Severity, Transport, hostlist,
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
        let error = outcome.findings.iter().find(|finding| finding.severity == Severity::Error);
        let obstacle = error.map_or("cannot all start", |error| obstacle(error.code));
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
        Code::Newer(_) => "cannot all start",
        Code::NodeMissing => "cannot all be found",
        Code::JobMismatch => "cannot agree on what the job is",
        Code::NoCommonNetwork | Code::ProbeFailed | Code::WrongInterface => {
            "cannot all reach each other"
        }
        Code::MixedFabric | Code::RdmaUnusable | Code::MemlockLow | Code::LibraryLacksRdma => {
            "cannot all use RDMA"
        }
        Code::RequirementUnmet => "cannot give the job what it demands",
        Code::FabricSplit => "cannot all reach each other over RDMA",
        Code::RailMissing | Code::RailsCrossed => "cannot all use the same rails",
        Code::LinkSlow | Code::SlowPath => "cannot all run at full speed",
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
        Code::PlanWithheld => "cannot be given settings that are sure to work",
        Code::LinkDown
        | Code::LinkFlapping
        | Code::LinkErrors
        | Code::PcieDegraded
        | Code::LayoutMismatch => "cannot all pass their health checks",
        Code::InventoryIncomplete => "cannot be planned from what their inventories show",
    }
}

fn rail_count(plan: &Plan) -> usize {
    let most = plan.libraries.values().map(|share| share.rails).max();
    plan.nodes.first().map(|node| node.rails.len()).or(most).unwrap_or(0)
}

/// `InfiniBand, 8 x 400 Gb/s` or `TCP over bond0 (25 Gb/s)`.
fn fabric(plan: &Plan) -> String {
    match plan.transport {
        Transport::Tcp => tcp(plan, |node| Some(&node.control.as_ref()?.interface)),
        transport => rdma(transport, rail_count(plan), plan.rail_rate),
    }
}

/// What a library gets. The plan's rates are not those of a library that keeps to other ports.
pub(crate) fn share(plan: &Plan, library: Library, share: LibraryShare) -> String {
    let all = rail_count(plan);
    match share.transport {
        Transport::Tcp => tcp(plan, |node| interfaces(library, node)),
        other if other != plan.transport => rdma(other, share.rails, None),
        same if share.rails < all => format!("{}, {} of {all} rails", same.title(), share.rails),
        same => rdma(same, share.rails, plan.rail_rate),
    }
}

/// The libraries that could use the plan's RDMA and get less than all of it.
pub(crate) fn shortfalls(plan: &Plan) -> impl Iterator<Item = String> {
    let whole = LibraryShare { transport: plan.transport, rails: rail_count(plan) };
    let short = plan.libraries.iter().filter(move |(library, given)| {
        matches!(library, Library::Nccl | Library::Ucx | Library::Nvshmem) && **given != whole
    });
    short.map(|(name, given)| format!("{} gets {}", library(*name), share(plan, *name, *given)))
}

/// The interfaces that the plan names for a library. None if it keeps an inherited choice.
fn interfaces(library: Library, node: &NodePlan) -> Option<&str> {
    let variable = match library {
        Library::Nccl => "NCCL_SOCKET_IFNAME",
        Library::Gloo => "GLOO_SOCKET_IFNAME",
        Library::Ucx => "UCX_NET_DEVICES",
        Library::OpenMpi => "OMPI_MCA_btl_tcp_if_include",
        Library::IntelMpi | Library::Libfabric => "FI_TCP_IFACE",
        Library::Nvshmem => "NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME",
        Library::Byteps => "DMLC_NODE_HOST",
        Library::Vllm => "VLLM_HOST_IP",
        Library::Sglang => "SGLANG_HOST_IP",
    };
    let (value, control) = (node.env.get(variable)?, node.control.as_ref()?);
    let is_control = value.parse() == Ok(control.address);
    Some(if is_control { &control.interface } else { value.trim_start_matches('=') })
}

fn tcp<'a>(plan: &'a Plan, interfaces: impl Fn(&'a NodePlan) -> Option<&'a str>) -> String {
    let names = plan.nodes.iter().filter_map(&interfaces).unique().take(4).collect_vec();
    let over = match names.len() {
        0 if plan.nodes.is_empty() => String::new(),
        0 => " over the interfaces that it inherits".into(),
        1..=3 if plan.nodes.iter().any(|node| interfaces(node).is_none()) => {
            format!(" over {} or the interfaces that it inherits", names.join(" or "))
        }
        1..=3 => format!(" over {}", names.join(" or ")),
        _ => " over each node's own interface".into(),
    };
    let is_control = |node: &'a NodePlan| {
        interfaces(node) == node.control.as_ref().map(|control| control.interface.as_str())
    };
    let rate = plan.control_rate.filter(|_| plan.nodes.iter().all(is_control));
    format!("TCP{over}{}", rate.map(|rate| format!(" ({rate})")).unwrap_or_default())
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
    } else if alternative.excludes_pods {
        format!("{list} (a node affinity moves a pod)")
    } else {
        format!("{} (--exclude={list} in Slurm)", count(left_out, "node"))
    };

    let gain = rdma(alternative.transport, alternative.rails, alternative.rail_rate);
    match node_count.saturating_sub(left_out) {
        1 => format!("without {which}, the other runs alone"),
        others => format!("without {which}, the other {others} get {gain}"),
    }
}

/// Why a port cannot be used: `down (Polling)`.
pub(crate) fn outage(device: &Device, port: &Port) -> String {
    match (port.state, &port.physical, &device.unusable) {
        (PortState::Active, _, Some(_)) => "cannot be opened".into(),
        (state, Some(physical), _) => format!("{state} ({physical})"),
        (state, None, _) => state.to_string(),
    }
}

/// `3 minutes ago`.
pub(crate) fn ago(then_unix_seconds: u64, now_unix_seconds: u64) -> String {
    let seconds = now_unix_seconds.saturating_sub(then_unix_seconds) as usize;
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    let (length, unit) =
        units.into_iter().find(|(length, _)| seconds >= 2 * length).unwrap_or((1, "second"));
    format!("{} ago", count(seconds / length, unit))
}

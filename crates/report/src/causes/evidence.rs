//! The lines under a finding: each a host list, and what was seen there.

use std::cmp::Reverse;

use itertools::Itertools;
use railcheck_model::{
    Cause, Expected, PartitionKey, PortFact, PortName, PortState, Seen, Setting, Text, hostlist,
};

use super::Who;
use crate::{bandwidth::figure, reasons::wording};

const MOST_LINES: usize = 6;

/// The blamed nodes come first, and the most of them first.
pub(super) fn lines(cause: &Cause, names: &[Text]) -> Vec<String> {
    let is_blamed = |nodes: &[usize]| cause.nodes.binary_search(&nodes[0]).is_ok();
    let mut groups = cause.evidence.iter().collect_vec();
    groups.sort_by_key(|(_, nodes)| (!is_blamed(nodes), Reverse(nodes.len()), nodes[0]));
    let rest =
        groups.split_off(if groups.len() > MOST_LINES { MOST_LINES - 1 } else { groups.len() });
    let rest = rest
        .into_iter()
        .flat_map(|(_, nodes)| nodes)
        .copied()
        .sorted_unstable()
        .dedup()
        .collect_vec();
    let mut rows = groups
        .into_iter()
        .map(|(seen, nodes)| (Who::of(nodes, names).list, describe(seen)))
        .collect_vec();
    rows.extend((!rest.is_empty()).then(|| (Who::of(&rest, names).list, "not shown".into())));
    let width = rows.iter().map(|(list, _)| list.chars().count()).max().unwrap_or(0);
    rows.into_iter().map(|(list, text)| format!("{list:width$}  {text}")).collect()
}

/// By the device's name alone where that is enough, so that names fold: `mlx5_[0-7]`.
fn port(PortName(name, number): &PortName) -> String {
    if *number > 1 { format!("{name}:{number}") } else { name.to_string() }
}

fn ports(names: &[PortName]) -> String {
    hostlist::brief(names.iter().map(port).collect_vec().iter().map(String::as_str))
}

fn describe(seen: &Seen) -> String {
    match seen {
        Seen::Ports(names, fact) => port_fact(&ports(names), fact),
        Seen::OnlyPorts(names) if names.is_empty() => "has no such port to use".into(),
        Seen::OnlyPorts(names) => format!("has only {}", ports(names)),
        Seen::OnlyLinks(links) if links.is_empty() => "no RDMA device".into(),
        Seen::OnlyLinks(links) => {
            format!("only {} ports", links.iter().map(|link| link.title()).join(" and "))
        }
        Seen::Memlock(bytes) => format!("the hard limit is {} KiB", bytes >> 10),
        Seen::Gap(gap) => format!("could not read {}: {}", gap.what, gap.why),
        Seen::Subnets(subnets) if subnets.is_empty() => "no usable interface".into(),
        Seen::Subnets(subnets) => {
            subnets.iter().map(|(name, subnet)| format!("{name} {subnet}")).join(", ")
        }
        Seen::InterfaceMtu(name, mtu) => format!("{name} has MTU {mtu}"),
        Seen::BestRoute { by, instead_of } => {
            format!("the best route to its peers leaves by {by}, not {instead_of}")
        }
        Seen::SharedSubnet(names) => {
            format!("{} share a subnet", hostlist::brief(names.iter().map(Text::as_str)))
        }
        Seen::Hostname(Some(address)) => format!("resolves to {address}"),
        Seen::Hostname(None) => "does not resolve".into(),
        Seen::Build { version: None, .. } => "not seen".into(),
        Seen::Build { version: Some(version), path: None } => version.to_string(),
        Seen::Build { version: Some(version), path: Some(path) } => format!("{version} at {path}"),
        Seen::Plugin(name) => name.as_deref().unwrap_or("no plugin").into(),
        Seen::Gpus(gpus) => format!("the job holds GPU {}", gpus.iter().join(",")),
        Seen::HasDc(has) => if *has { "has dc" } else { "has no dc" }.into(),
        Seen::Setting(own) => setting(own),
        Seen::Replaced(own, now) => {
            format!("{} is now {}", setting(own), now.as_deref().unwrap_or("unset"))
        }
    }
}

fn setting(Setting { name, value, is_from_file }: &Setting) -> String {
    match value {
        Some(value) => {
            format!("{name}={value}{}", if *is_from_file { " (config file)" } else { "" })
        }
        None => format!("{name} unset"),
    }
}

fn partition(key: &PartitionKey) -> String {
    let kind = if key.is_full_member() { "full" } else { "limited" };
    format!("partition {:#06x} ({kind} member)", key.partition())
}

fn port_fact(ports: &str, fact: &PortFact) -> String {
    let beside = |gpu: &Option<u16>| gpu.map(|gpu| format!(" (GPU {gpu})")).unwrap_or_default();
    let rest = match fact {
        PortFact::Inactive(PortState::Init, _) => {
            "in state init: no subnet manager has set it up".into()
        }
        PortFact::Inactive(state, Some(physical)) => format!("{state} ({physical})"),
        PortFact::Inactive(state, None) => state.to_string(),
        PortFact::Closed(why) => format!("closed to the job: {why}"),
        PortFact::Unused(why) => format!("unused: {}", wording::unused(*why)),
        PortFact::GidKind(kind, is_ipv4) => {
            format!("limited to {kind} {} GIDs", if *is_ipv4 { "IPv4" } else { "IPv6" })
        }
        PortFact::Partitions(keys) => {
            format!("only in {}", keys.iter().map(partition).join(" and "))
        }
        PortFact::InSubnet(subnet) => format!("in {subnet}"),
        PortFact::LinkLocal => "without an IP address".into(),
        PortFact::Managed { sm_lid: None, .. } => "on another network".into(),
        PortFact::Managed { sm_lid: Some(lid), prefix: None } => format!("under SM LID {lid}"),
        PortFact::Managed { sm_lid: Some(lid), prefix: Some(prefix) } => {
            format!("under SM LID {lid}, subnet prefix {prefix:#018x}")
        }
        PortFact::Rate(rate) => format!("at {rate}"),
        PortFact::Mtu { own, usual } => format!("has RDMA MTU {own} against {usual}"),
        PortFact::NeedsGid(index) => format!("needs index {index}"),
        PortFact::Crossed { gpu, usual, usual_gpu } => {
            let peer = format!("{}{}", port(usual), beside(usual_gpu));
            return format!("{ports}{} shares a rail with the others' {peer}", beside(gpu));
        }
        PortFact::LosesLargePackets => "loses full-size packets".into(),
        PortFact::LeadsTo(other, node) => format!("leads to the rail of {} on {node}", port(other)),
        PortFact::NoPath { sends, receives, peers, error, gid } => {
            let peers = match peers.len() {
                0 => "its peers".into(),
                _ => hostlist::brief(peers.iter().map(Text::as_str)),
            };
            let fault = match (sends, receives) {
                (true, _) => "can connect out, but not be reached by",
                (_, true) => "can be reached, but not connect to",
                _ => "has no path to",
            };
            let gid = gid.map(|index| format!(" with GID index {index}")).unwrap_or_default();
            format!("{fault} {peers}{gid} ({})", error.as_deref().unwrap_or("timed out"))
        }
        PortFact::Detour { by, is_receiver: true } => {
            return format!("traffic for {ports} arrives on {by}");
        }
        PortFact::Detour { by, is_receiver: false } => {
            return format!("traffic meant for {ports} arrives on the peer's {by}");
        }
        PortFact::NotProbed(Some(why)) => format!("was not tested: {why}"),
        PortFact::NotProbed(None) => "came into the plan after the last pass".into(),
        PortFact::Slow { sends, peer, rate, loss_percent, expected } => {
            let verb = if *sends { "sends" } else { "receives" };
            let peer = peer.as_ref().map(|node| format!(" to {node}")).unwrap_or_default();
            let loss = loss_percent.map(|percent| format!(" and loses {percent}% of packets"));
            let expected = match expected {
                Some(Expected::OfOthers(rate)) => {
                    format!(", where others reach {} Gb/s", figure(*rate))
                }
                Some(Expected::OfLink(rate)) => format!(", on a link of {rate}"),
                None => String::new(),
            };
            format!("{verb} {} Gb/s{peer}{}{expected}", figure(*rate), loss.unwrap_or_default())
        }
        PortFact::Unmeasured(why) => return format!("{ports}: {why}"),
        PortFact::FailedOnce => "failed once, and that was not confirmed".into(),
    };
    format!("{ports} {rest}")
}

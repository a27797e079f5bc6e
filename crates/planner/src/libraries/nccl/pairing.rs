//! Which NIC NCCL joins to which. It pairs them by position, and no variable reorders them.

use itertools::Itertools;
use railcheck_model::{Code, Severity, Version};

use super::{releases, transport};
use crate::{
    fabric::{Enumeration, Fabric, Member, Rail, aligned, network_count, of_node},
    ip::supernet,
    job::{Job, count_of},
    libraries::{Settings, Setup, inherited, settings::number},
    note::Note,
};

const ROUTING: &str = "NCCL_IB_SUBNET_AWARE_ROUTING";
const PREFIX_LEN: &str = "NCCL_IB_SUBNET_PREFIX_LEN";
const CROSS_NIC: &str = "NCCL_CROSS_NIC";
const MERGE_NICS: &str = "NCCL_IB_MERGE_NICS";
const MERGE_LEVEL: &str = "NCCL_NET_MERGE_LEVEL";

const SORTS_BY_PCI_SINCE: Version = Version(2, 29, 7);
const ROUTES_BY_SUBNET_SINCE: Version = Version(2, 30, 7);
const FUSES_SINCE: Version = Version(2, 20, 3);
const HAS_MERGE_LEVEL_SINCE: Version = Version(2, 24, 0);
const SURVIVES_REFUSED_MERGE_SINCE: Version = Version(2, 26, 0);

/// Every order in which the job's NCCL may number its ports. A plugin keeps verbs order.
pub(crate) fn enumerations(job: &Job) -> &'static [Enumeration] {
    let releases = releases(job);
    if releases.all_before(SORTS_BY_PCI_SINCE) {
        &[Enumeration::Verbs]
    } else if releases.all_since(SORTS_BY_PCI_SINCE)
        && job.nodes.iter().all(|it| transport::plugin(it).is_none())
    {
        &[Enumeration::Pci]
    } else {
        &[Enumeration::Verbs, Enumeration::Pci]
    }
}

fn is_routing_set_up(job: &Job) -> bool {
    job.nodes.iter().all(|it| number(it, ROUTING) == Some(1))
}

/// A wrong guess here would hang the job, so an unseen NCCL counts only if the user vouches for it.
pub(in crate::libraries) fn routes_by_subnet(
    job: &Job,
    rails: &[Rail],
    only_if_set_up: bool,
) -> bool {
    let releases = releases(job);
    let is_set_up = is_routing_set_up(job);
    let can = releases.all_since(ROUTES_BY_SUBNET_SINCE) || !releases.is_known() && is_set_up;
    can && (is_set_up || !only_if_set_up) && separating_length(job, rails).is_some()
}

/// One prefix length under which each network is one subnet and no two share one. NCCL reads no
/// netmask, and takes /64 for IPv6.
fn separating_length(job: &Job, rails: &[Rail]) -> Option<u8> {
    let addresses = rails
        .iter()
        .flat_map(|rail| rail.iter())
        .map(|it| Some((it.network, it.address()?.addr())));
    let networks = addresses.collect::<Option<Vec<_>>>()?.into_iter().into_group_map();
    let spans = networks.into_values().map(supernet).collect::<Option<Vec<_>>>()?;
    let longest = spans.iter().map(|it| it.prefix_len()).min()?;
    let separates = |&length: &u8| {
        length <= longest
            && spans
                .iter()
                .map(|it| ipnet::IpNet::new(it.addr(), length).map(|it| it.trunc()).ok())
                .all_unique()
    };
    if spans[0].addr().is_ipv6() {
        return Some(64).filter(separates);
    }
    let asked_for = number(job.nodes[0], PREFIX_LEN).and_then(|it| u8::try_from(it).ok());
    asked_for.into_iter().chain([24, longest]).find(separates)
}

/// The rails that NCCL will pair rightly, with the settings that make it do so.
pub(super) fn pair<'a>(
    setup: &mut Setup<'_, 'a>,
    fabric: &Fabric,
    rails: Vec<Rail<'a>>,
    has_plugin: bool,
) -> Vec<Rail<'a>> {
    let job = setup.job;
    let in_line =
        if fabric.is_switchless { Vec::new() } else { aligned(job, &rails, enumerations(job)) };
    let is_routed = in_line.len() < rails.len()
        && (fabric.is_switchless || !has_plugin && routes_by_subnet(job, &rails, false));
    if in_line.len() < rails.len() && !fabric.is_switchless {
        let outcome = if is_routed {
            "NCCL keeps every rail by choosing ports by subnet, at some cost in GPU locality".into()
        } else {
            format!(
                "NCCL pairs NICs by position, so it keeps {} of {}",
                in_line.len(),
                count_of(rails.len(), "rail")
            )
        };
        setup.note(Note::info(Code::RailsCrossed, job.all().collect(), outcome));
    }
    let rails = if is_routed { rails } else { in_line };
    let is_isolated = fabric.is_switchless || network_count(&rails) > 1;
    if is_routed || is_isolated && is_routing_set_up(job) {
        route_by_subnet(&mut setup.settings, &rails);
    }
    if is_isolated && !fabric.is_switchless {
        for node in job.all() {
            let severity = if number(job.nodes[node], CROSS_NIC) == Some(1) {
                Severity::Warning
            } else {
                Severity::Info
            };
            setup.settings.set_at(severity, node, CROSS_NIC, 0);
        }
    }
    settle_fusion(&mut setup.settings, &rails, is_routed);
    rails
}

fn route_by_subnet(settings: &mut Settings, rails: &[Rail]) {
    let Some(length) = separating_length(settings.job, rails) else {
        return settings.set_everywhere(ROUTING, "0");
    };
    settings.set_everywhere(ROUTING, "1");
    if length <= 32 {
        settings.set_everywhere(PREFIX_LEN, &length.to_string());
    }
}

/// Ports of one card, which NCCL fuses into one device by default.
fn card<'a>(member: &Member<'a>) -> &'a str {
    let slot = member.device.pci.as_ref().and_then(|it| it.rsplit_once('.'));
    slot.map_or(&member.device.name, |(slot, _function)| slot)
}

/// Fused ports pair with their peer's by position, which is safe only on one network and when
/// every node fuses alike.
fn settle_fusion(settings: &mut Settings, rails: &[Rail], is_routed: bool) {
    let job = settings.job;
    let releases = releases(job);
    // For each node, the networks of each card that has several ports.
    let fusions = job.each(|node| {
        let ports = of_node(rails, node).map(|it| (card(it), it.network)).sorted_unstable();
        let cards = ports.as_slice().chunk_by(|a, b| a.0 == b.0);
        let fused = cards.filter(|ports| ports.len() > 1);
        fused.map(|ports| ports.iter().map(|it| it.1).collect_vec()).sorted().collect_vec()
    });
    let spans_networks = fusions.iter().flatten().any(|networks| !networks.iter().all_equal());
    let are_widths_alike =
        fusions.iter().map(|it| it.iter().map(Vec::len).sorted().collect_vec()).all_equal();
    let can_fuse = fusions.iter().any(|it| !it.is_empty());
    let are_settings_alike = [MERGE_NICS, MERGE_LEVEL]
        .iter()
        .filter(|name| job.inherits(name))
        .all(|name| job.nodes.iter().map(|it| inherited(it, name)).all_equal());
    let is_chosen = are_settings_alike
        && inherited(job.nodes[0], MERGE_LEVEL).is_some()
        && !is_routed
        && fusions.iter().all_equal();
    let must_stop =
        (spans_networks && !is_chosen) || !are_widths_alike || (can_fuse && !are_settings_alike);

    let is_older = releases.all_before(HAS_MERGE_LEVEL_SINCE);
    let has_fatal_switch = releases.all_since(HAS_MERGE_LEVEL_SINCE)
        && releases.some_before(SURVIVES_REFUSED_MERGE_SINCE);
    let switched_off =
        job.those(|node| has_fatal_switch && number(job.nodes[node], MERGE_NICS) == Some(0));
    for &node in &switched_off {
        settings.set_at(
            if can_fuse { Severity::Warning } else { Severity::Info },
            node,
            MERGE_NICS,
            1,
        );
    }
    if releases.all_before(FUSES_SINCE) || !must_stop && switched_off.is_empty() {
        return;
    }
    // Both are right in every release: at level LOC, no merge is tried that the switch could refuse.
    if is_older || !releases.is_known() {
        settings.set_everywhere(MERGE_NICS, "0");
    }
    if !is_older {
        settings.set_everywhere(MERGE_LEVEL, "LOC");
    }
}

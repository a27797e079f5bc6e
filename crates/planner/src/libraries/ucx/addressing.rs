//! How UCX addresses its peers: GIDs, partitions, and which ports it believes to connect.

use std::collections::BTreeSet;

use ipnet::IpNet;
use itertools::Itertools;
use railcheck_model::{Code, Gid, GidType, Inventory, Port, Severity, Transport, Version};

use super::releases;
use crate::{
    fabric::{Fabric, Member, Rail, network_count, of_node, subnet_prefix, with_one_value},
    ip::is_ipv6_link_local,
    job::{Job, count_of},
    libraries::{Settings, Setup, gids::lost_to_gids, inherited, settings::negation},
    note::Note,
    tally,
};

const INDEX: &str = "UCX_IB_GID_INDEX";
const SUBNETS: &str = "UCX_IB_ROCE_SUBNETS";
const LOCAL_SUBNET: &str = "UCX_IB_ROCE_LOCAL_SUBNET";
const REACHABILITY: &str = "UCX_IB_ROCE_REACHABILITY_MODE";
const PKEY: &str = "UCX_IB_PKEY";

pub(in crate::libraries) const GID_VARIABLES: [&str; 2] = [INDEX, SUBNETS];

const HAS_LOCAL_SUBNET_SINCE: Version = Version(1, 11, 0);
const HAS_SUBNETS_SINCE: Version = Version(1, 18, 0);

fn pinned(node: &Inventory) -> Option<u16> {
    inherited(node, INDEX)?.parse().ok()
}

/// UCX's own choice among the GIDs that `subnets` admit.
fn pick(port: &Port, subnets: Option<&str>) -> Option<u16> {
    let is_admitted = |gid: &&Gid| {
        subnets.is_none_or(|list| {
            let (is_inverted, list) = negation(list);
            list.split(',')
                .filter_map(|it| it.parse::<IpNet>().ok())
                .any(|it| it.contains(&gid.address()))
                != is_inverted
        })
    };
    let rank = |it: &&Gid| {
        (it.kind != GidType::V2, it.address().is_ipv6(), is_ipv6_link_local(it.address()), it.index)
    };
    port.gids.iter().filter(is_admitted).min_by_key(rank).map(|it| it.index)
}

pub(in crate::libraries) fn gid_asked_for(node: &Inventory, port: &Port) -> Option<u16> {
    pinned(node).or_else(|| pick(port, Some(inherited(node, SUBNETS)?)))
}

pub(in crate::libraries) fn partition_asked_for(node: &Inventory) -> Option<u16> {
    u16::from_str_radix(inherited(node, PKEY)?.trim_start_matches("0x"), 16).ok()
}

fn keeps_to_subnet(node: &Inventory) -> bool {
    inherited(node, LOCAL_SUBNET)
        .is_some_and(|it| ["y", "yes", "on", "1"].contains(&it.to_lowercase().as_str()))
}

pub(in crate::libraries) fn routes_by_subnet(job: &Job, only_if_set_up: bool) -> bool {
    !releases(job).some_before(HAS_LOCAL_SUBNET_SINCE)
        && (!only_if_set_up || job.nodes.iter().all(|it| keeps_to_subnet(it)))
}

/// The rails that UCX can be made to address rightly, with the settings for that.
pub(super) fn settle<'a>(
    setup: &mut Setup<'_, 'a>,
    fabric: &Fabric,
    rails: Vec<Rail<'a>>,
) -> Option<Vec<Rail<'a>>> {
    if fabric.transport == Transport::Infiniband {
        let rails = on_distinct_prefixes(setup, rails);
        set_partition(&mut setup.settings, &rails);
        return Some(rails);
    }
    let job = setup.job;
    if fabric.is_switchless && !routes_by_subnet(job, false) {
        let message = "this UCX cannot keep each port to its subnet, as a fabric without a switch needs, so it uses TCP";
        setup.note(Note::warning(
            Code::LibraryLacksRdma,
            job.all().collect(),
            message.into(),
            "use UCX 1.11 or later",
        ));
        return None;
    }
    let rails = keep_networks_apart(setup, fabric, rails);
    Some(set_gids(setup, rails))
}

/// The rails of the network that has the most.
fn one_network<'a>(
    setup: &mut Setup,
    rails: &[Rail<'a>],
    cause: &str,
    remedy: &str,
) -> Vec<Rail<'a>> {
    let network = tally::commonest(rails.iter().map(|rail| std::cmp::Reverse(rail[0].network)));
    let kept = rails
        .iter()
        .filter(|rail| network.is_some_and(|it| it.0 == rail[0].network))
        .cloned()
        .collect_vec();
    let message =
        format!("{cause}, so it keeps {} of {}", kept.len(), count_of(rails.len(), "rail"));
    setup.note(Note::warning(Code::FabricSplit, setup.job.all().collect(), message, remedy));
    kept
}

/// UCX takes InfiniBand ports with one subnet prefix to connect.
fn on_distinct_prefixes<'a>(setup: &mut Setup, rails: Vec<Rail<'a>>) -> Vec<Rail<'a>> {
    if rails.iter().map(|rail| subnet_prefix(rail[0].port)).unique().count()
        >= network_count(&rails)
    {
        return rails;
    }
    let cause = "UCX cannot tell apart InfiniBand fabrics that have the same subnet prefix";
    one_network(
        setup,
        &rails,
        cause,
        "give each fabric its own subnet_prefix in its subnet manager",
    )
}

fn keep_networks_apart<'a>(
    setup: &mut Setup,
    fabric: &Fabric,
    rails: Vec<Rail<'a>>,
) -> Vec<Rail<'a>> {
    let job = setup.job;
    let subnets = rails
        .iter()
        .flat_map(|rail| rail.iter())
        .filter_map(|it| Some((it.network, it.address()?.trunc())));
    let is_routed =
        !fabric.is_switchless && subnets.dedup().unique().nth(network_count(&rails)).is_some();
    if is_routed {
        for node in job.all() {
            if keeps_to_subnet(job.nodes[node]) {
                setup.settings.set(node, LOCAL_SUBNET, "n");
            }
            if inherited(job.nodes[node], REACHABILITY) == Some("local_subnet") {
                setup.settings.set(node, REACHABILITY, "route");
            }
        }
    } else if fabric.is_switchless || network_count(&rails) > 1 {
        if !routes_by_subnet(job, false) {
            return one_network(
                setup,
                &rails,
                "this UCX would connect ports of different rails",
                "use UCX 1.11 or later",
            );
        }
        for node in job.those(|node| !keeps_to_subnet(job.nodes[node])) {
            setup.settings.set(node, LOCAL_SUBNET, "y");
        }
    }
    rails
}

enum Steering {
    Keep,
    Auto,
    Pin(u16),
    Subnets(String),
}

fn solve(node: &Inventory, members: &[&Member], has_subnets: bool) -> Option<Steering> {
    let finds_all =
        |subnets: Option<&str>| members.iter().all(|it| pick(it.port, subnets) == it.gid_index());
    let one_index = members.iter().map(|it| it.gid_index()).all_equal_value().ok().flatten();
    // Without a pinned index UCX drops a port whose first slot is hidden, as a container's can be.
    let hides_first = members.iter().any(|it| it.port.gids.iter().all(|gid| gid.index != 0));
    let subnets = inherited(node, SUBNETS).filter(|_| has_subnets);
    let is_kept = match pinned(node) {
        Some(index) => Some(index) == one_index && subnets.is_none(),
        None => finds_all(subnets) && !(hides_first && one_index.is_some()),
    };
    let listed = |narrow: fn(&IpNet) -> IpNet| {
        members
            .iter()
            .filter_map(|it| it.address())
            .map(narrow)
            .collect::<BTreeSet<_>>()
            .iter()
            .join(",")
    };
    let by_subnets = || {
        [listed(IpNet::trunc), listed(|it| it.addr().into())]
            .into_iter()
            .find(|it| has_subnets && finds_all(Some(it)))
    };
    (is_kept.then_some(Steering::Keep))
        .or(one_index.map(Steering::Pin))
        .or_else(|| finds_all(None).then_some(Steering::Auto))
        .or_else(|| by_subnets().map(Steering::Subnets))
}

fn set_gids<'a>(setup: &mut Setup, mut rails: Vec<Rail<'a>>) -> Vec<Rail<'a>> {
    let job = setup.job;
    let has_subnets = !releases(job).some_before(HAS_SUBNETS_SINCE);
    let solve_all = |rails: &[Rail]| {
        job.each(|node| solve(job.nodes[node], &of_node(rails, node).collect_vec(), has_subnets))
    };
    let mut steerings = solve_all(&rails);
    let stuck = steerings.iter().positions(Option::is_none).collect_vec();
    if !stuck.is_empty() {
        let kept = with_one_value(&rails, |it| it.gid_index());
        let remedy = "remove the other addresses from those ports, or use UCX 1.18 or later, which can select GIDs by subnet";
        setup.note(lost_to_gids(job, "UCX", stuck, &rails, kept.len(), remedy.into()));
        rails = kept;
        steerings = solve_all(&rails);
    }
    if !releases(job).is_known()
        && steerings.iter().any(|it| matches!(it, Some(Steering::Subnets(_))))
    {
        let message = "UCX was not seen; to keep every rail, the plan assumes UCX 1.18 or later, which selects GIDs by subnet";
        setup.note(Note::info(Code::VersionAssumed, job.all().collect(), message.into()));
    }
    let settings = &mut setup.settings;
    for (node, steering) in steerings.into_iter().enumerate() {
        let (index, subnets) = match steering {
            Some(Steering::Keep) | None => continue,
            Some(Steering::Auto) => (None, None),
            Some(Steering::Pin(index)) => (Some(index), None),
            Some(Steering::Subnets(subnets)) => (None, Some(subnets)),
        };
        let severity =
            if pinned(job.nodes[node]).is_some() { Severity::Warning } else { Severity::Info };
        match index {
            Some(index) => settings.set_at(severity, node, INDEX, index),
            None => settings.clear(severity, node, INDEX, "auto"),
        }
        match subnets {
            Some(subnets) => settings.set(node, SUBNETS, subnets),
            None => settings.clear(Severity::Warning, node, SUBNETS, ""),
        }
    }
    rails
}

/// Left alone, UCX takes each port's first partition of which it is a full member.
fn set_partition(settings: &mut Settings, rails: &[Rail]) {
    let job = settings.job;
    for node in job.all() {
        let inventory = job.nodes[node];
        let members = || of_node(rails, node);
        let unaided = |it: &Member| {
            it.port
                .pkeys
                .iter()
                .min_by_key(|it| (!it.key.is_full_member(), it.index))
                .map(|it| it.key.partition())
        };
        let is_right = |it: &Member| {
            it.pkey.is_none_or(|pkey| {
                partition_asked_for(inventory).or_else(|| unaided(it)) == Some(pkey.key.partition())
            })
        };
        if !members().all(is_right) {
            match members().filter_map(|it| it.pkey).map(|it| it.key.partition()).all_equal_value()
            {
                Ok(partition) => settings.set(node, PKEY, format!("{partition:#06x}")),
                Err(_) => settings.clear(Severity::Warning, node, PKEY, "auto"),
            }
        }
        // An index meant for RoCE would make UCX drop every InfiniBand port.
        if pinned(inventory).is_some_and(|index| {
            members().any(|it| {
                !it.port.gids.is_empty() && it.port.gids.iter().all(|gid| gid.index != index)
            })
        }) {
            settings.clear(Severity::Warning, node, INDEX, "auto");
        }
    }
}

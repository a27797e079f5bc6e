//! The ports that NCCL's verbs transport takes, and the order in which it pairs them.

use itertools::Itertools;
use railcheck_model::{Library, Link, PartitionKey, Pkey, Port};

use super::{
    fusion,
    places::{Place, places},
    plugin::Plugin,
    routes::{Nic, gpu_nics},
};
use crate::{
    environment::{Environment, PlacedPort},
    gids::{self, GidRule, gid_at},
    lists::Filter,
    prediction::{End, Failure, Pairing, Verbs},
    requests::{Requests, SubnetRouting},
    versions::Feature,
};

pub const DEVICES: &str = "NCCL_IB_HCA";
pub const PKEY: &str = "NCCL_IB_PKEY";
pub const CROSS_NIC: &str = "NCCL_CROSS_NIC";
pub const DISABLE_INTRA: &str = "NCCL_NET_DISABLE_INTRA";
pub const SUBNET_ROUTING: &str = "NCCL_IB_SUBNET_AWARE_ROUTING";
pub const PREFIX_LENGTH: &str = "NCCL_IB_SUBNET_PREFIX_LEN";

/// Verbs shows iWARP as Ethernet and Omni-Path as InfiniBand, so NCCL takes those too.
const LINKS: [Link; 4] = [Link::Infiniband, Link::Roce, Link::Iwarp, Link::Omnipath];

pub fn most_ports(environment: Environment<'_>) -> usize {
    if environment.has(Feature::NcclLongLists) { 32 } else { 16 }
}

fn filter(environment: Environment<'_>) -> Filter<'_> {
    Filter::new(environment.value(DEVICES).unwrap_or(""), most_ports(environment))
}

fn is_listed(environment: Environment<'_>) -> bool {
    environment.unchanged().value(DEVICES).is_some_and(|list| !list.starts_with('^'))
}

/// `None` if it finds no port.
pub(super) fn verbs(
    environment: Environment<'_>,
    plugin: Plugin<'_>,
) -> Result<Option<Verbs>, Failure> {
    let filter = filter(environment);
    let taken = environment.open_ports().filter(|(_, device, port)| {
        LINKS.contains(&port.link) && filter.admits(&device.name, Some(port.port))
    });
    let mut taken = taken.take(most_ports(environment)).collect_vec();
    if taken.is_empty() {
        return Ok(None);
    }
    // A plugin has its own copy of this code, with no sort.
    if environment.has(Feature::NcclPciOrder) && !matches!(plugin, Plugin::Loaded(..)) {
        taken.sort_by_key(|(_, device, _)| &device.pci);
    }
    let fused_as = fusion::fuse(environment, &taken)?;
    let rule = GidRule::read(environment, &gids::NCCL);
    let all_places = places(environment);
    let devices = environment.node.rdma.iter().zip(&all_places);
    let of_ports = devices.flat_map(|(device, place)| device.ports.iter().map(move |_| *place));
    let of_ports = of_ports.collect_vec();
    let located = taken.iter().zip(fused_as).map(|(&port, fused)| (port, of_ports[port.0], fused));
    let located = located.sorted_by_key(|(_, place, _)| (place.gpu, place.order)).collect_vec();
    let knows_places = !has_unread_topology(environment);
    let gpus = knows_places.then(|| gpu_nics(environment, &nics(&located, taken[0].0))).flatten();
    // Its last resort for a tree is device 0, which is gone once that has been fused.
    let tree_nic = gpus.as_ref().and_then(|gpus| gpus.whole.tree_nic);
    if located.iter().filter(|own| Some(own.2) == tree_nic).count() > 1 {
        return Err(Failure(fusion::MERGE_LEVEL));
    }
    let is_used = |own: &&Located<'_>| {
        let mut serving = gpus.iter().flat_map(|gpus| &gpus.parts).flat_map(|part| part.nics());
        let ((.., port), (.., first)) = (own.0, located[0].0);
        let may_serve = gpus.as_ref().is_some_and(|gpus| gpus.may_take_far_nics)
            && port.link == first.link
            && port.rate >= first.rate;
        !knows_places || !is_far(own, &located) || may_serve || serving.contains(&own.2)
    };
    let mut ends = Vec::with_capacity(taken.len());
    for &((place, _, port), Place { gpu, .. }, fused_as) in located.iter().filter(is_used) {
        let hides_slots = gid_at(port, 0).is_none() || !port.unreadable_gids.is_empty();
        let dies = rule.searches() && !environment.has(Feature::NcclSurvivesUnreadableGids);
        if port.link == Link::Roce && hides_slots && dies {
            return Err(Failure(gids::NCCL.index));
        }
        ends.push(End {
            gid: rule.pick(port),
            is_gid_chosen: rule.chosen(port, is_listed(environment)).is_some(),
            pkey: pkey(environment, port),
            fused_as,
            ..End::plain(place, gpu)
        });
        if port.link == Link::Roce && environment.number(PKEY).is_some_and(|index| index != 0) {
            return Err(Failure(PKEY));
        }
    }
    let is_roce = ends.iter().all(|end| end.gid.is_some());
    Ok(Some(Verbs {
        gpus,
        needs_equal_mtus: !environment.has(Feature::NcclUnequalMtus),
        needs_equal_fusion: !environment.has(Feature::NcclMergeLevel),
        crosses_routers: environment.has(Feature::NcclInfinibandRouters),
        traffic_class: environment.byte("NCCL_IB_TC"),
        service_level: environment.byte("NCCL_IB_SL"),
        ..Verbs::new(ends, pairing(environment, plugin, is_roce))
    }))
}

/// `NCCL_IB_PKEY` is one table index for all ports.
fn pkey(environment: Environment<'_>, port: &Port) -> Option<Pkey> {
    let index = environment.number(PKEY).unwrap_or(0).try_into().unwrap_or(u16::MAX);
    let entry = port.pkeys.iter().copied().find(|pkey| pkey.index == index);
    let is_partitioned = port.link == Link::Infiniband && !port.pkeys.is_empty();
    is_partitioned.then(|| entry.unwrap_or(Pkey { index, key: PartitionKey(0) }))
}

/// A port, where it sits, and what it is fused as.
type Located<'a> = (PlacedPort<'a>, Place<'a>, usize);

fn mbps(((.., port), ..): &Located<'_>) -> u64 {
    port.rate.map_or(0, |rate| u64::from(rate.mbps))
}

/// `first`: the place of the port that NCCL lists first.
fn nics<'a>(ports: &[Located<'a>], first: usize) -> Vec<Nic<'a>> {
    let nic = |&(_, place, id): &Located<'a>| {
        let members = ports.iter().filter(|own| own.2 == id);
        let is_first = members.clone().any(|((place, ..), ..)| *place == first);
        Nic { id, place, mbps: members.map(mbps).sum(), is_first }
    };
    ports.iter().unique_by(|own| own.2).map(nic).collect()
}

fn has_unread_topology(environment: Environment<'_>) -> bool {
    let nccl = environment.node.context.nccl.as_ref();
    environment.has_value("NCCL_TOPO_FILE") && nccl.is_none_or(|nccl| nccl.topology.is_none())
}

/// NCCL passes over a port whose GPU has a nearer one, unless that one is far slower.
fn is_far(own: &Located<'_>, all: &[Located<'_>]) -> bool {
    all.iter().any(|other| {
        let is_nearer = other.1.path.zip(own.1.path).is_some_and(|(near, far)| near < far);
        other.1.gpu == own.1.gpu && is_nearer && mbps(other) * 2 >= mbps(own)
    })
}

/// A user who turns it on in a build that should not have it is taken to have patched that build.
fn subnet_routing(environment: Environment<'_>, plugin: Plugin<'_>) -> SubnetRouting {
    let is_vouched_for = environment.unchanged().is_on(SUBNET_ROUTING);
    let is_built = environment.version(Library::Nccl).is_some()
        && environment.has(Feature::NcclSubnetRouting)
        && !matches!(plugin, Plugin::Loaded(..));
    match (is_built || is_vouched_for, environment.is_on(SUBNET_ROUTING)) {
        (false, _) => SubnetRouting::Absent,
        (true, false) => SubnetRouting::Available,
        (true, true) => SubnetRouting::On,
    }
}

fn pairing(environment: Environment<'_>, plugin: Plugin<'_>, is_roce: bool) -> Pairing {
    let may_cross = environment.number(CROSS_NIC) != Some(0);
    if is_roce && subnet_routing(environment, plugin) == SubnetRouting::On {
        let length = environment.number(PREFIX_LENGTH).filter(|length| (1..=32).contains(length));
        Pairing::Subnet { prefix_length: length.unwrap_or(24) as u8 }
    } else if has_unread_topology(environment) {
        Pairing::UnknownPosition { may_cross }
    } else {
        Pairing::Position { may_cross }
    }
}

pub(super) fn requests<'a>(environment: Environment<'a>, plugin: Plugin<'_>) -> Requests<'a> {
    let (filter, rule) = (filter(environment), GidRule::read(environment, &gids::NCCL));
    let ports = || environment.node.ports().map(|(_, port)| port);
    let partition = |port| Some(pkey(environment, port)?.key.partition());
    Requests {
        devices: environment.device_list(DEVICES, |device, port| {
            // The list binds only the verbs transport.
            !LINKS.contains(&port.link) || filter.admits(&device.name, Some(port.port))
        }),
        gids: ports().map(|port| rule.chosen(port, is_listed(environment))).collect(),
        partitions: ports().filter(|_| environment.has_value(PKEY)).map(partition).collect(),
        subnet_routing: subnet_routing(environment, plugin),
        needs_equal_mtus: !environment.has(Feature::NcclUnequalMtus),
        ..Requests::default()
    }
}

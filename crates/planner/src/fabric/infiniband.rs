//! Networks told apart by their subnet manager, and InfiniBand's partitions.

use std::{cmp::Reverse, collections::BTreeMap};

use itertools::Itertools;
use railcheck_model::{Interface, InterfaceKind, Inventory, Link, Pkey, Port};

use super::ports::{Fault, Ports};
use crate::{job::Job, libraries, tally};

pub(crate) fn subnet_prefix(port: &Port) -> Option<u64> {
    port.gids.iter().find(|it| it.index == 0).map(|it| (it.gid.to_bits() >> 64) as u64)
}

/// Equal for IPoIB interfaces that can hear each other: the fabric, and the partition at index 0.
pub(crate) fn ipoib_segment(
    node: &Inventory,
    interface: &Interface,
) -> Option<(u64, u32, Option<u16>)> {
    let ports = (interface.kind == InterfaceKind::Ipoib).then(|| node.ports())?;
    let port =
        ports.map(|(_, port)| port).find(|it| it.interface.as_ref() == Some(&interface.name))?;
    let partition = port.pkeys.iter().find(|it| it.index == 0).map(|it| it.key.partition());
    Some((subnet_prefix(port)?, port.sm_lid?, partition.or(Some(0x7fff))))
}

/// Ports connect when subnet prefix and SM LID agree. A vendor fabric that has neither is one network.
pub(super) fn label(job: &Job, ports: &mut Ports) {
    let is_managed = matches!(ports.link, Link::Infiniband | Link::Omnipath);
    let identity =
        |port: &Port| if is_managed { (subnet_prefix(port), port.sm_lid) } else { (None, None) };
    let counts = tally::counts(ports.working().map(|(.., it)| identity(it.port)));
    let by_size =
        counts.iter().sorted_by_key(|&(_, &count)| Reverse(count)).map(|(&it, _)| it).collect_vec();
    // A fact that could not be read must not split a fabric.
    let networks: BTreeMap<_, _> = (by_size.iter().zip(0..))
        .map(|(&(prefix, manager), own)| {
            let fits = |it: &(Option<u64>, Option<u32>)| {
                prefix.is_none_or(|_| it.0 == prefix) && manager.is_none_or(|_| it.1 == manager)
            };
            let is_whole = prefix.is_some() && manager.is_some();
            let candidates = by_size.iter().take(if is_whole { 0 } else { 64 }).zip(0..);
            let fullest = candidates
                .filter(|(it, _)| fits(it))
                .min_by_key(|(it, _)| (it.1.is_none(), it.0.is_none()));
            ((prefix, manager), fullest.map_or(own, |(_, network)| network))
        })
        .collect();
    for member in ports.members.iter_mut().filter(|it| it.fault.is_none()) {
        member.network = networks.get(&identity(member.port)).copied();
    }
    ports.relabel_as_probed(job);
    if ports.link == Link::Infiniband {
        let working = ports.working().map(|(node, at, it)| (it.network, (node, at)));
        for members in working.into_group_map().into_values() {
            join_one_partition(job, ports, &members);
        }
    }
}

#[derive(Default)]
struct Partition {
    full_ports: usize,
    limited_ports: usize,
    limited_nodes: usize,
    last_limited_node: Option<usize>,
    asked_for: usize,
    at_index_zero: usize,
}

impl Partition {
    /// Two limited members cannot talk to each other.
    fn admits_limited(&self) -> bool {
        self.limited_nodes <= 1
    }

    /// After reach, what the user asked for, then what libraries take by default.
    fn merit(&self) -> impl Ord + use<> {
        let limited = if self.admits_limited() { self.limited_ports } else { 0 };
        (self.full_ports + limited, self.asked_for, self.at_index_zero, self.full_ports)
    }
}

/// A port's best entry for each partition that it is in.
fn memberships(port: &Port) -> impl Iterator<Item = Pkey> {
    let rank = |it: &Pkey| (!it.key.is_full_member(), it.index);
    let is_best = move |it: &Pkey| {
        !port
            .pkeys
            .iter()
            .any(|other| other.key.partition() == it.key.partition() && rank(other) < rank(it))
    };
    port.pkeys.iter().copied().filter(move |it| it.key.partition() != 0 && is_best(it))
}

/// `members`: the node and index of each port of one network.
fn join_one_partition(job: &Job, ports: &mut Ports, members: &[(usize, usize)]) {
    let mut partitions: BTreeMap<u16, Partition> = BTreeMap::new();
    for &(node, at) in members {
        let port = ports.members[at].port;
        let asked_for = libraries::partition_asked_for(job, node, port);
        for pkey in memberships(port) {
            let partition = partitions.entry(pkey.key.partition()).or_default();
            partition.asked_for += usize::from(asked_for == Some(pkey.key.partition()));
            partition.at_index_zero += usize::from(pkey.index == 0);
            if pkey.key.is_full_member() {
                partition.full_ports += 1;
            } else {
                partition.limited_ports += 1;
                partition.limited_nodes +=
                    usize::from(partition.last_limited_node.replace(node) != Some(node));
            }
        }
    }
    let Some((&chosen, partition)) = partitions.iter().max_by_key(|(_, it)| it.merit()) else {
        return;
    };
    for &(_, at) in members {
        let member = &mut ports.members[at];
        let admitted = |it: &Pkey| {
            it.key.partition() == chosen && (it.key.is_full_member() || partition.admits_limited())
        };
        member.pkey = memberships(member.port).find(admitted);
        if member.pkey.is_none() && !member.port.pkeys.is_empty() {
            member.fault = Some(Fault::OutsidePartition);
        }
    }
}

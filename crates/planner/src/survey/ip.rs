//! The IP networks that join the nodes.

use std::{cell::OnceCell, cmp::Reverse};

use itertools::Itertools;
use railcheck_libraries::Socket;
use railcheck_model::{InterfaceKind, Inventory};
use railcheck_workers::Workers;
use smallvec::SmallVec;

use super::{
    infiniband::ipoib_segment,
    probed::Probed,
    reach::{Group, find_networks, group},
    routes::{Addresses, Attachment, Routes, Routing},
    shape::SocketRow,
    span::{Span, is_ipv6_link_local, number},
};
use crate::tally;

/// How many of the networks that leave some node out are kept, to explain or to probe.
const PARTIAL_NETWORKS: usize = 16;

pub(super) struct IpNetworks {
    attachments: Vec<Attachment>,
    /// The networks that join all nodes.
    whole: Vec<Vec<Member>>,
    /// The other networks, the widest first.
    pub(super) partial: Vec<Vec<Attachment>>,
}

/// An attachment's index, and the interface by which its traffic to some peer really leaves.
type Member = (usize, Option<u16>);

/// A node's addresses that could lead to another node. A link-local one counts only where it is
/// the first, and so the one that libraries take.
pub(super) fn addresses(node: &Inventory) -> Addresses {
    let mut all = SmallVec::<[_; 16]>::new();
    for (interface, own) in node.interfaces.iter().enumerate() {
        let is_usable = own.up && own.kind != InterfaceKind::Loopback && own.bridge.is_none();
        for (nth, &address) in own.addresses.iter().enumerate().filter(|_| is_usable) {
            if !address.addr().is_loopback() && (nth == 0 || !is_ipv6_link_local(address.addr())) {
                all.push((Socket { interface, address: nth }, address));
            }
        }
    }
    all[..].into()
}

fn has_failed(own: &Attachment, node: &Inventory, probed: &Probed) -> bool {
    let probed = probed.nodes.get(&node.node);
    probed.is_some_and(|probed| probed.has_failed(&own.socket.interface(node).name, 0, None))
}

/// Those of one node's [`addresses`] that no probe has ruled out.
pub(crate) fn attachments(place: usize, node: &Inventory, probed: &Probed) -> Vec<Attachment> {
    let attach = |(socket, address)| Attachment { node: place, socket, address };
    addresses(node).into_iter().map(attach).filter(|own| !has_failed(own, node, probed)).collect()
}

impl IpNetworks {
    /// `all` are the nodes' [`addresses`].
    pub(super) fn find(
        mut all: Vec<Attachment>,
        (nodes, routes): (&[&Inventory], &[&Routes]),
        has_ipoib: bool,
        probed: &Probed,
        workers: Workers,
    ) -> Self {
        if !probed.nodes.is_empty() {
            all.retain(|own| !has_failed(own, nodes[own.node], probed));
        }
        let routings: &[_] = match routes.iter().any(|own| own.has_rivals) {
            true => &[Routing::Best, Routing::Any],
            false => &[Routing::Best],
        };
        let inferred = workers.map(find_networks(routes, &all, routings), |group| {
            match has_ipoib && group.is_subnet {
                true => on_one_fabric(nodes, &all, group.members),
                false => group,
            }
        });
        let (whole, mut partial): (Vec<_>, Vec<_>) =
            inferred.into_iter().partition(|group| group.nodes == nodes.len());
        partial.sort_by_key(|group| Reverse(group.nodes));
        let listed = |group: &Group| group.members.iter().map(|&member| all[member]).collect();
        let partial = partial.iter().take(PARTIAL_NETWORKS).map(listed).collect();

        let mut whole = workers.map(whole, |group| diversions(routes, &all, group.members));
        for names in &probed.ip_networks {
            let is_proven = |own: &Attachment| {
                let node = nodes[own.node];
                own.socket.address == 0
                    && names.get(&node.node) == Some(&own.socket.interface(node).name)
            };
            whole.push(all.iter().positions(is_proven).map(|member| (member, None)).collect());
        }
        Self { attachments: all, whole, partial }
    }

    fn row(&self, network: usize, &(member, diverted_by): &Member) -> (usize, SocketRow) {
        let Attachment { node, socket, .. } = self.attachments[member];
        (node, SocketRow { socket, network, diverted_by: diverted_by.map(usize::from) })
    }

    /// Each node's addresses on the networks that join all nodes, network by network.
    pub(super) fn rows(&self) -> impl Iterator<Item = (usize, SocketRow)> {
        let networks = self.whole.iter().enumerate();
        networks.flat_map(move |(network, all)| all.iter().map(move |own| self.row(network, own)))
    }

    /// Those of one node, sorted by address.
    pub(super) fn rows_of(&self, node: usize) -> Vec<SocketRow> {
        let [first, end] =
            [node, node + 1].map(|node| self.attachments.partition_point(|own| own.node < node));
        let rows = self.whole.iter().enumerate().flat_map(|(network, all)| {
            let rest = &all[all.partition_point(|own| own.0 < first)..];
            rest.iter().take_while(move |own| own.0 < end).map(move |own| self.row(network, own).1)
        });
        rows.sorted_unstable_by_key(|row| (row.socket, row.network)).collect()
    }
}

/// IPoIB interfaces share a subnet in vain when their ports are on different fabrics.
fn on_one_fabric(nodes: &[&Inventory], all: &[Attachment], mut members: Vec<usize>) -> Group {
    let segment = |&member: &usize| {
        let node = nodes[all[member].node];
        ipoib_segment(node, all[member].socket.interface(node))
    };
    let main = tally::commonest(members.iter().filter_map(segment).map(|segment| (segment, 1)));
    members.retain(|member| segment(member).is_none_or(|segment| Some(segment) == main));
    group(all, members, true)
}

/// Gives each member the other interface by which its best route to some peer leaves.
fn diversions(routes: &[&Routes], all: &[Attachment], members: Vec<usize>) -> Vec<Member> {
    let numbered = || members.iter().map(|&member| (number(all[member].ip()), all[member].node));
    let Some((low, high)) = numbered().minmax().into_option() else { return Vec::new() };
    let (within, sorted) = (Span(low.0, high.0), OnceCell::new());
    let diversion = |from: &Attachment| {
        let routes = &routes[from.node];
        if is_ipv6_link_local(from.ip()) || routes.is_direct(from, within) {
            return None;
        }
        let holds_a_peer = |span: Span| {
            let peers = sorted.get_or_init(|| numbered().sorted_unstable().collect_vec());
            let rest = &peers[peers.partition_point(|peer| peer.0 < span.0)..];
            rest.iter().take_while(|peer| peer.0 <= span.1).any(|peer| peer.1 != from.node)
        };
        routes.exits(from, within).into_iter().find_map(|(span, exit)| {
            exit.filter(|&exit| exit != from.socket.interface && holds_a_peer(span))
        })
    };
    members.iter().map(|&member| (member, diversion(&all[member]).map(|by| by as u16))).collect()
}

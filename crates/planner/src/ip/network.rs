//! One IP network that joins all nodes: each node's interface on it, and what counts against it.

use std::{cell::OnceCell, cmp::Reverse, net::IpAddr};

use itertools::Itertools;
use railcheck_model::{Interface, InterfaceKind, Inventory, Rate};

use super::{
    Attachment, is_ipv6_link_local, of_node,
    routes::{Span, number},
};
use crate::{job::Job, tally};

pub(crate) struct Network<'a> {
    /// Each node's best interface on this network.
    pub(crate) picks: Vec<Attachment<'a>>,
    /// At its slowest node.
    pub(crate) rate: Option<Rate>,
    pub(super) members: Vec<Attachment<'a>>,
    pub(super) diversions: Vec<Diversion<'a>>,
    pub(super) standing: Standing,
}

/// A node that sends to its peers by another interface than the one on this network.
pub(super) struct Diversion<'a> {
    pub(super) node: usize,
    pub(super) by: &'a str,
}

/// What counts against a network before its speed does, the gravest first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Standing {
    pub(super) is_ipv6_link_local: bool,
    pub(super) is_last_resort: bool,
    /// Some node's traffic leaves by an interface that is not on this network at all.
    pub(super) is_misrouted: bool,
    pub(super) has_unequal_mtus: bool,
}

impl<'a> Network<'a> {
    pub(super) fn new(job: &Job<'a>, members: Vec<Attachment<'a>>) -> Self {
        let peers = Peers::of(&members);
        let mut picks = Vec::with_capacity(job.size());
        let mut diversions = Vec::new();
        // Counted in one pass, since each visit to an interface misses the cache.
        let (mut standing, mut last_resorts, mut slowest) = (Standing::default(), 0, None);
        for own in members.chunk_by(|a, b| a.node == b.node) {
            let rated = own.iter().map(|it| (it, diverted_by(job, it, &peers)));
            let best = rated.min_by_key(|(it, by)| {
                (is_last_resort(job, it), Reverse(it.interface.speed_mbps), by.is_some())
            });
            let Some((&pick, by)) = best else { continue };
            picks.push(pick);
            standing.is_ipv6_link_local |= is_ipv6_link_local(pick.ip());
            standing.has_unequal_mtus |= pick.interface.mtu != picks[0].interface.mtu;
            last_resorts += usize::from(is_last_resort(job, &pick));
            let speed = pick.interface.speed_mbps.filter(|&it| it > 0);
            slowest = speed.into_iter().chain(slowest).min();
            if let Some(by) = by {
                standing.is_misrouted |= own.iter().all(|it| it.name() != by);
                diversions.push(Diversion { node: pick.node, by });
            }
        }
        // A few bridged hosts do not make a physical network a virtual one.
        standing.is_last_resort = job.is_majority(last_resorts);
        Self { picks, rate: slowest.map(|mbps| Rate { mbps }), members, diversions, standing }
    }

    /// The node's interface of this name, if it is on this network.
    pub(crate) fn member(&self, node: usize, interface: &str) -> Option<Attachment<'a>> {
        of_node(&self.members, node).iter().copied().find(|it| it.name() == interface)
    }

    pub(crate) fn is_last_resort(&self) -> bool {
        self.standing.is_last_resort
    }

    /// Such as `eth0 (25 Gb/s)`, by the interface's commonest name.
    pub(crate) fn describe(&self) -> String {
        let name = tally::commonest(self.picks.iter().map(Attachment::name)).unwrap_or_default();
        self.rate.map_or_else(|| name.into(), |rate| format!("{name} ({rate})"))
    }
}

/// The addresses on one network.
struct Peers<'s, 'a> {
    members: &'s [Attachment<'a>],
    span: Option<Span>,
    /// Each with its node. Made only if some route leads astray.
    sorted: OnceCell<Vec<(u128, usize)>>,
}

impl<'s, 'a> Peers<'s, 'a> {
    fn of(members: &'s [Attachment<'a>]) -> Self {
        let ends = members.iter().map(|it| number(it.ip())).minmax().into_option();
        Self { members, span: ends.map(|(low, high)| Span(low, high)), sorted: OnceCell::new() }
    }

    fn sorted(&self) -> &[(u128, usize)] {
        let numbered = self.members.iter().map(|it| (number(it.ip()), it.node));
        self.sorted.get_or_init(|| numbered.sorted_unstable().collect())
    }
}

fn diverted_by<'a>(job: &Job<'a>, from: &Attachment<'a>, peers: &Peers) -> Option<&'a str> {
    let within = peers.span?;
    if is_ipv6_link_local(from.ip()) || job.routes.is_direct(from, within) {
        return None;
    }
    let holds_a_peer = |span: Span| {
        let peers = peers.sorted();
        let rest = &peers[peers.partition_point(|it| it.0 < span.0)..];
        rest.iter().take_while(|it| it.0 <= span.1).any(|it| it.1 != from.node)
    };
    let exits = job.routes.table(from, false, within).exits(within);
    exits.into_iter().find_map(|(span, exit)| {
        exit.filter(|&it| *it != from.interface.name && holds_a_peer(span)).map(|it| it.as_str())
    })
}

pub(super) fn holds_default_route(node: &Inventory, interface: &Interface) -> bool {
    node.routes
        .iter()
        .any(|it| it.to.prefix_len() == 0 && it.from.is_none() && it.interface == interface.name)
}

pub(super) fn is_last_resort(job: &Job, it: &Attachment) -> bool {
    let is_link_local = match it.ip() {
        IpAddr::V4(address) => address.is_link_local(),
        address => is_ipv6_link_local(address),
    };
    is_link_local
        || it.interface.kind == InterfaceKind::Tunnel
        // A bridge with the default route is the host's own network, not one for its containers.
        || it.interface.kind == InterfaceKind::Bridge && !holds_default_route(job.nodes[it.node], it.interface)
}

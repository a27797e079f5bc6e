//! The IP networks that join all nodes, best first.

use std::{cmp::Reverse, net::IpAddr};

use itertools::Itertools;
use railcheck_model::{Interface, InterfaceKind, Inventory, Rate};

use super::{
    Attachment, Routing, find_networks, is_ipv6_link_local,
    routes::{Span, number},
};
use crate::{fabric, job::Job, scope::Scope, tally};

/// How many networks, and interfaces of each odd node, are tried when inference finds no network.
const GUESSES: usize = 2;

pub(crate) struct Network<'a> {
    /// Each node's best interface on this network.
    pub(crate) picks: Vec<Attachment<'a>>,
    /// At its slowest node.
    pub(crate) rate: Option<Rate>,
    members: Vec<Attachment<'a>>,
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

pub(crate) struct Networks<'a> {
    pub(crate) common: Vec<Network<'a>>,
    /// The first address of every interface that could be used.
    pub(super) attachments: Vec<Attachment<'a>>,
    /// The networks that leave some node out, the widest first.
    pub(super) partial: Vec<Vec<Attachment<'a>>>,
}

impl<'a> Networks<'a> {
    pub(crate) fn find(job: &Job<'a>, scope: &Scope) -> Self {
        let attachments = attachments(job, scope);
        let inferred = find_networks(job, &attachments, Routing::Main);
        let has_ipoib = attachments.iter().any(|it| it.interface.kind == InterfaceKind::Ipoib);
        let inferred = job.workers.map(inferred, |group| {
            let members = group.members.iter().map(|&it| attachments[it]).collect();
            if has_ipoib { on_one_fabric(job, members) } else { members }
        });
        let (whole, mut partial): (Vec<_>, Vec<_>) =
            inferred.into_iter().partition(|it| nodes_of(it).count() == job.size());
        partial.sort_by_cached_key(|it| Reverse(nodes_of(it).count()));

        let mut common = job.workers.map(whole, |members| Network::new(job, members));
        common.extend(
            job.known
                .proven_networks(job, &attachments)
                .map(|members| Network { diversions: Vec::new(), ..Network::new(job, members) }),
        );
        common.sort_by_cached_key(|it| {
            let is_default = it
                .picks
                .iter()
                .all(|pick| holds_default_route(job.nodes[pick.node], pick.interface));
            (it.standing, Reverse(it.rate), it.diversions.len(), !is_default, it.picks[0].ip())
        });
        let ips = |it: &Network| it.picks.iter().map(Attachment::ip).collect_vec();
        let rivals = tally::counts(common.iter().map(|it| it.picks[0].ip()));
        // Only networks that start alike can be the same, and listing the others is dear.
        let identity = |it: &Network| match it.picks[0].ip() {
            first if rivals[&first] == 1 => vec![first],
            _ => ips(it),
        };
        let common = common.into_iter().unique_by(identity).collect();
        Self { common, attachments, partial }
    }

    pub(crate) fn control(&self) -> Option<&Network<'a>> {
        self.common.first()
    }

    /// The control network, and every other that would carry TCP traffic as well as it does.
    pub(crate) fn fastest(&self) -> impl Iterator<Item = &Network<'a>> {
        let control = self.control();
        let class = |it: &Network| (it.standing, it.rate, it.picks[0].family());
        // With speeds unknown, a second network may be the slow one.
        let rivals = self.common.iter().skip(1).filter(move |it| {
            it.rate.is_some()
                && it.standing == Standing::default()
                && control.is_some_and(|control| class(control) == class(it))
        });
        control.into_iter().chain(rivals)
    }

    /// Interfaces, one a node, that only a probe could show to connect: a wide network, and on
    /// each other node its likeliest interface, then its next.
    pub(crate) fn guesses(&self, job: &Job<'a>) -> Vec<Vec<Attachment<'a>>> {
        let wide = self.partial.iter().take(GUESSES).map(Vec::as_slice).pad_using(1, |_| &[]);
        let is_possible = |it: &Vec<Attachment>| {
            it.iter().map(Attachment::ip).all_unique()
                && it.iter().map(Attachment::family).all_equal()
        };
        wide.flat_map(|it| self.completions(job, it)).filter(is_possible).collect()
    }

    fn completions(&self, job: &Job<'a>, network: &[Attachment<'a>]) -> Vec<Vec<Attachment<'a>>> {
        let is_namesake =
            |it: &Attachment| network.first().is_some_and(|first| first.name() == it.name());
        let choices = job.all().map(|node| match of_node(network, node) {
            [] => {
                let own = of_node(&self.attachments, node)
                    .iter()
                    .copied()
                    .filter(|it| !is_ipv6_link_local(it.ip()));
                own.sorted_by_key(|it| (!is_namesake(it), preference(job, it))).collect_vec()
            }
            [first, ..] => vec![*first],
        });
        let choices = choices.collect_vec();
        let depth = choices.iter().map(Vec::len).max().unwrap_or(0).min(GUESSES);
        let completion =
            |at: usize| choices.iter().map(|it| it.get(at).or(it.first()).copied()).collect();
        (0..depth).filter_map(completion).collect()
    }
}

impl<'a> Network<'a> {
    fn new(job: &Job<'a>, members: Vec<Attachment<'a>>) -> Self {
        let peers =
            members.iter().map(|it| (number(it.ip()), it.node)).sorted_unstable().collect_vec();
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

pub(super) fn of_node<'s, 'a>(
    attachments: &'s [Attachment<'a>],
    node: usize,
) -> &'s [Attachment<'a>] {
    let rest = &attachments[attachments.partition_point(|it| it.node < node)..];
    &rest[..rest.iter().take_while(|it| it.node == node).count()]
}

pub(super) fn nodes_of(attachments: &[Attachment]) -> impl Iterator<Item = usize> {
    attachments.iter().map(|it| it.node).dedup()
}

fn attachments<'a>(job: &Job<'a>, scope: &Scope) -> Vec<Attachment<'a>> {
    let interfaces =
        job.all().flat_map(|node| job.nodes[node].interfaces.iter().map(move |it| (node, it)));
    let usable = interfaces.filter(|&(node, it)| {
        it.up
            && it.kind != InterfaceKind::Loopback
            && can_be_listed(&it.name)
            && scope.allows_interface(it)
            && !job.known.has_failed(job.name(node), &it.name, 0)
    });
    let first = usable.filter_map(|(node, interface)| {
        Some(Attachment { node, interface, address: *interface.addresses.first()? })
    });
    first.filter(|it| !it.ip().is_loopback()).collect()
}

/// Whether the libraries' comma-separated variables can hold this name.
pub(crate) fn can_be_listed(name: &str) -> bool {
    !name.contains(|c: char| ",:/".contains(c) || c.is_control() || c.is_whitespace())
}

/// IPoIB interfaces share a subnet in vain when their ports are on different fabrics.
fn on_one_fabric<'a>(job: &Job<'a>, mut members: Vec<Attachment<'a>>) -> Vec<Attachment<'a>> {
    let segment = |it: &Attachment<'a>| fabric::ipoib_segment(job.nodes[it.node], it.interface);
    let is_one_subnet = members.iter().map(|it| it.address.trunc()).all_equal();
    if let Some(main) =
        tally::commonest(members.iter().filter_map(segment)).filter(|_| is_one_subnet)
    {
        members.retain(|it| segment(it).is_none_or(|it| it == main));
    }
    members
}

fn diverted_by<'a>(
    job: &Job<'a>,
    from: &Attachment<'a>,
    peers: &[(u128, usize)],
) -> Option<&'a str> {
    let within = Span(peers.first()?.0, peers.last()?.0);
    if is_ipv6_link_local(from.ip()) || job.routes.is_direct(from, within) {
        return None;
    }
    let holds_a_peer = |span: Span| {
        let rest = &peers[peers.partition_point(|it| it.0 < span.0)..];
        rest.iter().take_while(|it| it.0 <= span.1).any(|it| it.1 != from.node)
    };
    let exits = job.routes.table(from, false, within).exits(within);
    exits.into_iter().find_map(|(span, exit)| {
        exit.filter(|&it| *it != from.interface.name && holds_a_peer(span)).map(|it| it.as_str())
    })
}

fn holds_default_route(node: &Inventory, interface: &Interface) -> bool {
    node.routes
        .iter()
        .any(|it| it.to.prefix_len() == 0 && it.from.is_none() && it.interface == interface.name)
}

fn is_last_resort(job: &Job, it: &Attachment) -> bool {
    let is_link_local = match it.ip() {
        IpAddr::V4(address) => address.is_link_local(),
        address => is_ipv6_link_local(address),
    };
    is_link_local
        || it.interface.kind == InterfaceKind::Tunnel
        // A bridge with the default route is the host's own network, not one for its containers.
        || it.interface.kind == InterfaceKind::Bridge && !holds_default_route(job.nodes[it.node], it.interface)
}

fn preference(job: &Job, it: &Attachment) -> impl Ord + use<> {
    (
        is_last_resort(job, it),
        !holds_default_route(job.nodes[it.node], it.interface),
        Reverse(it.interface.speed_mbps),
    )
}

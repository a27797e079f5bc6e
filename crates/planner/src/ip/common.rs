//! The IP networks that join all nodes, best first.

use std::cmp::Reverse;

use itertools::Itertools;
use railcheck_model::InterfaceKind;

use super::{
    Attachment, Network, Routing, find_networks, is_ipv6_link_local,
    network::{Standing, holds_default_route, is_last_resort},
    nodes_of, of_node,
};
use crate::{fabric, job::Job, scope::Scope, tally};

/// How many networks, and interfaces of each odd node, are tried when inference finds no network.
const GUESSES: usize = 2;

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
        let mut distinct: Vec<Network> = Vec::new();
        for network in common {
            let is_same = |kept: &Network| {
                kept.picks.iter().map(Attachment::ip).eq(network.picks.iter().map(Attachment::ip))
            };
            if !distinct.iter().any(is_same) {
                distinct.push(network);
            }
        }
        Self { common: distinct, attachments, partial }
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
    let mut all = Vec::with_capacity(job.nodes.iter().map(|node| node.interfaces.len()).sum());
    all.extend(first.filter(|it| !it.ip().is_loopback()));
    all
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

fn preference(job: &Job, it: &Attachment) -> impl Ord + use<> {
    (
        is_last_resort(job, it),
        !holds_default_route(job.nodes[it.node], it.interface),
        Reverse(it.interface.speed_mbps),
    )
}

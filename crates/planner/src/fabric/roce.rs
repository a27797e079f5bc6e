//! A GID for each RoCE port, all of one version and address family, and the networks they lead to.

use std::cmp::Reverse;

use ipnet::IpNet;
use itertools::Itertools;
use railcheck_model::{Gid, GidType, Interface, Inventory};
use rustc_hash::FxHashMap;

use super::ports::{Fault, Member, Ports};
use crate::{
    ip::{Attachment, Routing, find_networks, is_ipv6_link_local},
    job::Job,
    libraries,
    scope::Scope,
    tally,
};

/// A GID's version, and whether it is IPv6.
type Flavour = (GidType, bool);

const FLAVOURS: [Flavour; 4] =
    [(GidType::V2, false), (GidType::V2, true), (GidType::V1, false), (GidType::V1, true)];

fn flavour(gid: &Gid) -> Flavour {
    (gid.kind, gid.address().is_ipv6())
}

pub(super) fn is_routable(gid: &Gid) -> bool {
    !is_ipv6_link_local(gid.address()) && !gid.address().is_unspecified()
}

/// Where a GID's address is configured. A container's table also shows its host's GIDs.
pub(super) fn home<'a>(node: &'a Inventory, gid: &Gid) -> Option<(&'a Interface, &'a IpNet)> {
    let address = gid.address();
    let named = node
        .interfaces
        .iter()
        .filter(|it| it.up && gid.interface.as_ref().is_none_or(|name| *name == it.name));
    named.filter_map(|it| Some((it, it.addresses.iter().find(|it| it.addr() == address)?))).next()
}

/// One GID that one port could use.
struct Choice<'a> {
    member: usize,
    gid: &'a Gid,
    index: u16,
    is_asked_for: bool,
}

/// What every port would get under one flavour.
struct Labelling<'a> {
    choices: Vec<Choice<'a>>,
    /// Where each choice's address is configured.
    homes: Vec<Attachment<'a>>,
    /// For each port, its choice and the network that it leads to.
    picks: Vec<Option<(usize, Option<u32>)>>,
    /// The bandwidth on networks that join all nodes, then on those that join at least half.
    worth: (u64, u64),
    is_flawless: bool,
}

impl<'a> Labelling<'a> {
    fn apply(&self, ports: &mut Ports<'a>, is_wanted: impl Fn(&Member) -> bool) {
        let unused = unused_network(ports);
        for &(at, network) in self.picks.iter().flatten() {
            let choice = &self.choices[at];
            let member = &mut ports.members[choice.member];
            if is_wanted(member) {
                member.use_gid(choice.gid, choice.index, self.homes[at]);
                member.network = network.map(|it| unused + it);
            }
        }
    }
}

fn unused_network(ports: &Ports) -> u32 {
    ports.members.iter().filter_map(|it| it.network).max().map_or(0, |it| it + 1)
}

/// In a tie, the first.
fn foremost<'l, 'a, K: Ord>(
    labellings: &'l [Labelling<'a>],
    key: impl Fn(&Labelling) -> K,
) -> Option<&'l Labelling<'a>> {
    labellings.iter().min_by_key(|it| Reverse(key(it)))
}

pub(super) fn label<'a>(job: &Job<'a>, scope: &Scope, ports: &mut Ports<'a>) {
    let may_ask = libraries::may_ask_for_gids(job);
    let asked_for = ports.working().take_while(|_| may_ask).filter_map(|(node, at, member)| {
        let index = libraries::gid_asked_for(job, node, member.port)?;
        Some((at, member.port.gids.iter().find(|it| it.index == index && is_routable(it))?))
    });
    let asked_for: FxHashMap<usize, &Gid> = asked_for.collect();
    let asked = tally::counts(asked_for.values().map(|it| flavour(it)));
    let is_asked_for =
        |it: &Flavour| asked.get(it).is_some_and(|&count| count * 2 > ports.working().count());

    let mut labellings: Vec<Labelling> = Vec::new();
    for flavour in FLAVOURS.into_iter().sorted_by_key(|it| !is_asked_for(it)) {
        labellings.extend(label_with(job, scope, ports, flavour, &asked_for));
        if foremost(&labellings, |it| it.worth).is_some_and(|it| it.is_flawless) {
            break;
        }
    }
    if let Some(best) = foremost(&labellings, |it| it.worth) {
        best.apply(ports, |_| true);
        // Faster rails of another flavour that a few nodes lack must be missed, not overlooked.
        let widest = foremost(&labellings, |it| it.worth.1).filter(|it| it.worth.1 > best.worth.1);
        if let Some(widest) = widest {
            let labelled = ports.members.iter().filter(|it| it.gid.is_some());
            let fastest = labelled.map(Member::rate).max();
            widest.apply(ports, |it| Some(it.rate()) > fastest);
        }
    }
    let mut faults = Vec::new();
    for (node, at, member) in ports.working().filter(|(.., it)| it.gid.is_none()) {
        let mut own = member.port.gids.iter().filter(|it| is_routable(it)).peekable();
        let fault = if own.peek().is_none() { Fault::Unaddressed } else { Fault::NoFittingGid };
        let is_excluded = own.any(|gid| {
            home(job.nodes[node], gid)
                .is_some_and(|(it, _)| !scope.allows_gid(&it.name, gid.address()))
        });
        faults.push((at, if is_excluded { Fault::Excluded } else { fault }));
    }
    for (at, fault) in faults {
        ports.members[at].fault = Some(fault);
    }
    if job.size() == 2 {
        expect_lone_rails(ports);
    }
    ports.relabel_as_probed(job);
}

/// Of two nodes, one is half the job. So a port that connects to nothing is still a rail, if the
/// other node's port at that position has failed or it has fewer of that rate.
fn expect_lone_rails(ports: &mut Ports) {
    let working = |node: usize, like: &Member| {
        ports.of(node).iter().filter(|it| it.fault.is_none() && it.rate() == like.rate()).count()
    };
    let is_rail = |&(node, _, lone): &(usize, usize, &Member)| {
        let mut opposite = ports.of(1 - node).iter().filter(|it| it.position() == lone.position());
        lone.network.is_none()
            && (opposite.any(|it| it.fault.is_some())
                || working(node, lone) > working(1 - node, lone))
    };
    let rails = ports.working().filter(is_rail).map(|it| it.1).collect_vec();
    for (at, network) in rails.into_iter().zip(unused_network(ports)..) {
        ports.members[at].network = Some(network);
    }
}

/// `None` if no port has a GID of this flavour.
fn label_with<'a>(
    job: &Job<'a>,
    scope: &Scope,
    ports: &Ports<'a>,
    wanted: Flavour,
    asked_for: &FxHashMap<usize, &Gid>,
) -> Option<Labelling<'a>> {
    let (mut attachments, mut choices) =
        (Vec::with_capacity(ports.members.len()), Vec::with_capacity(ports.members.len()));
    for (node, at, member) in ports.working() {
        for gid in member.port.gids.iter().filter(|it| flavour(it) == wanted && is_routable(it)) {
            if let Some((interface, address)) = home(job.nodes[node], gid)
                .filter(|(it, _)| scope.allows_gid(&it.name, gid.address()))
            {
                attachments.push(Attachment { node, interface, address: *address });
                choices.push(Choice {
                    member: at,
                    gid,
                    index: gid.index,
                    is_asked_for: asked_for.get(&at) == Some(&gid),
                });
            }
        }
    }
    if choices.is_empty() {
        return None;
    }
    let routing = if wanted.0 == GidType::V2 { Routing::BySource } else { Routing::Off };
    let mut groups = find_networks(job, &attachments, routing);
    // Of networks that reach as far, the one that the user chose, then the one that libraries would.
    groups.sort_by_cached_key(|group| {
        let choices = || group.members.iter().map(|&it| &choices[it]);
        let ports = choices().map(|it| it.member).dedup().count();
        let asked_for = choices().filter(|it| it.is_asked_for).count();
        (
            Reverse((group.nodes, asked_for * 2 > ports, ports)),
            choices().map(|it| usize::from(it.index)).sum::<usize>(),
        )
    });

    let mut picks = vec![None; ports.members.len()];
    let mut settle = |candidates: &[usize], network: Option<u32>| {
        let by_port = candidates.chunk_by(|&a, &b| choices[a].member == choices[b].member);
        let best = by_port.filter_map(|own| {
            own.iter().copied().min_by_key(|&it| (!choices[it].is_asked_for, choices[it].index))
        });
        let mut bandwidth = 0;
        for at in best {
            let member = choices[at].member;
            if picks[member].is_none() {
                picks[member] = Some((at, network));
                let rate = ports.members[member].rate_on(attachments[at].interface);
                bandwidth += u64::from(rate.unwrap_or_default().mbps.max(1));
            }
        }
        bandwidth
    };
    let mut worth = (0, 0);
    for (group, network) in groups.iter().zip(0..) {
        let bandwidth = settle(&group.members, Some(network));
        worth.0 += if group.nodes == job.size() { bandwidth } else { 0 };
        worth.1 += if job.is_at_least_half(group.nodes) { bandwidth } else { 0 };
    }
    settle(&(0..choices.len()).collect_vec(), None);
    // Another flavour can only do better for a port that this one leaves off every wide network.
    let is_wide = |network: u32| job.is_at_least_half(groups[network as usize].nodes);
    let is_flawless = picks.iter().zip(&ports.members).all(|(pick, member)| {
        pick.and_then(|(_, network)| network).is_some_and(is_wide) || member.fault.is_some()
    });
    Some(Labelling { choices, homes: attachments, picks, worth, is_flawless })
}

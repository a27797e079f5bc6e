//! Sorts ports into rate classes, so that storage and management ports stay apart from compute
//! rails while a compute port that trained low stays among them.

use std::{cmp::Reverse, collections::BTreeMap};

use itertools::Itertools;
use railcheck_model::Rate;

use super::{
    Member, Rail,
    ports::Ports,
    rails::{Own, line_up, sort_by_position},
};
use crate::{job::Job, tally};

/// The ports of one network that serve one rate class.
pub(super) struct Bundle<'a> {
    /// How many rails at least half the nodes have.
    pub(super) expected: usize,
    pub(super) by_node: Vec<Own<'a>>,
}

impl Bundle<'_> {
    fn nodes_with(&self, rails: usize) -> impl Iterator<Item = bool> {
        self.by_node.iter().map(move |own| own.len() >= rails)
    }

    pub(super) fn node_count(&self) -> usize {
        self.nodes_with(1).filter(|&it| it).count()
    }
}

pub(super) struct Class<'a> {
    pub(super) rate: Rate,
    pub(super) bundles: Vec<Bundle<'a>>,
}

impl<'a> Class<'a> {
    /// The fastest first. Where no rail is expected, one empty class stands for the ports there are.
    pub(super) fn all(job: &Job, ports: &'a Ports<'a>) -> Vec<Self> {
        let mut networks: BTreeMap<u32, Vec<(usize, &Member<'a>)>> = BTreeMap::new();
        for (node, _, member) in ports.working() {
            if let Some(network) = member.network {
                networks.entry(network).or_default().push((node, member));
            }
        }
        let mut classes: BTreeMap<Rate, Vec<Bundle>> = BTreeMap::new();
        networks.retain(|_, it| job.is_at_least_half(it.iter().map(|it| it.0).dedup().count()));
        let has_fault = ports.members.iter().any(|it| it.fault.is_some());
        let seats = |members: &[_]| if has_fault { seats(job, ports, members) } else { 0 };
        let sorted =
            job.workers.map(&networks, |(_, members)| bundles(job, members, seats(members)));
        for (rate, bundle) in sorted.into_iter().flatten() {
            classes.entry(rate).or_default().push(bundle);
        }
        if classes.is_empty() {
            classes.insert(
                ports.members.iter().map(Member::rate).max().unwrap_or_default(),
                Vec::new(),
            );
        }
        classes.into_iter().rev().map(|(rate, bundles)| Self { rate, bundles }).collect()
    }

    pub(super) fn expected(&self) -> usize {
        self.bundles.iter().map(|it| it.expected).sum()
    }

    pub(super) fn held_by(&self, node: usize) -> impl Iterator<Item = &'a Member<'a>> {
        self.bundles.iter().flat_map(move |it| &it.by_node[node]).copied()
    }

    pub(super) fn lacks(&self, node: usize) -> usize {
        self.bundles.iter().map(|it| it.expected.saturating_sub(it.by_node[node].len())).sum()
    }

    pub(super) fn shared_rails(&self, job: &Job) -> Vec<Rail<'a>> {
        let mut rails = job.workers.map(&self.bundles, |it| line_up(&it.by_node)).concat();
        sort_by_position(&mut rails);
        rails
    }

    /// Takes rails, the most widely held first, for as long as a majority holds them all.
    pub(super) fn of_majority(&self, job: &Job) -> usize {
        let rails = self
            .bundles
            .iter()
            .flat_map(|it| (1..=it.expected).map(|rails| it.nodes_with(rails).collect_vec()));
        let count = |holders: &[bool]| holders.iter().filter(|&&it| it).count();
        let mut holders = vec![true; job.size()];
        let widest_first = rails.sorted_by_cached_key(|it| Reverse(count(it)));
        widest_first
            .take_while(|rail| {
                holders.iter_mut().zip(rail).for_each(|(holds_all, holds)| *holds_all &= holds);
                job.is_majority(count(&holders))
            })
            .count()
    }

    /// The rails that would be whole if the lacking nodes' stray ports turned out to connect.
    pub(super) fn guesses(&self, job: &Job, ports: &'a Ports<'a>) -> Vec<Rail<'a>> {
        let is_stray = |node: usize, it: &Member| {
            let is_held =
                |bundle: &Bundle| bundle.by_node[node].iter().any(|held| held.order == it.order);
            let is_placed = self
                .bundles
                .iter()
                .any(|bundle| is_held(bundle) && job.is_majority(bundle.node_count()));
            it.fault.is_none() && it.rate() == self.rate && !is_placed
        };
        let Some(bundle) = self.bundles.iter().find(|it| it.nodes_with(it.expected).any(|it| !it))
        else {
            return Vec::new();
        };
        let filled = |node: usize| {
            let mut own = bundle.by_node[node].clone();
            let wanted = bundle.expected.saturating_sub(own.len());
            let strays =
                ports.of(node).iter().take_while(|_| wanted > 0).filter(|it| is_stray(node, it));
            let strays = strays
                .filter(|it| own.iter().all(|held| held.order != it.order))
                .take(wanted)
                .collect_vec();
            own.extend(strays);
            own
        };
        let rails = line_up(&job.all().map(filled).collect_vec());
        rails.into_iter().filter(|rail| !rail.iter().map(|it| it.network).all_equal()).collect()
    }
}

/// The rate of each rail that is expected on one network: that of most nodes' fastest port, of
/// their second fastest, and so on.
fn profile(job: &Job, members: &[(usize, &Member)]) -> BTreeMap<Rate, usize> {
    let mut ranks: Vec<Vec<Rate>> = Vec::new();
    let mut rates = Vec::new();
    for own in members.chunk_by(|a, b| a.0 == b.0) {
        ranks.resize_with(ranks.len().max(own.len()), Vec::new);
        rates.extend(own.iter().map(|(_, it)| it.rate()));
        rates.sort_unstable_by_key(|&it| Reverse(it));
        ranks.iter_mut().zip(rates.drain(..)).for_each(|(rank, rate)| rank.push(rate));
    }
    let expected = ranks.into_iter().filter(|rank| job.is_at_least_half(rank.len()));
    tally::counts(expected.filter_map(tally::commonest))
}

/// How many ports of one network at least half the nodes would have if none had failed. Where
/// most nodes each lose a different port, counting those that work would hide the loss.
fn seats<'a>(job: &Job, ports: &Ports<'a>, members: &[(usize, &Member<'a>)]) -> usize {
    // Without GPUs to go by, a name says more than the order in which devices came up.
    let place = |it: &Member<'a>| {
        it.device.gpu.map(|_| it.position()).ok_or((&it.device.name, it.port.port))
    };
    let served = tally::counts(members.iter().map(|(_, it)| place(it)));
    let is_usual = |it: &Member<'a>| {
        let nodes = served.get(&place(it)).copied().unwrap_or(0);
        // In a tie, only a GPU's first port: sites cable either port of a card.
        job.is_majority(nodes)
            || job.is_at_least_half(nodes) && matches!(it.position(), (Some(_), 0))
    };
    let seats = members.chunk_by(|a, b| a.0 == b.0).map(|own| {
        let failed = ports.of(own[0].0).iter().filter(|it| it.fault.is_some());
        own.iter().map(|it| it.1).chain(failed).filter(|it| is_usual(it)).count()
    });
    seats.sorted_unstable().rev().nth((job.size() - 1) / 2).unwrap_or(0)
}

fn bundles<'a>(
    job: &Job,
    members: &[(usize, &'a Member<'a>)],
    seats: usize,
) -> Vec<(Rate, Bundle<'a>)> {
    let empty =
        |(rate, expected)| (rate, Bundle { expected, by_node: vec![Own::new(); job.size()] });
    let mut profile = profile(job, members);
    if let Ok(expected) = profile.values_mut().exactly_one() {
        *expected = seats.max(*expected);
    }
    let mut bundles = profile.into_iter().rev().map(empty).collect_vec();
    let mut off_rate = Vec::new();
    for &(node, member) in members {
        match bundles.iter_mut().find(|(rate, _)| *rate == member.rate()) {
            Some((_, bundle)) => bundle.by_node[node].push(member),
            None => off_rate.push((node, member)),
        }
    }
    let lacking =
        job.those(|node| bundles.iter().any(|(_, it)| it.by_node[node].len() < it.expected));
    if lacking.is_empty() {
        return bundles;
    }
    let mut off_rate = off_rate.into_iter().into_group_map();
    let usual = bundles
        .iter()
        .map(|(_, it)| tally::counts(it.by_node.iter().flatten().map(|it| it.position())))
        .collect_vec();
    for node in lacking {
        let mut spare = off_rate.remove(&node).unwrap_or_default();
        // A port that trained down to the storage rate shows as one storage port too many.
        let holders = |class: usize, it: &Member| usual[class].get(&it.position()).copied();
        for (class, (_, bundle)) in bundles.iter_mut().enumerate() {
            let own = &mut bundle.by_node[node];
            own.sort_by_key(|it| Reverse(holders(class, it)));
            spare.extend(own.drain(bundle.expected.min(own.len())..));
        }
        for (class, (_, bundle)) in bundles.iter_mut().enumerate() {
            spare.sort_by_key(|it| Reverse((holders(class, it), it.rate())));
            let own = &mut bundle.by_node[node];
            own.extend(spare.drain(..(bundle.expected - own.len()).min(spare.len())));
        }
    }
    bundles
}

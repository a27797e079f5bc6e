//! Lines ports up into rails, and narrows a set of rails to what a library can follow.

use std::{cmp::Reverse, sync::Arc};

use itertools::Itertools;
use smallvec::SmallVec;

use super::Member;
use crate::tally;

/// One port of each node, in node order. Cheap to clone.
pub(crate) type Rail<'a> = Arc<[&'a Member<'a>]>;

/// One node's ports on one network.
pub(super) type Own<'a> = SmallVec<[&'a Member<'a>; 2]>;

/// A node's port on each rail.
pub(crate) fn of_node<'a>(
    rails: &[Rail<'a>],
    node: usize,
) -> impl Iterator<Item = &'a Member<'a>> + Clone {
    rails.iter().map(move |rail| rail[node])
}

pub(crate) fn network_count(rails: &[Rail]) -> usize {
    rails.iter().map(|rail| rail[0].network).unique().count()
}

/// Makes as many rails of one network as its poorest node has ports. Where nodes must leave some
/// out, they keep the positions that most of them serve.
pub(super) fn line_up<'a>(by_node: &[Own<'a>]) -> Vec<Rail<'a>> {
    let count = by_node.iter().map(Own::len).min().unwrap_or(0);
    let served = tally::counts(by_node.iter().flatten().map(|it| it.position()));
    let popular = served.iter().sorted_by_key(|&(_, &nodes)| Reverse(nodes)).take(count);
    let positions = popular.map(|(&position, _)| position).sorted().collect_vec();

    let mut rails = vec![Vec::<&Member>::new(); count];
    for own in by_node {
        let spare = own.iter().filter(|it| !positions.contains(&it.position()));
        let mut spare = spare.sorted_by_key(|it| it.position());
        for (rail, &position) in rails.iter_mut().zip(&positions) {
            rail.extend(own.iter().find(|it| it.position() == position).or_else(|| spare.next()));
        }
    }
    rails.into_iter().map(Rail::from).collect()
}

pub(super) fn sort_by_position(rails: &mut [Rail]) {
    rails.sort_by_cached_key(|rail| tally::commonest(rail.iter().map(|it| it.position())));
}

/// The rails that remain when each node keeps only some of its ports.
pub(crate) fn regroup<'a>(
    rails: &[Rail<'a>],
    keep: impl Fn(usize, &Member<'a>) -> bool,
) -> Vec<Rail<'a>> {
    let networks = rails.iter().map(|rail| rail[0].network).unique();
    let mut kept = networks
        .flat_map(|network| {
            let rails = rails.iter().filter(|rail| rail[0].network == network).collect_vec();
            let own = |node: usize| {
                rails.iter().map(|rail| rail[node]).filter(|it| keep(node, it)).collect()
            };
            line_up(&(0..rails[0].len()).map(own).collect_vec())
        })
        .collect_vec();
    sort_by_position(&mut kept);
    kept
}

/// The most rails on which each node's ports agree in `value`, for a setting that holds one
/// number for all of a process's ports.
pub(crate) fn with_one_value<'a>(
    rails: &[Rail<'a>],
    value: impl Fn(&Member) -> Option<u16>,
) -> Vec<Rail<'a>> {
    let nodes = rails.first().map_or(0, |rail| rail.len());
    let commonest =
        |node: usize| tally::commonest(rails.iter().map(|rail| Reverse(value(rail[node]))));
    let own_best = (0..nodes).map(commonest).collect_vec();
    let each_alone = regroup(rails, |node, it| own_best[node] == Some(Reverse(value(it))));
    // On isolated rails, nodes that each choose alone can end up with none in common.
    let alike = |model: &Rail<'a>| {
        let agrees =
            |rail: &&Rail| rail.iter().zip(model.iter()).all(|(a, b)| value(a) == value(b));
        rails.iter().filter(agrees).cloned().collect_vec()
    };
    rails.iter().rev().map(alike).chain([each_alone]).max_by_key(Vec::len).unwrap_or_default()
}

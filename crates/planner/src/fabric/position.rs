//! Where each rail sits on each node, for libraries that pair NICs by position.

use itertools::Itertools;
use smallvec::SmallVec;

use super::{Member, Rail, network_count};
use crate::{job::Job, tally};

/// The order in which a library numbers ports that are equally near a GPU.
#[derive(Clone, Copy)]
pub(crate) enum Enumeration {
    Verbs,
    Pci,
}

/// A node's rails, as indexes, in the order in which the library would use them.
fn order(rails: &[Rail], node: usize, enumeration: Enumeration) -> SmallVec<[usize; 8]> {
    let key = |&at: &usize| {
        let member = &rails[at][node];
        let pci = matches!(enumeration, Enumeration::Pci).then(|| &member.device.pci);
        (member.gpu().unwrap_or(0), pci, member.order)
    };
    let mut order: SmallVec<_> = (0..rails.len()).collect();
    order.sort_unstable_by_key(key);
    order
}

/// GPUs can be compared only if every node knows them.
fn gpu_reader(rails: &[Rail]) -> impl Fn(&Member) -> Option<u16> + use<> {
    let nodes = rails.first().map_or(0, |rail| rail.len());
    let is_known = (0..nodes).all(|node| rails.iter().any(|rail| rail[node].gpu().is_some()));
    move |member| member.gpu().filter(|_| is_known)
}

/// The nodes that hold isolated networks at other positions than the rest, and the order that shows it.
pub(super) fn crossed(
    job: &Job,
    rails: &[Rail],
    enumerations: &[Enumeration],
) -> Option<(Vec<usize>, Enumeration)> {
    if network_count(rails) < 2 {
        return None;
    }
    let gpu = gpu_reader(rails);
    enumerations.iter().find_map(|&enumeration| {
        let layout = |node: usize| {
            let members =
                order(rails, node, enumeration).into_iter().map(move |at| rails[at][node]);
            members.map(|it| (gpu(it), it.network))
        };
        let first = layout(0).collect_vec();
        if !job.each(|node| layout(node).eq(first.iter().copied())).contains(&false) {
            return None;
        }
        let odd = tally::odd_ones(job.each(|node| (node, layout(node).collect_vec())));
        Some((odd, enumeration))
    })
}

/// The ports of `node` that sit elsewhere than those of `model`, each with its rail's index.
pub(super) fn misplaced<'a>(
    rails: &[Rail<'a>],
    node: usize,
    model: usize,
    enumeration: Enumeration,
) -> Vec<(usize, &'a Member<'a>)> {
    let gpu = gpu_reader(rails);
    let pairs = order(rails, node, enumeration).into_iter().zip(order(rails, model, enumeration));
    let differs = |&(own, other): &(usize, usize)| {
        let (own, other) = (rails[own][node], rails[other][model]);
        own.network != other.network || gpu(own) != gpu(other)
    };
    pairs.filter(differs).map(|(own, _)| (own, rails[own][node])).collect()
}

/// The most rails that every node holds at the same positions. One network is always safe.
pub(crate) fn aligned<'a>(
    job: &Job,
    rails: &[Rail<'a>],
    enumerations: &[Enumeration],
) -> Vec<Rail<'a>> {
    if crossed(job, rails, enumerations).is_none() {
        return rails.to_vec();
    }
    let gpu = gpu_reader(rails);
    let orders = (0..rails[0].len())
        .cartesian_product(enumerations)
        .map(|(node, &it)| order(rails, node, it));
    let orders = orders.unique().collect_vec();
    let precedes = |a: usize, b: usize| {
        orders.iter().all(|order| order.iter().find(|&&it| it == a || it == b) == Some(&a))
    };

    let mut chains: Vec<Vec<usize>> = Vec::new();
    for &at in orders[0].iter().filter(|&&at| rails[at].iter().map(|it| gpu(it)).all_equal()) {
        let leads_here = chains
            .iter()
            .rev()
            .filter(|chain| chain.last().is_some_and(|&last| precedes(last, at)));
        let mut chain = leads_here.max_by_key(|it| it.len()).cloned().unwrap_or_default();
        chain.push(at);
        chains.push(chain);
    }
    let one_network = rails.iter().map(|model| {
        rails.iter().positions(|rail| rail[0].network == model[0].network).collect_vec()
    });
    let best = chains.into_iter().chain(one_network).rev().max_by_key(Vec::len).unwrap_or_default();
    best.into_iter().map(|at| rails[at].clone()).collect()
}

//! Which members of a path set test each other in the first pass.

use itertools::Itertools;
use railcheck_model::ProbeMode;

/// Up to here, all pairs are no more peers a node than a sample would be, plus one.
const SMALL_JOB: usize = 8;
/// Beyond this, all pairs would need more sockets and queue pairs than a node may open.
pub(super) const LARGEST_FULL_JOB: usize = 128;

pub(super) fn covers_all_pairs(size: usize, mode: ProbeMode) -> bool {
    size <= if mode == ProbeMode::Full { LARGEST_FULL_JOB } else { SMALL_JOB }
}

/// Pairs of members, the lower first.
///
/// A sample is three rings. Any ring passes through every member, so it crosses any partition.
/// Names often follow racks, so two of the rings are shuffled: they cross between racks, and keep
/// the healthy members joined whatever pattern the faulty ones make.
pub(super) fn pairs(size: usize, mode: ProbeMode) -> Vec<(usize, usize)> {
    if covers_all_pairs(size, mode) {
        return (0..size).tuple_combinations().collect();
    }
    let ring = |seed: u64| {
        let mut order = (0..size).collect_vec();
        if seed > 0 {
            fastrand::Rng::with_seed(seed).shuffle(&mut order);
        }
        order
            .into_iter()
            .circular_tuple_windows()
            .map(|(a, b): (usize, usize)| (a.min(b), a.max(b)))
    };
    (0..3).flat_map(ring).sorted_unstable().dedup().collect()
}

/// The senders and receivers whose paths are timed. All are among the [`pairs`].
pub(super) fn ring(size: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..size).map(move |member| (member, (member + 1) % size)).filter(|(from, to)| from != to)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{components::Components, tally};

    #[test]
    fn a_sample_joins_everyone_with_at_most_six_peers_each() {
        for size in [9, 10, 64, 1001] {
            let pairs = pairs(size, ProbeMode::Auto);
            let peers = tally::counts(pairs.iter().flat_map(|&(a, b)| [a, b]));
            assert!(peers.len() == size && peers.values().all(|count| (2..=6).contains(count)));
            let mut joined = Components::new(size);
            pairs.iter().for_each(|&(a, b)| joined.join(a, b));
            assert!((0..size).all(|node| joined.root(node) == 0));
        }
    }

    #[test]
    fn small_and_full_jobs_test_every_pair() {
        assert_eq!(pairs(8, ProbeMode::Auto).len(), 28);
        assert_eq!(pairs(100, ProbeMode::Full).len(), 4950);
    }
}

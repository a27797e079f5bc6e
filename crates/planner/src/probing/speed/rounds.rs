//! Arranges streams in rounds, so that none competes with another.

use railcheck_model::probe::Probe;
use rustc_hash::FxHashSet;

use super::network::{Network, Pair};
use crate::probing::session::ProbeSession;

/// With `--probe bandwidth` a node has one stream at a time, since its ports may share a cable or
/// a bus. Otherwise a port has. What does not fit in `most` rounds is left out.
pub(super) fn arrange<'a>(
    session: &ProbeSession<'_>,
    streams: impl Iterator<Item = (&'a Network<'a>, Pair)>,
    most: usize,
) -> Vec<Vec<Probe>> {
    let (mut rounds, mut taken) = (vec![Vec::new(); most], FxHashSet::default());
    for (network, pair) in streams {
        let [from, to] = [pair.0, pair.1].map(|member| &network.members[member]);
        let needs =
            [from, to].map(|member| if network.is_thorough { member.node } else { member.end });
        let is_free = |round: &usize| needs.iter().all(|need| !taken.contains(&(*round, *need)));
        if let Some(round) = (0..most).find(is_free) {
            taken.extend(needs.map(|need| (round, need)));
            let loads = [Some(network.stream(pair)), None];
            rounds[round].push(Probe { loads, ..session.record.probe((from.end, to.end)) });
        }
    }
    rounds.retain(|round| !round.is_empty());
    rounds
}

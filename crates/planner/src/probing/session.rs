//! The path sets under test in one round, and what to test next.

use std::collections::BTreeSet;

use itertools::Itertools;
use railcheck_model::{
    Inventory, ProbeMode, hostlist,
    probe::{End, Endpoint, Probe, ProbeResult},
    speed::{Load, Measurement},
};
use rustc_hash::FxHashSet;

use super::{
    blame::{Assessment, assess},
    paths::{InferredRail, PathSet, Role, with_other_gids},
    record::{EndId, Path, Record},
    schedule,
};

/// How many paths test whether two rails reach each other.
const CROSSINGS: usize = 3;
/// How many failed ports of a rail are traced to another rail.
const MOST_TRACED: usize = 32;
/// How many passes a path set gets to settle who is at fault.
const PASSES_TO_SETTLE: usize = 3;

/// A path set, followed through the passes.
pub(super) struct Tested {
    pub(super) ends: Vec<EndId>,
    pub(super) is_rdma: bool,
    /// In the latest draft. `None` if that has no use for it.
    pub(super) role: Option<Role>,
    /// Among the sets of the latest draft, where the rails are in the plan's order.
    pub(super) place_in_draft: usize,
    /// The weightiest role that it has had.
    pub(super) best_role: Role,
    /// Inference had ruled it out, so its passing is news.
    pub(super) was_doubtful: bool,
    /// For the first rail to have these ends: its inferred network.
    pub(super) rail: Option<InferredRail>,
    /// How many passes had gone by when it was last taken up.
    since: usize,
    pub(super) assessment: Assessment,
}

impl Tested {
    /// Whether its failure is the network's or the GID's, rather than a few nodes'.
    pub(super) fn fails_as_a_whole(&self) -> bool {
        !self.assessment.failing.is_empty() && self.assessment.good.len() * 2 <= self.ends.len()
    }
}

pub(super) struct ProbeSession<'a> {
    nodes: &'a [&'a Inventory],
    pub(super) mode: ProbeMode,
    pub(super) record: Record,
    pub(super) sets: Vec<Tested>,
}

impl<'a> ProbeSession<'a> {
    pub(super) fn new(nodes: &'a [&'a Inventory], mode: ProbeMode) -> Self {
        Self { nodes, mode, record: Record::default(), sets: Vec::new() }
    }

    pub(super) fn place_of(&self, end: EndId) -> Option<usize> {
        let name = &self.record.end(end).node;
        self.nodes.binary_search_by(|node| hostlist::compare(&node.node, name)).ok()
    }

    /// The GIDs that share an end's interface, if its port has others too: one VLAN can fail alone.
    pub(super) fn gids_of_same_interface(&self, end: EndId) -> Option<Vec<u16>> {
        let Endpoint::Rdma(own) = &self.record.end(end).endpoint else { return None };
        let mut ports = self.nodes[self.place_of(end)?].ports();
        let (_, port) =
            ports.find(|(device, port)| device.name == own.device && port.port == own.port)?;
        let interface = &port.gids.iter().find(|gid| gid.index == own.gid_index)?.interface;
        let same = port.gids.iter().filter(|gid| gid.interface == *interface).map(|gid| gid.index);
        Some(same.collect_vec()).filter(|same| same.len() < port.gids.len())
    }

    /// Takes up the path sets of the latest draft.
    pub(super) fn follow(&mut self, sets: Vec<PathSet>) {
        self.sets.iter_mut().for_each(|set| (set.role, set.place_in_draft) = (None, usize::MAX));
        sets.into_iter().enumerate().for_each(|(place, set)| self.take_up(set, place));
        self.take_up_other_gids();
    }

    fn take_up(&mut self, PathSet { role, ends, rail }: PathSet, place_in_draft: usize) {
        let is_rdma = matches!(ends.first(), Some((_, Endpoint::Rdma(_))));
        let intern = |(node, endpoint): (usize, _)| {
            self.record.intern(End { node: self.nodes[node].node.clone(), endpoint })
        };
        let (ends, passes) = (ends.into_iter().map(intern).collect_vec(), self.record.passes);
        // A later rail is often the same ends again, lined up in another way.
        let shares_an_end =
            |set: &Tested| set.rail.is_some() && set.ends.iter().zip(&ends).any(|(a, b)| a == b);
        let rail = rail.filter(|_| passes == 0 || !self.sets.iter().any(shares_an_end));
        if let Some(set) = self.sets.iter_mut().find(|set| set.ends == ends) {
            set.role = Some(set.role.map_or(role, |own| own.min(role)));
            set.place_in_draft = set.place_in_draft.min(place_in_draft);
            set.was_doubtful |= role == Role::Doubtful;
            set.rail = set.rail.or(rail);
            if role < set.best_role {
                (set.best_role, set.since) = (role, passes);
            }
            return;
        }
        self.sets.push(Tested {
            assessment: assess(&self.record, &ends),
            ends,
            is_rdma,
            role: Some(role),
            place_in_draft,
            best_role: role,
            was_doubtful: role == Role::Doubtful,
            rail,
            since: passes,
        });
    }

    /// Where a whole rail fails, the GID may be at fault, so the others are tried beside it.
    fn take_up_other_gids(&mut self) {
        let failed = self
            .sets
            .iter()
            .filter(|set| set.is_rdma && set.best_role == Role::Used && set.fails_as_a_whole());
        let spares = failed.flat_map(|set| {
            let own = |&end: &EndId| match &self.record.end(end).endpoint {
                Endpoint::Rdma(endpoint) => Some((self.place_of(end)?, endpoint)),
                Endpoint::Tcp(_) => None,
            };
            let (places, ends): (Vec<_>, Vec<_>) = set
                .ends
                .iter()
                .filter_map(own)
                .map(|(at, end)| (at, (self.nodes[at], end)))
                .unzip();
            with_other_gids(&ends).into_iter().map(move |ends| PathSet {
                role: Role::Spare,
                ends: places.iter().copied().zip(ends.into_iter().map(Endpoint::Rdma)).collect(),
                rail: None,
            })
        });
        spares.collect_vec().into_iter().for_each(|set| self.take_up(set, usize::MAX));
    }

    pub(super) fn absorb(&mut self, results: &[ProbeResult]) {
        self.record.absorb(results);
        self.sets.iter_mut().for_each(|set| set.assessment = assess(&self.record, &set.ends));
        self.take_up_other_gids();
    }

    pub(super) fn scheduled(&self, set: &Tested) -> impl Iterator<Item = (EndId, EndId)> {
        schedule::pairs(set.ends.len(), self.mode)
            .into_iter()
            .map(|(a, b)| (set.ends[a], set.ends[b]))
    }

    pub(super) fn is_proven(&self, set: &Tested) -> bool {
        let works = |(a, b)| self.record.path(a, b).is_some_and(Path::works);
        !set.ends.is_empty() && set.assessment.failing.is_empty() && self.scheduled(set).all(works)
    }

    /// Whether a set that some draft relied on, of ports or else of interfaces, has failed anywhere.
    pub(super) fn is_troubled(&self, is_rdma: bool) -> bool {
        let mut used =
            self.sets.iter().filter(|set| set.is_rdma == is_rdma && set.best_role == Role::Used);
        used.any(|set| !set.assessment.failing.is_empty())
    }

    pub(super) fn next_probes(&self) -> Vec<Probe> {
        let is_new = |&(a, b): &(EndId, EndId)| self.record.path(a, b).is_none();
        let (mut needed, mut spare) = (BTreeSet::new(), BTreeSet::new());
        for set in self
            .sets
            .iter()
            .filter(|set| set.role != Some(Role::Spare) || self.is_troubled(set.is_rdma))
        {
            // A spare goes along with a pass that is made anyway, and never makes the job wait.
            let pairs = if set.best_role == Role::Spare { &mut spare } else { &mut needed };
            pairs.extend(self.scheduled(set).filter(|pair| set.role.is_some() && is_new(pair)));
            if set.best_role != Role::Doubtful && self.is_in_doubt(set) {
                let again = set.assessment.follow_up(self.record.passes);
                pairs.extend(again.map(|(a, b)| (set.ends[a], set.ends[b])));
                pairs.extend(self.traces(set).filter(is_new));
            }
        }
        for (a, b) in self.neighbouring_rails().map(|(a, b)| (&self.sets[a], &self.sets[b])) {
            // A failed crossing tells something only beside the rails' own paths.
            if a.role.and(b.role).is_some() && crossings(a, b).any(|pair| is_new(&pair)) {
                needed.extend(crossings(a, b).chain(self.scheduled(a)).chain(self.scheduled(b)));
            }
        }
        spare.retain(|_| !needed.is_empty());
        let pairs = needed.into_iter().chain(spare).map(|(a, b)| (a.min(b), a.max(b)));
        let pairs = pairs.sorted_unstable().dedup().collect_vec();
        let unsampled = if pairs.is_empty() { FxHashSet::default() } else { self.unsampled() };
        let probe = |(a, b)| {
            let loads =
                [(a, b), (b, a)].map(|pair| unsampled.contains(&pair).then_some(Load::Sample));
            Probe { loads, ..self.record.probe((a, b)) }
        };
        pairs.into_iter().map(probe).collect()
    }

    /// Senders and receivers whose path is to be timed, if it is probed anyway.
    fn unsampled(&self) -> FxHashSet<(EndId, EndId)> {
        let sets =
            self.sets.iter().filter(|set| set.role.is_some() && self.mode != ProbeMode::Bandwidth);
        let rings = sets.flat_map(|set| {
            schedule::ring(set.ends.len()).map(|(a, b)| (set.ends[a], set.ends[b]))
        });
        let is_timed = |&(from, to): &(EndId, EndId)| {
            let mut sent = self.record.sent_by(from).iter();
            sent.any(|(other, _, measured)| {
                *other == to && matches!(measured, Measurement::Made(_))
            })
        };
        rings.filter(|pair| !is_timed(pair)).collect()
    }

    /// A definite failure is believed the second time. A busy node looks like a timeout, so no
    /// timeout is believed before the third pass.
    fn is_in_doubt(&self, set: &Tested) -> bool {
        let Assessment { failing, blamed, .. } = &set.assessment;
        let is_explained = |&(a, b): &(usize, usize)| {
            blamed.binary_search(&a).is_ok() || blamed.binary_search(&b).is_ok()
        };
        let timed_out = |&(a, b): &(usize, usize)| {
            self.record.path(set.ends[a], set.ends[b]).is_some_and(Path::only_timed_out)
        };
        let passes = self.record.passes;
        failing.iter().any(|pair| {
            !is_explained(pair) && passes < set.since + PASSES_TO_SETTLE
                || timed_out(pair) && passes < PASSES_TO_SETTLE
        })
    }

    /// Each suspect port against a good one of every other rail, to find where it really leads.
    pub(super) fn traces(&self, set: &Tested) -> impl Iterator<Item = (EndId, EndId)> {
        let others = self.sets.iter().filter(|other| {
            let is_alike = other.rail.zip(set.rail).is_some_and(|(a, b)| a.kind == b.kind);
            is_alike && !other.was_doubtful && other.ends != set.ends
        });
        let suspects =
            set.assessment.suspects.iter().take(MOST_TRACED).map(|&member| set.ends[member]);
        suspects.cartesian_product(others).filter_map(|(suspect, other)| {
            let mut good = other.assessment.good.iter().map(|&member| other.ends[member]);
            Some((
                suspect,
                good.find(|&end| self.record.end(end).node != self.record.end(suspect).node)?,
            ))
        })
    }

    /// The rails, by place, each with the next of its kind.
    pub(super) fn neighbouring_rails(&self) -> impl Iterator<Item = (usize, usize)> {
        // A dead rail shows nothing of those on either side of it.
        let alive = self.sets.iter().enumerate().filter(|(_, set)| !set.fails_as_a_whole());
        let rails = alive.filter_map(|(place, set)| {
            set.rail.map(|rail| (rail.kind, set.was_doubtful, rail.network, place))
        });
        rails.sorted().tuple_windows().filter(|(a, b)| a.0 == b.0).map(|(a, b)| (a.3, b.3))
    }
}

/// A few paths from one rail to another, spread over the job.
pub(super) fn crossings(a: &Tested, b: &Tested) -> impl Iterator<Item = (EndId, EndId)> + use<> {
    let size = a.ends.len();
    let nodes = (0..CROSSINGS).map(|nth| nth * size / CROSSINGS).dedup();
    nodes.map(|node| (a.ends[node], b.ends[(node + 1) % size])).collect_vec().into_iter()
}

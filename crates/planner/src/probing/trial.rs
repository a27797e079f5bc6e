//! The lanes under test in one round, and what to test next.

use std::collections::BTreeSet;

use itertools::Itertools;
use railcheck_model::{
    Inventory, Link, ProbeMode,
    probe::{End, Probe, ProbeResult},
};

use super::{
    Lane,
    blame::{Assessment, assess},
    lane::Role,
    record::{EndId, Record},
    schedule,
};

/// How many paths test whether two rails really are one network.
const CROSSINGS: usize = 3;
/// How many failed ports of a rail are traced to another rail.
const MOST_TRACED: usize = 32;

pub(super) struct Track {
    pub(super) ends: Vec<EndId>,
    /// In the latest decision. `None` if that has no use for it.
    pub(super) role: Option<Role>,
    /// The weightiest role that it has had.
    pub(super) best_role: Role,
    pub(super) link: Option<Link>,
    /// Equal for rails that the first decision took for one network.
    pub(super) network: Option<(Link, Option<u32>)>,
    pub(super) assessment: Assessment,
}

pub(super) struct Trial<'a> {
    nodes: &'a [&'a Inventory],
    pub(super) mode: ProbeMode,
    pub(super) record: Record,
    pub(super) tracks: Vec<Track>,
}

impl<'a> Trial<'a> {
    pub(super) fn new(nodes: &'a [&'a Inventory], mode: ProbeMode) -> Self {
        Self { nodes, mode, record: Record::default(), tracks: Vec::new() }
    }

    /// Takes up the lanes of the latest decision.
    pub(super) fn follow(&mut self, lanes: Vec<Lane>) {
        self.tracks.iter_mut().for_each(|it| it.role = None);
        for Lane { role, ends, network } in lanes {
            let intern = |(node, endpoint): (usize, _)| {
                self.record.intern(End { node: self.nodes[node].node.clone(), endpoint })
            };
            let ends = ends.into_iter().map(intern).collect_vec();
            if let Some(track) = self.tracks.iter_mut().find(|it| it.ends == ends) {
                track.role = Some(track.role.map_or(role, |it| it.min(role)));
                // A guess stays one, or there would be no telling that it was proven.
                if track.best_role != Role::Guess {
                    track.best_role = track.best_role.min(role);
                }
            } else {
                let assessment = assess(&self.record, &ends);
                let link = network.map(|it| it.0);
                let network = network.filter(|_| self.record.passes == 0);
                self.tracks.push(Track {
                    ends,
                    role: Some(role),
                    best_role: role,
                    link,
                    network,
                    assessment,
                });
            }
        }
    }

    pub(super) fn absorb(&mut self, results: &[ProbeResult]) {
        self.record.absorb(results);
        self.tracks.iter_mut().for_each(|it| it.assessment = assess(&self.record, &it.ends));
    }

    pub(super) fn scheduled(&self, track: &Track) -> Vec<(EndId, EndId)> {
        schedule::pairs(track.ends.len(), self.mode)
            .into_iter()
            .map(|(a, b)| (track.ends[a], track.ends[b]))
            .collect()
    }

    /// Whether a lane that some plan relied on, of ports or else of interfaces, has failed anywhere.
    pub(super) fn is_troubled(&self, is_rdma: bool) -> bool {
        self.tracks.iter().any(|it| {
            it.link.is_some() == is_rdma
                && it.best_role == Role::Used
                && !it.assessment.failing.is_empty()
        })
    }

    pub(super) fn next_probes(&self) -> Vec<Probe> {
        let mut pairs = BTreeSet::new();
        for track in &self.tracks {
            let is_needed = self.is_troubled(track.link.is_some());
            // Spare IP networks are few and cheap. Spare fabrics wait until they might be needed.
            if track.role.is_some_and(|it| it != Role::Spare || track.link.is_none() || is_needed) {
                pairs.extend(
                    self.scheduled(track)
                        .into_iter()
                        .filter(|&(a, b)| self.record.path(a, b).is_none()),
                );
            }
            if is_needed && track.best_role != Role::Guess && self.is_in_doubt(track) {
                pairs.extend(
                    track
                        .assessment
                        .follow_up(self.record.passes)
                        .map(|(a, b)| (track.ends[a], track.ends[b])),
                );
                pairs.extend(self.traces(track).filter(|&(a, b)| self.record.path(a, b).is_none()));
            }
        }
        if self.record.passes == 0 {
            pairs.extend(
                self.neighbouring_rails()
                    .flat_map(|(a, b)| crossings(&self.tracks[a], &self.tracks[b])),
            );
        }
        let pairs = pairs.into_iter().map(|(a, b)| (a.min(b), a.max(b))).sorted_unstable().dedup();
        pairs.map(|it| self.record.probe(it)).collect()
    }

    /// A definite failure is believed the second time. A timeout gets every pass there is.
    fn is_in_doubt(&self, track: &Track) -> bool {
        let Assessment { failing, blamed, .. } = &track.assessment;
        let is_explained = |&(a, b): &(usize, usize)| {
            blamed.binary_search(&a).is_ok() || blamed.binary_search(&b).is_ok()
        };
        let timed_out = |&(a, b): &(usize, usize)| {
            self.record.path(track.ends[a], track.ends[b]).is_some_and(|it| it.only_timed_out())
        };
        failing.iter().any(|it| !is_explained(it) || timed_out(it))
    }

    /// Each suspect port against a good one of every other rail, to find where it really leads.
    pub(super) fn traces(&self, track: &Track) -> impl Iterator<Item = (EndId, EndId)> {
        let others = self.tracks.iter().filter(|it| {
            it.network.is_some()
                && it.best_role != Role::Guess
                && it.link == track.link
                && it.ends != track.ends
        });
        let suspects = track.assessment.suspects.iter().take(MOST_TRACED).map(|&it| track.ends[it]);
        suspects.cartesian_product(others).filter_map(|(suspect, other)| {
            let mut good = other.assessment.good.iter().map(|&it| other.ends[it]);
            Some((
                suspect,
                good.find(|&it| self.record.end(it).node != self.record.end(suspect).node)?,
            ))
        })
    }

    /// Tracks, by index, that the first plan used and took for one network, each with the next.
    pub(super) fn neighbouring_rails(&self) -> impl Iterator<Item = (usize, usize)> {
        let rails = self
            .tracks
            .iter()
            .enumerate()
            .filter(|(_, it)| it.best_role == Role::Used && it.network.is_some());
        let rails = rails.sorted_by_key(|(_, it)| it.network).tuple_windows();
        rails.filter(|((_, a), (_, b))| a.network == b.network).map(|((a, _), (b, _))| (a, b))
    }
}

/// A few paths from one rail to another, spread over the job.
pub(super) fn crossings(a: &Track, b: &Track) -> impl Iterator<Item = (EndId, EndId)> + use<> {
    let size = a.ends.len();
    let nodes = (0..CROSSINGS).map(|it| it * size / CROSSINGS).dedup();
    nodes.map(|node| (a.ends[node], b.ends[(node + 1) % size])).collect_vec().into_iter()
}

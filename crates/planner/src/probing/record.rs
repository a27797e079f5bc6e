//! What has been seen on each path, over all passes.

use railcheck_model::{
    probe::{End, Observation, Probe, ProbeResult},
    speed::{Load, Measurement},
};
use rustc_hash::FxHashMap;

/// Names an endpoint of a node within a [`Record`].
pub(super) type EndId = usize;

/// A set of passes, one bit each.
pub(super) type Passes = u8;

pub(super) struct Path {
    pub(super) ends: [EndId; 2],
    pub(super) passed_in: Passes,
    pub(super) failed_in: Passes,
    /// What each end saw the last time that the test could be made, if it ever could.
    pub(super) seen: [Observation; 2],
}

impl Path {
    /// One pass outweighs any number of timeouts.
    pub(super) fn works(&self) -> bool {
        self.passed_in != 0
    }

    pub(super) fn fails(&self) -> bool {
        !self.works() && self.failed_in != 0
    }

    /// A busy node or lost packets look just the same.
    pub(super) fn only_timed_out(&self) -> bool {
        self.seen.iter().all(|seen| matches!(seen, Observation::TimedOut) || is_pass(seen))
    }
}

pub(super) fn is_pass(seen: &Observation) -> bool {
    matches!(seen, Observation::Passed | Observation::Detoured(_))
}

#[derive(Default)]
pub(super) struct Record {
    ids: FxHashMap<End, EndId>,
    ends: Vec<End>,
    paths: Vec<Path>,
    /// For each end, its paths.
    touching: Vec<Vec<usize>>,
    /// For each end, the loads that it was to send, with their receivers.
    sent: Vec<Vec<(EndId, Load, Measurement)>>,
    pub(super) passes: usize,
}

impl Record {
    pub(super) fn intern(&mut self, end: End) -> EndId {
        *self.ids.entry(end).or_insert_with_key(|end| {
            self.ends.push(end.clone());
            self.touching.push(Vec::new());
            self.sent.push(Vec::new());
            self.ends.len() - 1
        })
    }

    pub(super) fn end(&self, id: EndId) -> &End {
        &self.ends[id]
    }

    pub(super) fn probe(&self, (a, b): (EndId, EndId)) -> Probe {
        Probe::between([self.ends[a].clone(), self.ends[b].clone()])
    }

    pub(super) fn paths_of(&self, end: EndId) -> impl Iterator<Item = &Path> {
        self.touching[end].iter().map(|&path| &self.paths[path])
    }

    pub(super) fn path(&self, a: EndId, b: EndId) -> Option<&Path> {
        self.find(a, b).map(|path| &self.paths[path])
    }

    fn find(&self, a: EndId, b: EndId) -> Option<usize> {
        self.touching[a].iter().copied().find(|&path| self.paths[path].ends.contains(&b))
    }

    pub(super) fn sent_by(&self, end: EndId) -> &[(EndId, Load, Measurement)] {
        &self.sent[end]
    }

    pub(super) fn absorb_loads(&mut self, results: &[ProbeResult]) {
        for result in results {
            for (side, load) in result.probe.loads.into_iter().enumerate() {
                let id = |side: usize| self.ids.get(&result.probe.ends[side]).copied();
                let Some((load, (from, to))) =
                    load.and_then(|load| Some((load, id(side).zip(id(1 - side))?)))
                else {
                    continue;
                };
                let measured = result.measured[side].clone().unwrap_or_else(|| {
                    Measurement::NotMade(match &result.seen[side] {
                        Observation::NotRun(why) => why.clone(),
                        seen if is_pass(seen) => "its railcheck is too old to measure".into(),
                        _ => "its probe did not pass".into(),
                    })
                });
                self.sent[from].push((to, load, measured));
            }
        }
    }

    pub(super) fn absorb(&mut self, results: &[ProbeResult]) {
        let pass: Passes = 1 << self.passes;
        self.passes += 1;
        self.absorb_loads(results);
        for result in results {
            let [Some(&a), Some(&b)] = result.probe.ends.each_ref().map(|end| self.ids.get(end))
            else {
                continue;
            };
            let mut seen = result.seen.clone();
            if a > b {
                seen.reverse();
            }
            let at = self.find(a, b).unwrap_or_else(|| {
                [a, b].into_iter().for_each(|end| self.touching[end].push(self.paths.len()));
                self.paths.push(Path {
                    ends: [a.min(b), a.max(b)],
                    passed_in: 0,
                    failed_in: 0,
                    seen: seen.clone(),
                });
                self.paths.len() - 1
            });
            let path = &mut self.paths[at];
            // If one end could not take part, what the other saw means nothing.
            if seen.iter().any(|seen| matches!(seen, Observation::NotRun(_))) {
                continue;
            }
            *(if seen.iter().all(is_pass) { &mut path.passed_in } else { &mut path.failed_in }) |=
                pass;
            path.seen = seen;
        }
    }
}

//! The TCP paths that have had a whole deadline and stayed silent.
//!
//! Such a path is tried again in case it lost packets by chance, which needs attempts rather than
//! time. Any sign of slowness lengthens a node's wait, so a node that ended on time saw none.

use std::collections::{HashMap, HashSet};

use railcheck_model::probe::{End, Endpoint, Observation, Probe, ProbeResult};

#[derive(Default)]
pub(super) struct Suspects {
    paths: HashMap<[End; 2], [Observation; 2]>,
    /// Those that reached nobody, not even a peer that reached others.
    ends: HashSet<End>,
}

pub(crate) fn has_passed(seen: &Observation) -> bool {
    matches!(seen, Observation::Passed | Observation::Detoured(_))
}

fn is_silent(seen: &[Observation; 2]) -> bool {
    let lost = |seen: &_| matches!(seen, Observation::TimedOut | Observation::LargePacketsLost);
    seen.iter().any(lost) && seen.iter().all(|seen| lost(seen) || has_passed(seen))
}

impl Suspects {
    pub(super) fn includes(&self, probe: &Probe) -> bool {
        !self.paths.is_empty()
            && matches!(probe.ends[0].endpoint, Endpoint::Tcp(_))
            && (self.paths.contains_key(&probe.ends)
                || probe.ends.iter().any(|end| self.ends.contains(end)))
    }

    /// `was_punctual` tells it of both nodes of each result.
    pub(super) fn note_full_pass(&mut self, results: &[ProbeResult], was_punctual: &[bool]) {
        let is_tcp =
            |result: &ProbeResult| matches!(result.probe.ends[0].endpoint, Endpoint::Tcp(_));
        let tcp = results.iter().zip(was_punctual).filter(|(result, _)| is_tcp(result));
        let silent = tcp.clone().filter(|(result, punctual)| **punctual && is_silent(&result.seen));
        let silent: Vec<_> = silent.map(|(result, _)| result).collect();
        if silent.is_empty() {
            return;
        }
        let passed = tcp.filter(|(result, _)| result.seen.iter().all(has_passed));
        let working: HashSet<_> = passed.flat_map(|(result, _)| &result.probe.ends).collect();
        for ProbeResult { probe, seen, .. } in silent {
            self.paths.insert(probe.ends.clone(), seen.clone());
            let mut cut_off = probe.ends.iter().filter(|end| !working.contains(end));
            self.ends.extend(cut_off.next().filter(|_| cut_off.next().is_none()).cloned());
        }
    }

    /// After any surprise, all get whole deadlines again.
    pub(super) fn note_brief_pass(&mut self, results: &[ProbeResult], was_punctual: &[bool]) {
        let is_as_before = |ProbeResult { probe, seen, .. }: &ProbeResult| {
            is_silent(seen) && self.paths.get(&probe.ends).is_none_or(|before| before == seen)
        };
        if was_punctual.contains(&false) || !results.iter().all(is_as_before) {
            *self = Self::default();
        }
    }
}

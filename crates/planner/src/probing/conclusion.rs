//! Turns a trial's results into what is known, and says how far they vouch for the plan.

use std::collections::BTreeMap;

use itertools::Itertools;
use railcheck_model::{
    Code, Coverage, Evidence, ProbeMode, Severity, Text, hostlist, probe::Observation,
};

use super::{
    Known,
    known::{BySite, Trouble},
    lane::{Role, describe, site},
    record::{EndId, Path, is_pass},
    schedule::{LARGEST_FULL_JOB, covers_all_pairs},
    trial::{Track, Trial, crossings},
};
use crate::{components::Components, decision::Decision, job::Job, note::Note};

impl Trial<'_> {
    pub(super) fn conclude(&self) -> Known {
        let mut known = Known { networks: self.real_networks(), ..Known::default() };
        for track in &self.tracks {
            let is_rdma = track.link.is_some();
            if track.best_role == Role::Guess {
                known.proven.extend((!is_rdma && self.is_proven(track)).then(|| self.sites(track)));
                continue;
            }
            let leads: BTreeMap<_, _> = self
                .traces(track)
                .filter(|&(a, b)| self.record.path(a, b).is_some_and(Path::works))
                .collect();
            for end in track.assessment.blamed.iter().map(|&it| track.ends[it]) {
                let (node, endpoint) = (&self.record.end(end).node, &self.record.end(end).endpoint);
                if known.has_failed(node, site(endpoint).0, site(endpoint).1) {
                    continue;
                }
                known.failed.insert(node, site(endpoint), ());
                // A spare that fails is of interest only once the job is looking for a way out.
                if track.best_role == Role::Used || self.is_troubled(is_rdma) {
                    let (trouble, text) = self.diagnose(end, leads.get(&end).copied());
                    known
                        .troubles
                        .entry((is_rdma, trouble))
                        .or_default()
                        .push((node.clone(), format!("{} {text}", describe(endpoint))));
                }
            }
            if track.best_role == Role::Used && track.assessment.blamed.is_empty() {
                self.detours(track).into_iter().for_each(|it| {
                    known.troubles.entry((false, Trouble::Detoured)).or_default().push(it)
                });
            }
        }
        known
    }

    fn is_proven(&self, track: &Track) -> bool {
        let works = |(a, b)| self.record.path(a, b).is_some_and(Path::works);
        !track.ends.is_empty()
            && track.assessment.failing.is_empty()
            && self.scheduled(track).into_iter().all(works)
    }

    fn sites(&self, track: &Track) -> BySite<()> {
        let mut sites = BySite::default();
        track
            .ends
            .iter()
            .map(|&it| self.record.end(it))
            .for_each(|it| sites.insert(&it.node, site(&it.endpoint), ()));
        sites
    }

    fn diagnose(&self, end: EndId, leads_to: Option<EndId>) -> (Trouble, String) {
        if let Some(other) = leads_to.map(|it| self.record.end(it)) {
            return (
                Trouble::Miscabled,
                format!("leads to the rail of {} on {}", describe(&other.endpoint), other.node),
            );
        }
        let failed = self.record.paths_of(end).filter(|it| it.fails()).collect_vec();
        let own = |path: &Path| usize::from(path.ends[1] == end);
        let seen = || failed.iter().flat_map(|it| &it.seen);
        if seen().any(|it| *it == Observation::LargePacketsLost) {
            return (Trouble::LosesLargePackets, "loses full-size packets".into());
        }
        let sends = failed.iter().all(|it| is_pass(&it.seen[own(it)]));
        let receives = failed.iter().all(|it| is_pass(&it.seen[1 - own(it)]));
        let reaches_some = self.record.paths_of(end).any(Path::works);
        let peers = failed.iter().map(|it| self.record.end(it.ends[1 - own(it)]).node.as_str());
        let peers = if reaches_some { hostlist::brief(peers) } else { "its peers".into() };
        let cause = seen()
            .find_map(
                |it| if let Observation::Failed(cause) = it { Some(cause.as_str()) } else { None },
            )
            .unwrap_or("timed out");
        let text = match (sends, receives) {
            (true, _) => format!("can connect out, but not be reached by {peers} ({cause})"),
            (_, true) => format!("can be reached, but not connect to {peers} ({cause})"),
            _ => format!("has no path to {peers} ({cause})"),
        };
        (Trouble::Unreachable, text)
    }

    /// The senders whose traffic arrived on another interface, or the receivers if they are fewer.
    fn detours(&self, track: &Track) -> Vec<(Text, String)> {
        let paths = track.ends.iter().flat_map(|&end| {
            self.record.paths_of(end).map(move |it| (it, usize::from(it.ends[1] == end)))
        });
        let detours = paths.filter_map(|(path, own)| match &path.seen[own] {
            Observation::Detoured(by) => {
                Some((self.record.end(path.ends[own]), self.record.end(path.ends[1 - own]), by))
            }
            _ => None,
        });
        let rows = detours.map(|(from, to, by)| {
            let sender = (
                from.node.clone(),
                format!("traffic meant for {} arrives on the peer's {by}", describe(&to.endpoint)),
            );
            (
                sender,
                (
                    to.node.clone(),
                    format!("traffic for {} arrives on {by}", describe(&to.endpoint)),
                ),
            )
        });
        let (senders, receivers): (Vec<_>, Vec<_>) = rows.unzip();
        let nodes = |rows: &Vec<(Text, String)>| rows.iter().map(|it| &it.0).unique().count();
        std::cmp::min_by_key(receivers, senders, nodes).into_iter().sorted().dedup().collect()
    }

    /// Crossings count against two rails only where both ends worked on their own in the same pass.
    fn are_isolated(&self, a: &Track, b: &Track) -> bool {
        let paths = crossings(a, b).filter_map(|(a, b)| self.record.path(a, b));
        let is_lively = |end: EndId, track: &Track| {
            let is_on_own_rail =
                |path: &Path| path.ends.iter().all(|it| track.ends.binary_search(it).is_ok());
            self.record.paths_of(end).any(|it| it.passed_in & 1 != 0 && is_on_own_rail(it))
        };
        let telling = paths
            .filter(|it| it.ends.iter().all(|&end| is_lively(end, a) || is_lively(end, b)))
            .collect_vec();
        telling.len() >= 2 && telling.iter().all(|it| it.fails())
    }

    /// Empty unless rails taken for one network are several, or a guessed rail works.
    fn real_networks(&self) -> BySite<u32> {
        let mut joined = Components::new(self.tracks.len());
        let mut is_corrected = false;
        for (a, b) in self.neighbouring_rails() {
            if self.are_isolated(&self.tracks[a], &self.tracks[b]) {
                is_corrected = true;
            } else {
                joined.join(a, b);
            }
        }
        let rails = self
            .tracks
            .iter()
            .enumerate()
            .filter(|(_, it)| {
                it.network.is_some() && (it.best_role != Role::Guess || self.is_proven(it))
            })
            .collect_vec();
        for &(at, track) in
            rails.iter().filter(|(_, it)| it.best_role != Role::Used && !is_corrected)
        {
            rails
                .iter()
                .filter(|(_, it)| it.network == track.network)
                .for_each(|&(other, _)| joined.join(at, other));
        }
        is_corrected |= rails.iter().any(|(_, it)| it.best_role == Role::Guess);
        let mut networks = BySite::default();
        for (at, track) in rails.into_iter().filter(|_| is_corrected) {
            for end in track.ends.iter().map(|&it| self.record.end(it)) {
                networks.insert(&end.node, site(&end.endpoint), joined.root(at) as u32);
            }
        }
        networks
    }

    /// Marks the plan as probed if every lane that it uses was tested and passed, and says why not.
    pub(super) fn attest(&self, job: &Job, decision: &mut Decision) {
        let Some(plan) = &mut decision.plan else { return };
        let used = self.tracks.iter().filter(|it| it.role == Some(Role::Used));
        let unproven = used.filter(|it| !self.is_proven(it)).collect_vec();
        let is_full = covers_all_pairs(job.size(), self.mode);
        let mut notes = Vec::from_iter(self.incomplete(job, &unproven));
        if unproven.is_empty() {
            plan.evidence = Evidence::Probed;
            plan.coverage = Some(if is_full { Coverage::AllPairs } else { Coverage::Sampled });
        }
        if self.mode == ProbeMode::Full && !is_full {
            let message = format!(
                "--probe full covers up to {LARGEST_FULL_JOB} nodes, so these {} were sampled",
                job.size()
            );
            notes.push(Note::warning(
                Code::ProbeIncomplete,
                job.all().collect(),
                message,
                "use --probe auto, or check the nodes in groups",
            ));
        }
        decision.notes.extend(notes.into_iter().update(|it| it.judge(job.policy)));
    }

    fn incomplete(&self, job: &Job, unproven: &[&Track]) -> Option<Note> {
        let mut rows = Vec::new();
        let mut has_failure = false;
        for (a, b) in unproven.iter().flat_map(|it| self.scheduled(it)) {
            let path = self.record.path(a, b);
            has_failure |= path.is_some_and(Path::fails);
            let ends = path.map_or([a, b], |it| it.ends);
            for (at, end) in ends
                .into_iter()
                .map(|it| self.record.end(it))
                .enumerate()
                .filter(|_| !path.is_some_and(Path::works))
            {
                let what = match path.map(|it| &it.seen[at]) {
                    Some(Observation::NotRun(why)) => format!("was not tested: {why}"),
                    _ if path.is_some_and(Path::fails) => {
                        "failed once, and that was not confirmed".into()
                    }
                    Some(_) => continue,
                    None => "came into the plan after the last pass".into(),
                };
                let node = job.index_of(&end.node);
                rows.extend(node.map(|node| (node, format!("{} {what}", describe(&end.endpoint)))));
            }
        }
        let rows = rows.into_iter().sorted().dedup().collect_vec();
        let nodes = rows.iter().map(|it| it.0).dedup().collect_vec();
        let (_, first) = rows.first()?;
        let message =
            format!("part of the plan is inferred, not tested, on {}: {first}", job.who(&nodes));
        let severity = if has_failure || self.mode == ProbeMode::Full {
            Severity::Warning
        } else {
            Severity::Info
        };
        Some(
            Note::warning(
                Code::ProbeIncomplete,
                nodes,
                message,
                "run again, with a longer --probe-timeout if the nodes are busy",
            )
            .at(severity)
            .seen(job, rows),
        )
    }
}

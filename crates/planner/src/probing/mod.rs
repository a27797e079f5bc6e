//! Which paths to test, whom to blame, and what the results change.
//!
//! The planner keeps no state, so each step replays the passes so far.

mod blame;
mod conclusion;
mod paths;
mod proof;
mod record;
mod schedule;
mod session;
mod speed;

use std::collections::BTreeMap;

use railcheck_model::{
    Decision, Library, LibraryShare, Policy,
    probe::{Probe, ProbeResult},
};

use self::{session::ProbeSession, speed::Speed};
use crate::{
    draft::Draft,
    outcome,
    survey::{Job, Probed},
};

/// A fault takes three passes to settle, and each fall-back that fails too takes up to three more.
const MOST_PASSES: usize = record::Passes::BITS as usize;
/// Each new draft rests on one more failure, so this is a bound and not a budget.
const MOST_DRAFTS: usize = 64;

/// What to do next for live nodes.
#[derive(Debug)]
pub enum Step {
    /// Test these paths, and ask again with the results as one more pass.
    Probe(Vec<Probe>),
    /// The same, with each of these rounds as a pass of its own. The plan is settled by now.
    Measure(Vec<Vec<Probe>>),
    Decided(Box<Decision>),
}

pub(crate) fn next_step(job: &Job<'_>, policy: &Policy, passes: &[Vec<ProbeResult>]) -> Step {
    let (streams, passes) = streams_apart(passes);
    replay(job, policy, &passes, |draft, session| {
        let probes = if passes.len() < MOST_PASSES { session.next_probes() } else { Vec::new() };
        if !probes.is_empty() {
            return Step::Probe(probes);
        }
        streams.iter().for_each(|round| session.record.absorb_loads(round));
        let (causes, bandwidth) = match speed::speed(session, &draft.survey, streams.len()) {
            Speed::Unknown(rounds) => return Step::Measure(rounds),
            Speed::Known(causes, bandwidth) => (causes, bandwidth),
        };
        let mut proof = proof::proof(session, &draft.survey);
        proof.causes.extend(causes);
        Step::Decided(Box::new(Decision { bandwidth, ..outcome::decide(draft, &proof) }))
    })
}

/// What each library gets with no variable changed. One that fails, or may, is left out.
pub(crate) fn shares_alone(
    job: &Job<'_>,
    policy: &Policy,
    passes: &[Vec<ProbeResult>],
) -> BTreeMap<Library, LibraryShare> {
    replay(job, policy, &streams_apart(passes).1, |draft, _| {
        let sound =
            draft.baseline.libraries.iter().filter(|(_, alone)| alone.meeting.risk.is_none());
        sound.filter_map(|(&library, alone)| Some((library, alone.meeting.share()?))).collect()
    })
}

/// The rounds that measured speed, and the passes that tested reach.
fn streams_apart(passes: &[Vec<ProbeResult>]) -> (Vec<&[ProbeResult]>, Vec<&[ProbeResult]>) {
    passes.iter().map(Vec::as_slice).partition(|pass| speed::is_round_of_streams(pass))
}

/// Gives `finish` the draft that all the passes lead to.
fn replay<T>(
    job: &Job<'_>,
    policy: &Policy,
    passes: &[&[ProbeResult]],
    finish: impl FnOnce(&Draft<'_>, &mut ProbeSession<'_>) -> T,
) -> T {
    let mut session = ProbeSession::new(&job.nodes, policy.probe);
    let mut results = passes.iter().take(MOST_PASSES);
    let (mut probed, mut drafts) = (Probed::default(), 0);
    loop {
        let draft = Draft::of(job, policy, &probed);
        session.follow(paths::path_sets(&draft));
        drafts += 1;
        // A new draft may rely on a path that has failed already, so it is judged before any pass.
        let mut learnt = conclusion::conclude(&session);
        while learnt == probed
            && let Some(pass) = results.next()
        {
            session.absorb(pass);
            learnt = conclusion::conclude(&session);
        }
        if learnt != probed && drafts < MOST_DRAFTS {
            probed = learnt;
            continue;
        }
        return finish(&draft, &mut session);
    }
}

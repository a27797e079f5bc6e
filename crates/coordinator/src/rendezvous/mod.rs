//! The rendezvous as a state machine: events and the time go in, and actions come out.
//!
//! A job's round is *gathering* until it is complete, then *deciding*. A node that comes or goes
//! meanwhile sends it back to gathering. Once it is *closing* its members are fixed, and newcomers
//! wait until the verdict is in the store. That order is why a round has at most one verdict.

mod round;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    mem::take,
    sync::Arc,
    time::Duration,
};

use itertools::Itertools;
use railcheck_api::protocol::{Joining, Nonce, Progress, TIME_TO_ACKNOWLEDGE};
use railcheck_model::Text;
use tokio::time::Instant;

use self::round::{Phase, Round};
use crate::{
    JobKey,
    quota::Holdings,
    record::Issued,
    store::{ROUNDS_RECALLED, StoreError},
    surveyed::Surveyed,
};

/// How long a job with no open round stays in memory. After that it is read from the store.
const KEPT_IDLE: Duration = Duration::from_secs(10);
pub(crate) const WAITING_JOBS: usize = 16_384;

pub(crate) type StreamId = u64;

#[derive(Debug)]
pub(crate) struct Member {
    pub(crate) stream: StreamId,
    pub(crate) joining: Box<Joining>,
    /// That of `joining`.
    pub(crate) inventory: Arc<Surveyed>,
    pub(crate) arrived: Instant,
    /// By when the round must close for this member's sake.
    pub(crate) deadline: Instant,
}

#[derive(Debug)]
pub(crate) enum Action {
    /// Read the job's last rounds, and call `loaded`.
    Load(JobKey),
    Accept {
        stream: StreamId,
        round: u64,
        note: Option<Text>,
    },
    /// The first stream reports it.
    Progress(Vec<StreamId>, Progress),
    /// Make the verdict and call `close`. If that agrees, commit it and call `committed`.
    Decide(Decision),
    /// The job's last `Decide` is void.
    Abandon(JobKey),
    Deliver {
        stream: StreamId,
        nonce: Nonce,
        issued: Arc<Issued>,
    },
    End(StreamId, Result<(), EndCause>),
    /// Tell it that every member has acknowledged the verdict in time.
    Confirm(StreamId),
}

#[derive(Debug)]
pub(crate) struct Decision {
    pub(crate) key: JobKey,
    pub(crate) round: u64,
    pub(crate) ticket: u64,
    pub(crate) members: Vec<Arc<Member>>,
    pub(crate) deadline: Instant,
    pub(crate) previous: Option<Arc<Issued>>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum EndCause {
    #[error("this node joined again on another connection")]
    Replaced,
    #[error("round {0} of this job closed while this node was cut off from it")]
    Missed(u64),
    #[error("it has already given its verdict, without this node")]
    Finished,
    #[error("the coordinator is at its limit of {WAITING_JOBS} waiting jobs")]
    TooManyJobs,
    #[error("you have your full share of the coordinator's limit of {WAITING_JOBS} waiting jobs")]
    TooManyOwnJobs,
    #[error("the planner failed, which is a bug; `railcheck plan` on these nodes shows where")]
    PlannerFailed,
    #[error(transparent)]
    Store(#[from] StoreError),
}

#[derive(Default)]
pub(crate) struct Rendezvous {
    jobs: HashMap<JobKey, JobRounds>,
    /// Those of `jobs` that are not idle.
    waiting_jobs: Holdings,
    timers: BTreeSet<(Instant, JobKey)>,
    tickets: u64,
    /// An embedded coordinator leaves a rerun to its successor.
    one_round_only: bool,
    actions: Vec<Action>,
}

#[derive(Default)]
struct JobRounds {
    /// Newest first. `None` until loaded.
    closed: Option<Vec<Arc<Issued>>>,
    open: Option<Round>,
    /// Arrivals while the job is loading or its round is closing.
    queue: Vec<Member>,
    /// The waiting members whose peers are running.
    latecomers: HashSet<StreamId>,
    unacknowledged: HashSet<Nonce>,
    issued_at: Option<Instant>,
    lingering: Vec<StreamId>,
    timer: Option<Instant>,
    is_waiting: bool,
}

impl JobRounds {
    fn last(&self) -> Option<&Arc<Issued>> {
        self.closed.iter().flatten().next()
    }

    fn is_busy(&self) -> bool {
        self.closed.is_none()
            || self.open.as_ref().is_some_and(|round| round.phase == Phase::Closing)
    }
}

impl Rendezvous {
    pub(crate) fn for_one_round() -> Self {
        Self { one_round_only: true, ..Self::default() }
    }

    pub(crate) fn take_actions(&mut self) -> Vec<Action> {
        take(&mut self.actions)
    }

    pub(crate) fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(at, _)| *at)
    }

    pub(crate) fn join(&mut self, key: &JobKey, member: Member, now: Instant) {
        let is_waiting = self.jobs.get(key).is_some_and(|job| job.is_waiting);
        if !is_waiting && self.waiting_jobs.has_full_share(&key.principal, WAITING_JOBS) {
            return self.end_with(member.stream, EndCause::TooManyOwnJobs);
        }
        if !self.jobs.contains_key(key) {
            if self.waiting_jobs.total() >= WAITING_JOBS {
                return self.end_with(member.stream, EndCause::TooManyJobs);
            }
            self.jobs.insert(key.clone(), JobRounds::default());
            self.actions.push(Action::Load(key.clone()));
        }
        self.with_job(key, now, |this, job| this.admit(key, job, member, now));
    }

    /// The stream has ended, and with it any place that it held.
    pub(crate) fn leave(&mut self, key: &JobKey, stream: StreamId, nonce: Nonce, now: Instant) {
        self.with_job(key, now, |this, job| {
            job.queue.retain(|member| member.stream != stream);
            job.latecomers.remove(&stream);
            let Some(round) = job.open.as_mut().filter(|round| round.phase != Phase::Closing)
            else {
                return;
            };
            if round.member(nonce).is_some_and(|member| member.stream == stream) {
                this.reopen(key, round);
                round.remove(nonce);
            }
        });
    }

    /// Says whether a member has peers that are running.
    pub(crate) fn set_late(&mut self, key: &JobKey, stream: StreamId, is_late: bool, now: Instant) {
        self.with_job(key, now, |this, job| {
            if !is_late {
                job.latecomers.remove(&stream);
                job.open.iter_mut().for_each(|round| round.has_news = true);
            } else if job.latecomers.insert(stream)
                && let Some(round) = job.open.as_mut().filter(|round| round.is_elastic())
            {
                this.reopen(key, round);
            }
        });
    }

    /// Takes a member out, to give it a verdict of its own. False if its round is to give it one.
    pub(crate) fn withdraw(
        &mut self,
        key: &JobKey,
        stream: StreamId,
        nonce: Nonce,
        now: Instant,
    ) -> bool {
        let round = self.jobs.get(key).and_then(|job| job.open.as_ref());
        let member = round
            .filter(|round| round.phase == Phase::Gathering)
            .and_then(|round| round.member(nonce));
        let is_waiting = member.is_some_and(|member| member.stream == stream);
        if is_waiting {
            self.leave(key, stream, nonce, now);
        }
        is_waiting
    }

    pub(crate) fn loaded(
        &mut self,
        key: &JobKey,
        closed: Result<Vec<Arc<Issued>>, EndCause>,
        now: Instant,
    ) {
        match closed {
            Ok(closed) => self.with_job(key, now, |this, job| {
                job.closed = Some(closed);
                this.admit_queue(key, job, now);
            }),
            Err(why) => self.forget(key, &why),
        }
    }

    /// Fixes the members of a round that has been decided. False if the decision is void.
    pub(crate) fn close(&mut self, key: &JobKey, ticket: u64) -> bool {
        let round = self.jobs.get_mut(key).and_then(|job| job.open.as_mut());
        let current =
            round.filter(|round| round.phase != Phase::Gathering && round.ticket == ticket);
        current.map(|round| round.phase = Phase::Closing).is_some()
    }

    pub(crate) fn committed(
        &mut self,
        key: &JobKey,
        issued: Result<Arc<Issued>, EndCause>,
        now: Instant,
    ) {
        // After a failure the store may hold this verdict, another or none. Only it can tell.
        let issued = match issued {
            Ok(issued) => issued,
            Err(why) => return self.forget(key, &why),
        };
        self.with_job(key, now, |this, job| {
            for member in job.open.take().iter().flat_map(Round::members) {
                this.deliver(member, &issued);
            }
            this.release(job);
            job.unacknowledged = issued.nonces().collect();
            job.issued_at = Some(now);
            job.latecomers.retain(|stream| job.queue.iter().any(|member| member.stream == *stream));
            let closed = job.closed.get_or_insert_default();
            closed.insert(0, issued);
            closed.truncate(ROUNDS_RECALLED);
            this.admit_queue(key, job, now);
        });
    }

    pub(crate) fn acknowledge(
        &mut self,
        key: &JobKey,
        stream: StreamId,
        nonce: Nonce,
        wait_for_all: bool,
        now: Instant,
    ) {
        let job = self.jobs.get_mut(key);
        let job = job.and_then(|job| job.unacknowledged.remove(&nonce).then_some(job));
        let Some(job) = job else { return self.actions.push(Action::End(stream, Ok(()))) };
        if wait_for_all {
            job.lingering.push(stream);
        } else {
            self.actions.push(Action::End(stream, Ok(())));
        }
        if job.unacknowledged.is_empty() {
            // A later confirmation might reach some members after they had stopped waiting.
            if job.issued_at.is_some_and(|at| now <= at + TIME_TO_ACKNOWLEDGE) {
                self.actions.extend(job.lingering.iter().copied().map(Action::Confirm));
            }
            self.actions.extend(job.lingering.drain(..).map(|stream| Action::End(stream, Ok(()))));
        }
    }

    pub(crate) fn tick(&mut self, now: Instant) {
        while let Some((_, key)) = self.timers.first().filter(|(at, _)| *at <= now).cloned() {
            if self.jobs.get(&key).is_some_and(|job| job.is_waiting) {
                self.with_job(&key, now, |_, _| {});
            } else if let Some(mut job) = self.take(&key) {
                self.release(&mut job);
            }
        }
    }

    /// Applies a change to a job, then takes whatever step its round is ready for.
    fn with_job(
        &mut self,
        key: &JobKey,
        now: Instant,
        change: impl FnOnce(&mut Self, &mut JobRounds),
    ) {
        let Some(mut job) = self.take(key) else { return };
        change(self, &mut job);
        job.open.take_if(|round| round.is_empty());
        self.advance(key, &mut job, now);
        job.is_waiting = job.closed.is_none() || job.open.is_some();
        job.timer = match &job.open {
            Some(round) => round.next_timer(),
            None if job.is_waiting || self.one_round_only => None,
            None => Some(now + KEPT_IDLE),
        };
        if job.is_waiting {
            self.waiting_jobs.add(&key.principal);
        }
        self.timers.extend(job.timer.map(|at| (at, key.clone())));
        self.jobs.insert(key.clone(), job);
    }

    fn take(&mut self, key: &JobKey) -> Option<JobRounds> {
        let (key, job) = self.jobs.remove_entry(key)?;
        if job.is_waiting {
            self.waiting_jobs.remove(&key.principal);
        }
        if let Some(at) = job.timer {
            self.timers.remove(&(at, key));
        }
        Some(job)
    }

    fn forget(&mut self, key: &JobKey, why: &EndCause) {
        let Some(mut job) = self.take(key) else { return };
        let accepted = job.open.iter().flat_map(Round::members).map(|member| member.stream);
        for stream in accepted.chain(job.queue.iter().map(|member| member.stream)) {
            self.end_with(stream, why.clone());
        }
        self.release(&mut job);
    }

    fn admit_queue(&mut self, key: &JobKey, job: &mut JobRounds, now: Instant) {
        for member in take(&mut job.queue) {
            self.admit(key, job, member, now);
        }
    }

    fn admit(&mut self, key: &JobKey, job: &mut JobRounds, member: Member, now: Instant) {
        if job.is_busy() {
            return job.queue.push(member);
        }
        let Joining { nonce, round: accepted_in, .. } = *member.joining;
        let mut closed = job.closed.iter().flatten();
        if let Some(issued) = closed.clone().find(|issued| issued.has(nonce)) {
            return self.deliver(&member, issued);
        }
        let last = job.last().map_or(0, |issued| issued.round);
        if let Some(missed) = accepted_in.filter(|&round| round <= last) {
            return match closed.find(|issued| issued.round == missed && issued.is_refusal()) {
                Some(refusal) => self.deliver(&member, refusal),
                None => self.end_with(member.stream, EndCause::Missed(missed)),
            };
        }
        if self.one_round_only && last > 0 {
            return self.end_with(member.stream, EndCause::Finished);
        }
        let note = job.last().and_then(|issued| issued.missed_by(&member.joining.inventory.node));
        let round = job.open.get_or_insert_with(|| Round::new(last + 1, now));
        self.reopen(key, round);
        if let Some(earlier) = round.remove(nonce) {
            self.end_with(earlier.stream, EndCause::Replaced);
        }
        self.actions.push(Action::Accept { stream: member.stream, round: round.number, note });
        round.insert(member);
    }

    fn reopen(&mut self, key: &JobKey, round: &mut Round) {
        if round.phase == Phase::Deciding {
            round.phase = Phase::Gathering;
            self.actions.push(Action::Abandon(key.clone()));
        }
    }

    fn advance(&mut self, key: &JobKey, job: &mut JobRounds, now: Instant) {
        let previous = job.last().cloned();
        let Some(round) = job.open.as_mut().filter(|round| round.phase == Phase::Gathering) else {
            return;
        };
        round.phase = round.due_phase(now, !job.latecomers.is_empty());
        if round.phase == Phase::Gathering {
            if let Some(progress) = round.due_progress(now) {
                let by_rank = round.members().sorted_by_key(|member| member.joining.node_rank);
                let streams = by_rank
                    .map(|member| member.stream)
                    .filter(|stream| !job.latecomers.contains(stream))
                    .collect();
                self.actions.push(Action::Progress(streams, progress));
            }
            return;
        }
        self.tickets += 1;
        round.ticket = self.tickets;
        self.actions.push(Action::Decide(Decision {
            key: key.clone(),
            round: round.number,
            ticket: round.ticket,
            members: round.members().cloned().collect(),
            deadline: round.deadline().unwrap_or(now),
            previous,
        }));
    }

    fn deliver(&mut self, member: &Member, issued: &Arc<Issued>) {
        let (stream, nonce) = (member.stream, member.joining.nonce);
        self.actions.push(Action::Deliver { stream, nonce, issued: issued.clone() });
    }

    fn end_with(&mut self, stream: StreamId, why: EndCause) {
        self.actions.push(Action::End(stream, Err(why)));
    }

    fn release(&mut self, job: &mut JobRounds) {
        self.actions.extend(job.lingering.drain(..).map(|stream| Action::End(stream, Ok(()))));
    }
}

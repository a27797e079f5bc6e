//! An open round: who is in it, and whether it is time to decide. No step looks at every member.

use std::{
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
    sync::Arc,
    time::Duration,
};

use railcheck_api::protocol::{Nonce, Progress};
use tokio::time::Instant;

use super::Member;
use crate::refusal::{Presence, Size};

/// How long nodes that contradict each other are kept waiting. It lets a dead predecessor's stream
/// end, and the rest of the job arrive to hear the refusal.
pub(super) const GRACE: Duration = Duration::from_secs(3);
/// How long an elastic job that could start waits for more nodes, which are cheaper to plan for now.
pub(super) const LAST_CALL: Duration = Duration::from_secs(3);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Gathering,
    Deciding,
    Closing,
}

pub(super) struct Round {
    pub(super) number: u64,
    pub(super) phase: Phase,
    /// Names the current decision.
    pub(super) ticket: u64,
    members: BTreeMap<Nonce, Arc<Member>>,
    deadlines: BTreeSet<(Instant, Nonce)>,
    sizes: Tally<Size>,
    ranks: Tally<u32>,
    local_sizes: u64,
    heads: usize,
    contested_since: Option<Instant>,
    /// When an elastic job came to have enough nodes.
    quorate_since: Option<Instant>,
    last_progress: Instant,
    pub(super) has_news: bool,
}

impl Round {
    pub(super) fn new(number: u64, now: Instant) -> Self {
        Self {
            number,
            phase: Phase::Gathering,
            ticket: 0,
            members: BTreeMap::new(),
            deadlines: BTreeSet::new(),
            sizes: Tally::new(),
            ranks: Tally::new(),
            local_sizes: 0,
            heads: 0,
            contested_since: None,
            quorate_since: None,
            last_progress: now,
            has_news: false,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub(super) fn member(&self, nonce: Nonce) -> Option<&Arc<Member>> {
        self.members.get(&nonce)
    }

    pub(super) fn members(&self) -> impl Iterator<Item = &Arc<Member>> {
        self.members.values()
    }

    pub(super) fn insert(&mut self, member: Member) {
        let joining = &member.joining;
        self.deadlines.insert((member.deadline, joining.nonce));
        self.sizes.add(Size::of(joining));
        joining.node_rank.into_iter().for_each(|rank| self.ranks.add(rank));
        self.local_sizes += u64::from(joining.local_size.unwrap_or(0));
        self.heads += usize::from(joining.is_head);
        self.members.insert(joining.nonce, Arc::new(member));
        self.has_news = true;
    }

    pub(super) fn remove(&mut self, nonce: Nonce) -> Option<Arc<Member>> {
        let member = self.members.remove(&nonce)?;
        self.deadlines.remove(&(member.deadline, nonce));
        self.sizes.subtract(Size::of(&member.joining));
        member.joining.node_rank.into_iter().for_each(|rank| self.ranks.subtract(rank));
        self.local_sizes -= u64::from(member.joining.local_size.unwrap_or(0));
        self.heads -= usize::from(member.joining.is_head);
        self.has_news = true;
        Some(member)
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.deadlines.first().map(|(deadline, _)| *deadline)
    }

    fn closes_at(&self) -> Option<Instant> {
        self.deadline().into_iter().chain(self.contested_since.map(|since| since + GRACE)).min()
    }

    fn last_call(&self) -> Option<Instant> {
        self.quorate_since.map(|since| since + LAST_CALL)
    }

    pub(super) fn is_elastic(&self) -> bool {
        matches!(self.sizes.counts.keys().next(), Some(Size::Elastic { .. }))
    }

    pub(super) fn next_timer(&self) -> Option<Instant> {
        let progress = self.has_news.then(|| self.last_progress + PROGRESS_INTERVAL);
        let first = self.closes_at().into_iter().chain(progress).chain(self.last_call()).min();
        first.filter(|_| self.phase == Phase::Gathering)
    }

    /// Where a gathering round should be by now. With `is_running`, some members have peers that
    /// have started, so they are no new job merely for being enough.
    pub(super) fn due_phase(&mut self, now: Instant, is_running: bool) -> Phase {
        let nodes = self.members.len() as u64;
        let (present, least, most) = match self.sizes.counts.keys().next() {
            Some(&Size::Ranks(world)) => (self.local_sizes, world, world),
            Some(&Size::Nodes(count)) => (nodes, count, count),
            Some(&Size::Elastic { least, most }) => (nodes, least, most),
            None => return Phase::Gathering,
        };
        let is_elastic = self.is_elastic();
        let is_contested = self.sizes.counts.len() > 1
            || self.ranks.repeats()
            || present > most.into() && !is_elastic;
        self.contested_since = is_contested.then(|| self.contested_since.unwrap_or(now));
        let is_quorate = present >= least.into()
            && !is_contested
            && (!is_elastic || self.heads > 0 && !is_running);
        self.quorate_since = is_quorate.then(|| self.quorate_since.unwrap_or(now));
        if self.closes_at().is_some_and(|at| at <= now) {
            Phase::Closing
        } else if self.last_call().is_some_and(|at| at <= now || present >= most.into()) {
            Phase::Deciding
        } else {
            Phase::Gathering
        }
    }

    pub(super) fn due_progress(&mut self, now: Instant) -> Option<Progress> {
        if !self.has_news || now < self.last_progress + PROGRESS_INTERVAL {
            return None;
        }
        (self.has_news, self.last_progress) = (false, now);
        let joinings: Vec<_> = self.members().map(|member| &*member.joining).collect();
        Presence::of(&joinings).progress()
    }
}

struct Tally<T> {
    counts: BTreeMap<T, usize>,
    total: usize,
}

impl<T: Ord> Tally<T> {
    fn new() -> Self {
        Self { counts: BTreeMap::new(), total: 0 }
    }

    fn add(&mut self, value: T) {
        *self.counts.entry(value).or_default() += 1;
        self.total += 1;
    }

    fn subtract(&mut self, value: T) {
        if let Entry::Occupied(mut count) = self.counts.entry(value) {
            self.total -= 1;
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }

    fn repeats(&self) -> bool {
        self.total > self.counts.len()
    }
}

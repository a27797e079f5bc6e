//! Whose fault a slow pair is, and what to measure next to find that out.
//!
//! A port sends and receives, and either side can be slow alone. One good transfer clears both its
//! sides. Nobody is blamed on a sample, or on one stream.

use std::collections::BTreeSet;

use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::network::{Network, Pair, Trial};

/// How many streams one pair gets, and how many partners one side.
const MOST_TRIES: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Side {
    pub(super) member: usize,
    pub(super) sends: bool,
}

impl Side {
    fn both((from, to): Pair) -> [Self; 2] {
        [Self { member: from, sends: true }, Self { member: to, sends: false }]
    }

    fn with(self, partner: usize) -> Pair {
        if self.sends { (self.member, partner) } else { (partner, self.member) }
    }

    fn opposite(self, pair: Pair) -> Self {
        Self::both(pair)[usize::from(self.sends)]
    }

    fn index(self) -> usize {
        2 * self.member + usize::from(self.sends)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Grade {
    Good,
    Bad,
    /// It was not made, or a node rather than the network held it up.
    Unclear,
}

type Graded<'a> = (&'a Trial<'a>, Grade);

pub(super) struct Examination<'a> {
    pub(super) network: &'a Network<'a>,
    sides: Vec<Vec<Graded<'a>>>,
    /// Pairs that did badly, and never well in a stream.
    bad_pairs: BTreeSet<Pair>,
    pub(super) blamed: BTreeSet<Side>,
}

fn grade(network: &Network<'_>, trial: &Trial<'_>) -> Grade {
    let Some(made) = trial.throughput() else { return Grade::Unclear };
    match network.least(trial.pair).is_some_and(|(least, _)| made.peak < least) {
        _ if made.loss_percent().is_some() => Grade::Bad,
        false => Grade::Good,
        true if made.is_network_bound => Grade::Bad,
        true => Grade::Unclear,
    }
}

impl<'a> Examination<'a> {
    pub(super) fn of(network: &'a Network<'a>) -> Self {
        let mut sides = vec![Vec::new(); 2 * network.members.len()];
        let mut bad_pairs = BTreeSet::new();
        for trial in &network.trials {
            let grade = grade(network, trial);
            Side::both(trial.pair).iter().for_each(|side| sides[side.index()].push((trial, grade)));
            bad_pairs.extend((grade == Grade::Bad).then_some(trial.pair));
        }
        let mut this = Self { network, sides, bad_pairs: BTreeSet::new(), blamed: BTreeSet::new() };
        bad_pairs.retain(|&pair| !this.streams_of(pair).contains(&Grade::Good));
        this.bad_pairs = bad_pairs;
        if network.unconfirmed_yardstick.is_none() {
            // A port that loses acknowledgements can slow its partner, and is no witness.
            let likely = this.failing_against(|_| true);
            this.blamed = this.failing_against(|witness| !is_named(&likely, witness));
        }
        this
    }

    /// The sides that never did well, and did badly twice, once with a partner that does well.
    fn failing_against(&self, is_witness: impl Fn(usize) -> bool) -> BTreeSet<Side> {
        let is_failing = |&side: &Side| {
            let partners =
                self.bad_streams(side).map(|trial| side.opposite(trial.pair)).collect_vec();
            !self.is_cleared(side)
                && partners.len() >= 2
                && partners.iter().any(|&other| self.is_cleared(other) && is_witness(other.member))
        };
        self.bad_pairs.iter().flat_map(|&pair| Side::both(pair)).filter(is_failing).collect()
    }

    pub(super) fn trials(&self, side: Side) -> impl Iterator<Item = &'a Trial<'a>> {
        self.sides[side.index()].iter().map(|(trial, _)| *trial)
    }

    pub(super) fn bad_streams(&self, side: Side) -> impl Iterator<Item = &'a Trial<'a>> {
        let own = self.sides[side.index()].iter();
        own.filter(|(trial, grade)| trial.is_stream && *grade == Grade::Bad)
            .map(|(trial, _)| *trial)
    }

    fn streams_of(&self, pair: Pair) -> impl Iterator<Item = Grade> {
        let sent = self.sides[Side::both(pair)[0].index()].iter();
        sent.filter(move |(trial, _)| trial.is_stream && trial.pair == pair)
            .map(|(_, grade)| *grade)
    }

    fn times_bad(&self, pair: Pair) -> usize {
        self.streams_of(pair).filter(|grade| *grade == Grade::Bad).count()
    }

    fn is_cleared(&self, side: Side) -> bool {
        self.sides[side.index()].iter().any(|(_, grade)| *grade == Grade::Good)
    }

    fn unexplained(&self) -> impl Iterator<Item = Pair> {
        let is_blamed = |member| is_named(&self.blamed, member);
        self.bad_pairs.iter().copied().filter(move |&(from, to)| !is_blamed(from) && !is_blamed(to))
    }

    /// Pairs that are slow through no known fault of either port.
    pub(super) fn slow_pairs(&self) -> impl Iterator<Item = Pair> {
        let is_comparable = self.network.unconfirmed_yardstick.is_none();
        self.unexplained().filter(move |&pair| is_comparable && self.times_bad(pair) >= 2)
    }

    pub(super) fn next_streams(&self) -> Vec<Pair> {
        let network = self.network;
        let mut witnesses = Witnesses::of(self);
        let mut wanted = Vec::new();
        if network.is_thorough {
            wanted.extend(network.ring.iter().filter(|&&pair| self.streams_of(pair).count() == 0));
            if !wanted.is_empty() {
                return wanted;
            }
            // Its partner may be why it has no rate.
            let sides = network.ring.iter().flat_map(|&pair| Side::both(pair));
            let unmeasured =
                sides.filter(|&side| self.trials(side).all(|trial| trial.throughput().is_none()));
            wanted.extend(unmeasured.filter_map(|side| witnesses.next_for(side)));
        }
        for pair in self.unexplained() {
            let (tries, times_bad) = (self.streams_of(pair).count(), self.times_bad(pair));
            if times_bad == 0 {
                wanted.extend((tries < 2).then_some(pair));
                continue;
            }
            let suspects = Side::both(pair).into_iter().filter(|&side| !self.is_cleared(side));
            let tests = suspects.filter_map(|side| witnesses.next_for(side)).collect_vec();
            wanted.extend(network.unconfirmed_yardstick);
            wanted
                .extend((tests.is_empty() && times_bad < 2 && tries < MOST_TRIES).then_some(pair));
            wanted.extend(tests);
        }
        wanted.into_iter().unique().collect()
    }
}

fn is_named(sides: &BTreeSet<Side>, member: usize) -> bool {
    [true, false].into_iter().any(|sends| sides.contains(&Side { member, sends }))
}

/// Hands out partners in turn, so that many suspects can be tried in one round.
struct Witnesses<'e, 'a> {
    examination: &'e Examination<'a>,
    /// Members that have done well, and never badly.
    sound: Vec<usize>,
    /// Those that have done well at something, for a job too small to have sound ones.
    fair: Vec<usize>,
    turn: usize,
}

impl<'e, 'a> Witnesses<'e, 'a> {
    fn of(examination: &'e Examination<'a>) -> Self {
        let involved: FxHashSet<_> =
            examination.bad_pairs.iter().flat_map(|&(from, to)| [from, to]).collect();
        let cleared =
            |member| [true, false].map(|sends| examination.is_cleared(Side { member, sends }));
        let members = 0..examination.network.members.len();
        let (sound, fair) = members
            .filter(|&member| cleared(member).contains(&true))
            .partition(|&member| !involved.contains(&member) && cleared(member) == [true; 2]);
        Self { examination, sound, fair, turn: 0 }
    }

    fn next_for(&mut self, side: Side) -> Option<Pair> {
        let examination = self.examination;
        let tried = examination.trials(side).map(|trial| trial.pair).unique().collect_vec();
        self.turn += 1;
        let turn = self.turn;
        let pick = |members: &[usize]| {
            let (later, first) = members.split_at(turn.checked_rem(members.len())?);
            let pairs = first.iter().chain(later).map(|&partner| side.with(partner));
            let fresh = pairs.filter(|pair| pair.0 != pair.1 && !tried.contains(pair));
            fresh.find_or_first(|&pair| examination.is_cleared(side.opposite(pair)))
        };
        pick(&self.sound).or_else(|| pick(&self.fair)).filter(|_| tried.len() < MOST_TRIES)
    }
}

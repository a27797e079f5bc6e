//! Groups addresses into networks whose members all reach each other, without trying pairs.
//!
//! Two addresses connect when they share a subnet, or when each one's best route to the other
//! leaves by its own interface.

use std::{cmp::Reverse, ops::Range};

use itertools::Itertools;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{
    Attachment,
    routes::{Span, number},
};
use crate::job::Job;

/// A network that joins every node is found from any one of them. The others serve to find the
/// majority when the first is the odd one.
const ANCHOR_NODES: usize = 5;
const PRUNING_ROUNDS: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Routing {
    /// RoCE v1 cannot cross a router.
    Off,
    Main,
    BySource,
}

/// Indexes into the attachments, in rising order, and how many nodes they span.
pub(crate) struct Group {
    pub(crate) members: Vec<usize>,
    pub(crate) nodes: usize,
}

/// The networks of two nodes or more, the widest first. They may overlap.
/// `attachments` are in node order.
pub(crate) fn find_networks(job: &Job, attachments: &[Attachment], routing: Routing) -> Vec<Group> {
    let search = Search { job, attachments, routing };
    let sorted = search.distinct_addresses();
    let mut groups = search.subnets(&sorted);
    if routing != Routing::Off {
        groups.extend(search.routed(&sorted, &groups));
    }
    groups.retain(|group| group.nodes > 1);
    groups.sort_by_key(|group| {
        (Reverse(group.nodes), Reverse(group.members.len()), group.members[0])
    });
    groups
}

/// An address as a number, and its attachment's index.
type Point = (u128, usize);

fn inside(sorted: &[Point], span: Span) -> Range<usize> {
    sorted.partition_point(|it| it.0 < span.0)..sorted.partition_point(|it| it.0 <= span.1)
}

struct Search<'s, 'a> {
    job: &'s Job<'a>,
    attachments: &'s [Attachment<'a>],
    routing: Routing,
}

impl<'a> Search<'_, 'a> {
    /// By address, without those that two nodes both own, such as docker0's.
    fn distinct_addresses(&self) -> Vec<Point> {
        let mut points = self.by_column();
        points.sort();
        let is_contested = |same: &&[Point]| {
            same.len() > 1 && !same.iter().map(|it| self.attachments[it.1].node).all_equal()
        };
        let contested =
            points.chunk_by(|a, b| a.0 == b.0).filter(is_contested).map(|it| it[0].0).collect_vec();
        points.retain(|it| contested.binary_search(&it.0).is_err());
        points
    }

    /// Each node's first address, then each one's second, and so on. These mostly rise already,
    /// which a stable sort makes use of.
    fn by_column(&self) -> Vec<Point> {
        let rows = self.attachments.chunk_by(|a, b| a.node == b.node).scan(0, |end, own| {
            *end += own.len();
            Some(*end - own.len()..*end)
        });
        let mut rows = rows.collect_vec();
        let mut points = Vec::with_capacity(self.attachments.len());
        while !rows.is_empty() {
            points.extend(rows.iter_mut().filter_map(Iterator::next).map(|it| self.point(it)));
            rows.retain(|row| !row.is_empty());
        }
        points
    }

    fn point(&self, member: usize) -> Point {
        (number(self.attachments[member].ip()), member)
    }

    fn group(&self, members: Vec<usize>) -> Group {
        Group {
            nodes: members.iter().map(|&it| self.attachments[it].node).dedup().count(),
            members,
        }
    }

    fn subnet(&self, member: usize) -> Span {
        Span::of(&self.attachments[member].address)
    }

    fn subnets(&self, sorted: &[Point]) -> Vec<Group> {
        let mut is_distinct = vec![false; self.attachments.len()];
        sorted.iter().for_each(|it| is_distinct[it.1] = true);
        let mut subnets: FxHashMap<Span, SmallVec<[usize; 1]>> = FxHashMap::default();
        for member in is_distinct.into_iter().positions(|it| it) {
            subnets.entry(self.subnet(member)).or_default().push(member);
        }
        subnets
            .into_values()
            .filter(|it| it.len() > 1)
            .map(|it| self.group(it.into_vec()))
            .collect()
    }

    fn routed(&self, sorted: &[Point], subnets: &[Group]) -> Vec<Group> {
        let anchors = (0..ANCHOR_NODES).map(|it| it * (self.job.size() - 1) / (ANCHOR_NODES - 1));
        let mut groups: Vec<Group> = Vec::new();
        let mut closed: Vec<&Group> = Vec::new();
        for anchor in anchors.dedup().flat_map(|node| self.of_node(node)) {
            let holds_anchor = |it: &&Group| it.members.binary_search(&anchor).is_ok();
            let wide = groups.iter().filter(|it| self.job.is_majority(it.nodes));
            let is_settled = wide.chain(closed.iter().copied()).any(|it| holds_anchor(&it));
            if is_settled || sorted.binary_search(&self.point(anchor)).is_err() {
                continue;
            }
            // A subnet that joins every node cannot grow if one member has no route beyond it.
            let whole = subnets.iter().filter(|it| it.nodes == self.job.size()).find(holds_anchor);
            if let Some(subnet) = whole.filter(|_| self.is_confined(anchor)) {
                closed.push(subnet);
                continue;
            }
            let mut members = self.around(anchor, sorted);
            if !members.iter().map(|it| self.subnet(it.1)).all_equal() {
                self.prune(&mut members);
            }
            groups.push(self.group(members.iter().map(|it| it.1).sorted_unstable().collect()));
        }
        groups.retain(|group| !group.members.iter().map(|&it| self.subnet(it)).all_equal());
        groups
    }

    fn is_confined(&self, member: usize) -> bool {
        self.stretches(member, Span::EVERYTHING, true).all(|it| self.subnet(member).holds(it))
    }

    fn of_node(&self, node: usize) -> Range<usize> {
        let before = |node| self.attachments.partition_point(|it| it.node < node);
        before(node)..before(node + 1)
    }

    /// The stretches of `within` that a member reaches, or those that it does not.
    fn stretches(&self, member: usize, within: Span, reached: bool) -> impl Iterator<Item = Span> {
        let from = self.attachments[member];
        let table = self.job.routes.table(&from, self.routing == Routing::BySource, within);
        let exits = table.trusting(&from.address).exits(within).into_iter();
        exits
            .filter(move |&(_, exit)| (exit == Some(&from.interface.name)) == reached)
            .map(|(span, _)| span)
    }

    fn reaches(&self, from: usize, to: usize) -> bool {
        let to = self.attachments[to].ip();
        self.attachments[from].ip().is_ipv4() == to.is_ipv4()
            && (self.subnet(from).holds(Span::at(to))
                || self.job.routes.may_send(&self.attachments[from], to)
                    && self.stretches(from, Span::at(to), true).next().is_some())
    }

    /// The anchor, all that connect with it, and its node's other addresses that do likewise.
    fn around(&self, anchor: usize, sorted: &[Point]) -> Vec<Point> {
        let node = self.attachments[anchor].node;
        let reached = self
            .stretches(anchor, Span::EVERYTHING, true)
            .flat_map(|span| &sorted[inside(sorted, span)]);
        // In node order, since jumping between inventories costs more than the lookups do.
        let foreign =
            reached.map(|it| it.1).sorted().filter(|&it| self.attachments[it].node != node);
        let point = |member| self.point(member);
        let mut members = foreign.filter(|&it| self.reaches(it, anchor)).map(point).collect_vec();
        let witness = members.first().map(|it| it.1);
        let own = self.of_node(node).filter(|&own| {
            own == anchor
                || witness.is_some_and(|it| self.reaches(own, it) && self.reaches(it, own))
        });
        members.extend(own.map(point).filter(|it| sorted.binary_search(it).is_ok()));
        members.sort_unstable();
        members
    }

    /// Drops the members most at odds with the rest, until all reach each other.
    fn prune(&self, members: &mut Vec<Point>) {
        for round in 1..=PRUNING_ROUNDS {
            let gaps = self.gaps(members);
            // Of two that are at odds only with each other, the one whose route is wrong goes.
            let fault = |&(misses, missed): &(usize, usize)| (misses + missed, misses > 0);
            let Some(worst) = gaps.iter().map(fault).max().filter(|it| it.0 > 0) else { return };
            let mut gaps = gaps.iter();
            members.retain(|_| {
                gaps.next().is_some_and(|it| {
                    if round < PRUNING_ROUNDS { fault(it) != worst } else { it.0 == 0 }
                })
            });
        }
    }

    /// For each member, how many members of other nodes it misses, and how many miss it.
    fn gaps(&self, members: &[Point]) -> Vec<(usize, usize)> {
        let Some((first, last)) = members.first().zip(members.last()) else { return Vec::new() };
        let mut misses = vec![0; members.len()];
        let mut steps = vec![0isize; members.len() + 1];
        let by_node = (0..members.len()).sorted_unstable_by_key(|&at| members[at].1).collect_vec();
        let node = |at: usize| self.attachments[members[at].1].node;
        for siblings in by_node.chunk_by(|&a, &b| node(a) == node(b)) {
            for &at in siblings {
                for span in self.stretches(members[at].1, Span(first.0, last.0), false) {
                    let missed = inside(members, span);
                    misses[at] += missed.len();
                    steps[missed.start] += 1;
                    steps[missed.end] -= 1;
                    for &sibling in siblings.iter().filter(|it| missed.contains(it)) {
                        misses[at] -= 1;
                        steps[sibling] -= 1;
                        steps[sibling + 1] += 1;
                    }
                }
            }
        }
        let missed = steps.iter().scan(0, |sum, step| {
            *sum += step;
            Some(sum.unsigned_abs())
        });
        misses.into_iter().zip(missed).collect()
    }
}

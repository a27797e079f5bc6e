//! Groups addresses into networks whose members all reach each other, without trying pairs.
//!
//! Two addresses connect when they share a subnet, or when each has a route to the other by its
//! own interface.

use std::{cmp::Reverse, ops::Range};

use itertools::Itertools;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{
    routes::{Attachment, Routes, Routing, Spans},
    span::{Span, number},
};

/// A network that joins every node is found from any one of them. The others serve to find the
/// majority when the first is the odd one.
const ANCHOR_NODES: usize = 5;
const PRUNING_ROUNDS: usize = 4;

/// Indexes into the attachments, in rising order, and how many nodes they span.
pub(super) struct Group {
    pub(super) members: Vec<usize>,
    pub(super) nodes: usize,
    pub(super) is_subnet: bool,
}

/// An address as a number, and its attachment's index.
type Point = (u128, usize);

fn inside(sorted: &[Point], span: Span) -> Range<usize> {
    let before = sorted.partition_point(|point| point.0 < span.0);
    before..sorted.partition_point(|point| point.0 <= span.1)
}

/// The networks of two nodes or more, the widest first. They may overlap.
/// `attachments` are in node order, and `routes` has an entry for each node.
pub(super) fn find_networks(
    routes: &[&Routes],
    attachments: &[Attachment],
    routings: &[Routing],
) -> Vec<Group> {
    let sorted = distinct_addresses(attachments);
    let mut groups = subnets(attachments, &sorted);
    let search = |&routing| Search { routes, attachments, sorted: &sorted, routing };
    let routed = routings.iter().flat_map(|routing| search(routing).routed(&groups)).collect_vec();
    groups.extend(routed);
    groups.retain(|group| group.nodes > 1);
    groups.sort_by(|a, b| {
        let size = |group: &Group| Reverse((group.nodes, group.members.len()));
        (size(a), &a.members).cmp(&(size(b), &b.members))
    });
    groups.dedup_by(|a, b| a.members == b.members);
    groups
}

/// By address, without those that two nodes both own, such as docker0's.
fn distinct_addresses(attachments: &[Attachment]) -> Vec<Point> {
    // Each node's first address, then each one's second: these mostly rise, which the sort uses.
    let rows = attachments.chunk_by(|a, b| a.node == b.node).scan(0, |end, own| {
        *end += own.len();
        Some(*end - own.len()..*end)
    });
    let (mut rows, mut points) = (rows.collect_vec(), Vec::with_capacity(attachments.len()));
    while !rows.is_empty() {
        let column = rows.iter_mut().filter_map(Iterator::next);
        points.extend(column.map(|member| (number(attachments[member].ip()), member)));
        rows.retain(|row| !row.is_empty());
    }
    points.sort();
    let is_contested = |same: &&[Point]| {
        same.len() > 1 && !same.iter().map(|point| attachments[point.1].node).all_equal()
    };
    let contested = points.chunk_by(|a, b| a.0 == b.0).filter(is_contested);
    let contested = contested.map(|same| same[0].0).collect_vec();
    points.retain(|point| contested.binary_search(&point.0).is_err());
    points
}

pub(super) fn group(attachments: &[Attachment], members: Vec<usize>, is_subnet: bool) -> Group {
    let nodes = members.iter().map(|&member| attachments[member].node).dedup().count();
    Group { members, nodes, is_subnet }
}

fn subnets(attachments: &[Attachment], sorted: &[Point]) -> Vec<Group> {
    let mut is_distinct = vec![false; attachments.len()];
    sorted.iter().for_each(|point| is_distinct[point.1] = true);
    let mut subnets: FxHashMap<Span, SmallVec<[usize; 1]>> = FxHashMap::default();
    for member in is_distinct.into_iter().positions(|is_distinct| is_distinct) {
        subnets.entry(Span::of(&attachments[member].address)).or_default().push(member);
    }
    let shared = subnets.into_values().filter(|members| members.len() > 1);
    shared.map(|members| group(attachments, members.into_vec(), true)).collect()
}

struct Search<'s> {
    routes: &'s [&'s Routes],
    attachments: &'s [Attachment],
    sorted: &'s [Point],
    routing: Routing,
}

impl Search<'_> {
    fn routed(&self, subnets: &[Group]) -> Vec<Group> {
        let size = self.routes.len();
        let mut whole_subnet = vec![None; self.attachments.len()];
        for subnet in subnets.iter().filter(|subnet| subnet.nodes == size) {
            subnet.members.iter().for_each(|&member| whole_subnet[member] = Some(subnet));
        }
        let anchors = (0..ANCHOR_NODES).map(|nth| nth * (size - 1) / (ANCHOR_NODES - 1));
        let mut is_settled = vec![false; self.attachments.len()];
        let mut groups = Vec::new();
        for anchor in anchors.dedup().flat_map(|node| self.of_node(node)) {
            let point = (number(self.attachments[anchor].ip()), anchor);
            if is_settled[anchor] || self.sorted.binary_search(&point).is_err() {
                continue;
            }
            // A subnet that joins every node cannot grow if one member has no route beyond it.
            let is_confined = || self.reach(anchor, Span::EVERYTHING)[..] == [self.subnet(anchor)];
            if let Some(subnet) = whole_subnet[anchor].filter(|_| is_confined()) {
                subnet.members.iter().for_each(|&member| is_settled[member] = true);
                continue;
            }
            let mut points = self.around(point);
            let is_one_subnet =
                |points: &[Point]| points.iter().map(|point| self.subnet(point.1)).all_equal();
            if !is_one_subnet(&points) {
                self.prune(&mut points);
            }
            let members = points.iter().map(|point| point.1).sorted_unstable().collect();
            let found = group(self.attachments, members, false);
            if found.nodes * 2 > size {
                found.members.iter().for_each(|&member| is_settled[member] = true);
            }
            groups.extend((!is_one_subnet(&points)).then_some(found));
        }
        groups
    }

    fn subnet(&self, member: usize) -> Span {
        Span::of(&self.attachments[member].address)
    }

    fn of_node(&self, node: usize) -> Range<usize> {
        let before = |node| self.attachments.partition_point(|own| own.node < node);
        before(node)..before(node + 1)
    }

    fn reach(&self, member: usize, within: Span) -> Spans {
        let from = &self.attachments[member];
        self.routes[from.node].reach(from, self.routing, within)
    }

    fn reaches(&self, from: usize, to: usize) -> bool {
        let to = self.attachments[to].ip();
        self.attachments[from].ip().is_ipv4() == to.is_ipv4()
            && (self.subnet(from).holds(Span::at(to)) || !self.reach(from, Span::at(to)).is_empty())
    }

    /// The addresses on the `wanted` nodes that connect with `member` both ways, in node order.
    fn peers(&self, member: usize, wanted: impl Fn(usize) -> bool) -> Vec<Point> {
        let spans = self.reach(member, Span::EVERYTHING).into_iter();
        let mut reached =
            spans.flat_map(|span| &self.sorted[inside(self.sorted, span)]).copied().collect_vec();
        // Jumping between inventories would cost more than the lookups do.
        reached.sort_by_key(|point| point.1);
        reached
            .retain(|&(_, peer)| wanted(self.attachments[peer].node) && self.reaches(peer, member));
        reached
    }

    /// The anchor, all that connect with it, and its node's other addresses that do likewise.
    fn around(&self, anchor: Point) -> Vec<Point> {
        let own = self.attachments[anchor.1].node;
        let mut points = self.peers(anchor.1, |node| node != own);
        let siblings = points.first().map(|witness| self.peers(witness.1, |node| node == own));
        points.extend(siblings.unwrap_or_else(|| vec![anchor]));
        points.sort_unstable();
        points
    }

    /// Drops the members most at odds with the rest, until all reach each other.
    fn prune(&self, points: &mut Vec<Point>) {
        for round in 1..=PRUNING_ROUNDS {
            let gaps = self.gaps(points);
            // Of two that are at odds only with each other, the one whose route is wrong goes.
            let fault = |&(misses, missed): &(usize, usize)| (misses + missed, misses > 0);
            let Some(worst) = gaps.iter().map(fault).max().filter(|worst| worst.0 > 0) else {
                return;
            };
            let stays = |gap| if round < PRUNING_ROUNDS { fault(gap) != worst } else { gap.0 == 0 };
            let mut gaps = gaps.iter();
            points.retain(|_| gaps.next().is_some_and(stays));
        }
    }

    /// For each member, how many members of other nodes it misses, and how many miss it.
    fn gaps(&self, points: &[Point]) -> Vec<(usize, usize)> {
        let Some((first, last)) = points.first().zip(points.last()) else { return Vec::new() };
        let all = Span(first.0, last.0);
        let mut misses = vec![0; points.len()];
        let mut steps = vec![0isize; points.len() + 1];
        let by_node = (0..points.len()).sorted_unstable_by_key(|&at| points[at].1).collect_vec();
        let node = |at: usize| self.attachments[points[at].1].node;
        for siblings in by_node.chunk_by(|&a, &b| node(a) == node(b)) {
            for &at in siblings {
                let spans = self.reach(points[at].1, all);
                if spans[..] == [all] {
                    continue;
                }
                let mut next = 0;
                let reached = spans.into_iter().map(|span| inside(points, span));
                for reached in reached.chain(std::iter::once(points.len()..points.len())) {
                    let missed = std::mem::replace(&mut next, reached.end)..reached.start;
                    misses[at] += missed.len();
                    steps[missed.start] += 1;
                    steps[missed.end] -= 1;
                    for &sibling in siblings.iter().filter(|sibling| missed.contains(sibling)) {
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

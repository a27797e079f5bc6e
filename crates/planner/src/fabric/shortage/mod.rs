//! Why some nodes lack rails, each by its most specific cause.

mod evidence;
mod notes;
mod stranded;

use std::collections::{BTreeMap, BTreeSet};

pub(super) use evidence::fold;
use itertools::Itertools;
use railcheck_model::Code;

use super::{
    Member,
    classes::Class,
    ports::{Fault, Ports, low_memlock},
};
use crate::{job::Job, note::Note};

type Rows = Vec<(usize, String)>;

struct Shortage<'s, 'a> {
    job: &'s Job<'a>,
    ports: &'s Ports<'a>,
    class: &'s Class<'a>,
    shared: usize,
    /// For each of the class's bundles, whether more than half the nodes are on it.
    is_wide: Vec<bool>,
    /// A node that lacks nothing, to tell a fault from a port that the site never uses.
    model: Option<usize>,
    /// The positions at which some node has a rail.
    served: BTreeSet<(Option<u16>, u16)>,
}

/// `shared`: how many rails of the class all nodes have.
pub(super) fn explain<'a>(
    job: &Job<'a>,
    ports: &Ports<'a>,
    class: &Class<'a>,
    shared: usize,
) -> Vec<Note> {
    let has_active =
        ports.members.iter().any(|it| !matches!(it.fault, Some(Fault::Inactive | Fault::Excluded)));
    if !has_active {
        return Vec::new();
    }
    if shared > 0 && shared == class.expected() {
        return Vec::from_iter(stranded::note(job, ports, class));
    }
    let is_wide = class.bundles.iter().map(|it| job.is_majority(it.node_count())).collect();
    let model = job.all().find(|&node| class.expected() > 0 && class.lacks(node) == 0);
    let mut served = BTreeSet::new();
    served.extend(job.all().flat_map(|node| class.held_by(node)).map(Member::position));
    let shortage = Shortage { job, ports, class, shared, is_wide, model, served };
    let mut causes: BTreeMap<Code, Rows> = BTreeMap::new();
    for node in job.those(|node| class.expected() == 0 || class.lacks(node) > 0) {
        for (code, text) in shortage.causes(node) {
            causes.entry(code).or_default().push((node, text));
        }
    }
    causes.into_iter().filter_map(|(code, rows)| shortage.note(code, rows)).collect()
}

impl<'a> Shortage<'_, 'a> {
    fn is_on_a_wide_network(&self, node: usize, member: &Member) -> bool {
        let wide = self.class.bundles.iter().zip(&self.is_wide).filter(|(_, is_wide)| **is_wide);
        wide.flat_map(|(bundle, _)| &bundle.by_node[node]).any(|it| it.order == member.order)
    }

    /// The node's ports that should serve this class and do not.
    fn idle(&self, node: usize) -> Vec<&Member<'a>> {
        let usual = self.model.map_or(Vec::new(), |model| {
            let is_held =
                |it: &Member| self.class.held_by(model).any(|held| held.order == it.order);
            self.ports.of(model).iter().filter(|it| !is_held(it)).collect()
        });
        let mut idle = self
            .ports
            .of(node)
            .iter()
            .filter(|it| !self.is_on_a_wide_network(node, it))
            .collect_vec();
        // Strike off one match for each port that the model leaves idle too, the closest first.
        for spare in usual {
            let is_namesake = |it: &Member| {
                (&it.device.name, it.port.port) == (&spare.device.name, spare.port.port)
            };
            let is_other_class =
                |it: &Member| it.rate() == spare.rate() && it.rate() != self.class.rate;
            let is_in_its_place = |it: &Member| {
                let is_rail = self.served.contains(&it.position()) || it.rate() == self.class.rate;
                it.position() == spare.position() && !is_rail
            };
            let alike = idle.iter().enumerate().filter(|(_, it)| {
                it.fault == spare.fault || is_other_class(it) || is_in_its_place(it)
            });
            let closest = alike.min_by_key(|(_, it)| {
                let is_elsewhere = it.position() != spare.position();
                (!is_in_its_place(it), !is_other_class(it), !is_namesake(it), is_elsewhere)
            });
            if let Some(at) = closest.map(|it| it.0) {
                idle.remove(at);
            }
        }
        // A working port is the cause only where no broken one accounts for the loss.
        let is_broken = |it: &Member| {
            it.fault.is_some() && (self.shared > 0 || self.served.contains(&it.position()))
        };
        if idle.iter().filter(|it| is_broken(it)).count() >= self.class.lacks(node).max(1)
            && self.class.held_by(node).next().is_some()
        {
            idle.retain(|it| it.fault.is_some());
        }
        idle
    }

    fn causes(&self, node: usize) -> Vec<(Code, String)> {
        let idle = self.idle(node);
        let keeps_a_rail =
            self.class.held_by(node).next().is_some() && idle.iter().all(|it| it.fault.is_some());
        let is_cut_off = self.shared == 0
            && !keeps_a_rail
            && !self.ports.of(node).iter().any(|it| self.is_on_a_wide_network(node, it));
        let absent = if is_cut_off { Code::MixedFabric } else { Code::RailMissing };
        if idle.is_empty() {
            return vec![(absent, self.describe_absence(node))];
        }
        let code = |member: &Member| match member.fault {
            Some(Fault::Inactive | Fault::Excluded) => Some(absent),
            Some(Fault::CannotOpen) => Some(Code::RdmaUnusable),
            Some(Fault::Memlock) => Some(Code::MemlockLow),
            Some(Fault::OutsidePartition) => Some(Code::PkeyMismatch),
            Some(Fault::NoFittingGid) => Some(Code::GidUnusable),
            Some(Fault::Unaddressed) => Some(if is_cut_off { Code::GidUnusable } else { absent }),
            None => Some(if is_cut_off { Code::FabricSplit } else { absent }),
            // The probes' own finding says it better.
            Some(Fault::FailedProbe) => None,
        };
        let has_active =
            idle.iter().any(|it| !matches!(it.fault, Some(Fault::Inactive | Fault::Excluded)));
        let mut groups: BTreeMap<(Code, String), Vec<&Member>> = BTreeMap::new();
        for &member in &idle {
            if let Some(code) = code(member).filter(|&it| it != Code::MixedFabric || !has_active) {
                groups.entry((code, self.describe(node, member))).or_default().push(member);
            }
        }
        let sentence = |((code, text), members): ((Code, String), Vec<&Member>)| {
            let verb = if members.len() == 1 { "is" } else { "are" };
            (code, format!("{} {verb} {text}", fold(&members)))
        };
        let mut causes = groups.into_iter().map(sentence).collect_vec();
        if let Some(limit) = low_memlock(self.job.nodes[node]).filter(|_| has_active) {
            causes.retain(|it| it.0 != Code::MemlockLow);
            causes.push((Code::MemlockLow, format!("the hard limit is {} KiB", limit >> 10)));
        }
        causes
    }
}

//! A rail that no node expects, since none of its ports reaches another.

use itertools::Itertools;
use railcheck_model::Code;

use super::evidence::whereabouts;
use crate::{
    fabric::{Member, classes::Class, ports::Ports},
    job::Job,
    note::Note,
};

/// A port at the rails' rate that is its GPU's only one was meant for a rail, if every node has one.
pub(super) fn note(job: &Job, ports: &Ports, class: &Class) -> Option<Note> {
    let stranded = |node: usize| {
        let is_stranded = |it: &&Member| {
            it.fault.is_none()
                && it.network.is_none()
                && it.rate() == class.rate
                && it.gpu().is_some()
                && class.held_by(node).all(|held| held.gpu() != it.gpu())
        };
        let own = ports.of(node).iter().filter(is_stranded).take(4);
        let text = own.map(|it| format!("{} is {}", it.name(), whereabouts(it))).join(", ");
        (!text.is_empty()).then_some((node, text))
    };
    let rows: Vec<_> = job.all().map(stranded).collect::<Option<_>>()?;
    let everyone = job.all().collect_vec();
    let message = format!(
        "{} ports that reach no other node, so some GPUs have no rail",
        job.who(&everyone).has()
    );
    let remedy = "put each rail's ports in one subnet, or add routes between their subnets";
    Some(Note::warning(Code::RailMissing, everyone, message, remedy).seen(job, rows))
}

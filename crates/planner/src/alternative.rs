//! What the job would get without the nodes that hold it back.

use itertools::Itertools;
use railcheck_model::{Alternative, Code, Severity};

use crate::{
    decision::{Decision, decide},
    job::Job,
    note::Note,
};

fn is_slow(note: &Note) -> bool {
    note.code == Code::LinkSlow && note.severity == Severity::Warning
}

fn is_costly(note: &Note) -> bool {
    note.severity == Severity::Error || note.is_costly && note.severity == Severity::Warning
}

/// The fabric's bandwidth, then how many rails the libraries get of it, then whether every port
/// keeps up. A refusal is worth least.
fn worth(decision: &Decision) -> Option<(u64, usize, bool)> {
    let plan = decision.agreed()?;
    let rate = plan.rail_rate.map_or(1, |it| u64::from(it.mbps));
    let shares = plan.libraries.values().map(|it| it.rails).sum();
    Some((rate * plan.nodes[0].rails.len() as u64, shares, !decision.notes.iter().any(is_slow)))
}

pub(crate) fn find(job: &Job, decision: &Decision) -> Option<Alternative> {
    let blamed_by = |is_culprit: fn(&Note) -> bool| {
        let notes = decision
            .notes
            .iter()
            .filter(|it| is_culprit(it) && !job.is_at_least_half(it.nodes.len()));
        notes.flat_map(|it| it.nodes.iter().copied()).sorted_unstable().dedup().collect_vec()
    };
    let the_worst = blamed_by(|it| it.severity == Severity::Error);
    let minorities =
        [blamed_by(|it| is_costly(it) || is_slow(it)), blamed_by(is_costly), the_worst]
            .into_iter()
            .dedup()
            .filter(|it| !it.is_empty() && !job.is_at_least_half(it.len()));
    minorities.into_iter().find_map(|blamed| {
        let rest = job.others(&blamed).into_iter().map(|node| job.nodes[node]).collect();
        let without = decide(&Job::new(rest, job.policy, job.known), false);
        let better = without.agreed().filter(|_| worth(&without) > worth(decision))?;
        Some(Alternative {
            exclude: blamed.iter().map(|&node| job.name(node).into()).collect(),
            more_nodes: 0,
            transport: better.transport,
            rails: better.nodes[0].rails.len(),
            rail_rate: better.rail_rate,
        })
    })
}

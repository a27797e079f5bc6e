//! What the job would get without the nodes that hold it back.

use itertools::Itertools;
use railcheck_model::{Alternative, Cause, CauseKind, Grade, Severity};

use super::{
    judgement::{ProbeEvidence, is_refused, judge},
    plan::{shares, transport},
};
use crate::{draft::Draft, severity::is_costly};

type Judged = (Grade, Cause);

fn is_slow((grade, cause): &Judged) -> bool {
    matches!(cause.kind, CauseKind::SlowPorts { .. }) && grade.severity == Severity::Warning
}

fn is_error((grade, _): &Judged) -> bool {
    grade.severity == Severity::Error
}

fn costs(judged: &Judged) -> bool {
    is_error(judged) || is_costly(&judged.1.kind) && judged.0.severity == Severity::Warning
}

/// The fabric's bandwidth, then how many rails the libraries get of it, then whether every port
/// keeps up. A refusal is worth least.
fn worth(draft: &Draft<'_>, causes: &[Judged]) -> Option<(u64, usize, bool)> {
    let rate = draft.selection.choice.rate.map_or(1, |rate| u64::from(rate.mbps));
    let rails = shares(draft).values().map(|share| share.rails).sum();
    (!is_refused(causes))
        .then(|| (rate * transport(draft).1 as u64, rails, !causes.iter().any(is_slow)))
}

pub(super) fn find(draft: &Draft<'_>, causes: &[Judged]) -> Option<Alternative> {
    let nodes = draft.survey.nodes;
    let leaves_a_job = |blamed: usize| blamed > 0 && nodes.len() - blamed >= blamed.max(2);
    let blamed_by = |is_culprit: &dyn Fn(&Judged) -> bool| {
        let culprits =
            causes.iter().filter(|own| is_culprit(own) && leaves_a_job(own.1.nodes.len()));
        culprits
            .flat_map(|(_, cause)| &cause.nodes)
            .copied()
            .sorted_unstable()
            .dedup()
            .collect_vec()
    };
    let candidates =
        [blamed_by(&|own| costs(own) || is_slow(own)), blamed_by(&costs), blamed_by(&is_error)];
    candidates.into_iter().dedup().filter(|blamed| leaves_a_job(blamed.len())).find_map(|blamed| {
        let rest = draft.survey.job.keeping(|node| blamed.binary_search(&node).is_err());
        let without = Draft::of(&rest, draft.policy, draft.survey.probed);
        let is_better =
            worth(&without, &judge(&without, &ProbeEvidence::default())) > worth(draft, causes);
        let (transport, rails) = transport(&without);
        is_better.then(|| Alternative {
            exclude: blamed.iter().map(|&node| nodes[node].node.clone()).collect(),
            more_nodes: 0,
            excludes_pods: false,
            transport,
            rails,
            rail_rate: without.selection.choice.rate,
        })
    })
}

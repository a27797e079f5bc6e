//! Turns a draft into the decision: its causes and their severities, the plan, and the reasons.

mod alternative;
mod demands;
mod judgement;
mod plan;
mod reasons;

pub(crate) use judgement::ProbeEvidence;
use railcheck_model::Decision;

use crate::draft::Draft;

pub(crate) fn decide(draft: &Draft<'_>, proof: &ProbeEvidence) -> Decision {
    let causes = judgement::judge(draft, proof);
    let is_agreed = !judgement::is_refused(&causes);
    let (alternative, plan) = draft.survey.workers.both(
        || alternative::find(draft, &causes),
        || is_agreed.then(|| plan::plan(draft, proof.coverage)),
    );
    let pods = draft.survey.nodes.iter().map(|node| node.context.pod.clone());
    Decision {
        pods: pods.collect::<Option<_>>().unwrap_or_default(),
        policy: draft.policy.clone(),
        nodes: draft.survey.nodes.iter().map(|node| node.node.clone()).collect(),
        reasons: reasons::reasons(draft, proof.coverage.is_some(), is_agreed),
        causes,
        alternative,
        plan,
        bandwidth: Vec::new(),
    }
}

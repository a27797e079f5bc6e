//! The last steps: the independent check, the digest, and the verdict.

use std::io::{BufWriter, Write};

use railcheck_model::{Code, Outcome, Plan, hostlist};

use crate::{alternative, decision::Decision, job::Job, libraries, note::Note};

pub(crate) fn issue(job: &Job, mut decision: Decision) -> Outcome {
    let alternative = alternative::find(job, &decision);
    if let Some(plan) =
        decision.agreed().is_some().then_some(&mut decision.plan).and_then(Option::as_mut)
    {
        decision.notes.extend(withhold_what_fails_the_check(job, plan));
    }
    let is_agreed = decision.agreed().is_some();
    let plan = decision
        .plan
        .filter(|_| is_agreed)
        .map(|plan| Plan { digest: digest(&plan).into(), ..plan });
    decision.notes.sort_by_key(|it| (it.severity, it.code != Code::RequirementUnmet));
    let findings = decision.notes.into_iter().map(|it| it.into_finding(job)).collect();
    Outcome { alternative, ..Outcome::new(job.policy.clone(), job.size(), findings, plan) }
}

/// A bug here must not stop a job or misdirect it, so the job runs as it would without railcheck.
fn withhold_what_fails_the_check(job: &Job, plan: &mut Plan) -> Vec<Note> {
    let violations = railcheck_checker::check(&job.nodes, job.policy, plan);
    let withhold = |violation: railcheck_checker::Violation| {
        let is_kept = |name: &str| violation.library.is_some_and(|it| !libraries::owns(it, name));
        for node in &mut plan.nodes {
            node.env.retain(|name, _| is_kept(name));
            node.unset.retain(|name| is_kept(name));
        }
        plan.libraries.retain(|&library, _| violation.library.is_some_and(|it| it != library));
        let node = job
            .nodes
            .binary_search_by(|it| hostlist::compare(&it.node, &violation.node))
            .unwrap_or(0);
        let what =
            violation.library.map_or("all settings".into(), |it| format!("the settings for {it}"));
        let message = format!(
            "{what} failed railcheck's own check and were withheld: {} {}",
            violation.node, violation.message
        );
        let remedy =
            "report this as a bug, with `railcheck inventory --format json` from each node";
        let mut note = Note::warning(Code::PlanWithheld, vec![node], message, remedy);
        note.judge(job.policy);
        note
    };
    violations.into_iter().map(withhold).collect()
}

/// Of the settings alone, so that probing a plan does not change its digest.
fn digest(plan: &Plan) -> String {
    let mut hasher = blake3::Hasher::new();
    let mut input = BufWriter::new(&mut hasher);
    // Neither a hasher nor these types can fail.
    let _ = serde_json::to_writer(
        &mut input,
        &(plan.transport, &plan.libraries, &plan.nodes, &plan.launcher_env),
    );
    let _ = input.flush();
    drop(input);
    hasher.finalize().to_hex()[..32].into()
}

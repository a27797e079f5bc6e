//! The last steps: the independent check, the digest, and the verdict.

use railcheck_checker::Violation;
use railcheck_model::{Code, Outcome, Plan, Text};

use crate::{alternative, decision::Decision, job::Job, libraries, note::Note};

pub(crate) fn issue(job: &Job, mut decision: Decision) -> Outcome {
    let check = |plan| railcheck_checker::check(&job.nodes, job.policy, plan);
    let (violations, (alternative, mut hash)) = job.workers.both(
        || decision.agreed().map(check).unwrap_or_default(),
        || (alternative::find(job, &decision), decision.agreed().map(digest)),
    );
    if let Some(plan) = decision.plan.as_mut().filter(|_| !violations.is_empty()) {
        decision.notes.extend(violations.into_iter().map(|it| withhold(job, plan, it)));
        hash = decision.agreed().map(digest);
    }
    let plan = decision.plan.zip(hash).map(|(plan, digest)| Plan { digest, ..plan });
    decision.notes.sort_by_key(|it| (it.severity, it.code != Code::RequirementUnmet));
    let findings = decision.notes.into_iter().map(|it| it.into_finding(job)).collect();
    Outcome { alternative, ..Outcome::new(job.policy.clone(), job.size(), findings, plan) }
}

/// A bug here must not stop a job or misdirect it, so the job runs as it would without railcheck.
fn withhold(job: &Job, plan: &mut Plan, violation: Violation) -> Note {
    let is_kept = |name: &str| violation.library.is_some_and(|it| !libraries::owns(it, name));
    for node in &mut plan.nodes {
        node.env.retain(|name, _| is_kept(name));
        node.unset.retain(|name| is_kept(name));
    }
    plan.libraries.retain(|&library, _| violation.library.is_some_and(|it| it != library));
    let what =
        violation.library.map_or("all settings".into(), |it| format!("the settings for {it}"));
    let Violation { node, message, .. } = violation;
    let message =
        format!("{what} failed railcheck's own check and were withheld: on {node}, {message}");
    let remedy = "report this as a bug, with `railcheck inventory --format json` from each node";
    let mut note =
        Note::warning(Code::PlanWithheld, Vec::from_iter(job.index_of(&node)), message, remedy);
    note.judge(job.policy);
    note
}

/// Of the settings alone, so that probing a plan does not change its digest.
fn digest(plan: &Plan) -> Text {
    let settings = (plan.transport, &plan.libraries, &plan.nodes, &plan.launcher_env);
    let mut hasher = blake3::Hasher::new();
    // Neither a hasher nor these types can fail. The buffer is flushed as it is dropped.
    let _ = postcard::to_io(&settings, std::io::BufWriter::with_capacity(1 << 16, &mut hasher));
    hasher.finalize().to_hex()[..32].into()
}

#[cfg(test)]
mod tests {
    use railcheck_model::{Library, Policy, Verdict, parse_inventories};

    use super::*;
    use crate::{decision::decide, probing::Known};

    #[test]
    fn settings_that_fail_the_check_are_withheld_and_the_job_still_starts() {
        let node = |number: u8| {
            let eth0 = format!(r#""name": "eth0", "addresses": ["10.0.0.{number}/24"]"#);
            let interfaces =
                format!(r#"[{{{eth0}, "kind": "ethernet", "up": true, "mtu": 1500}}]"#);
            format!(r#"{{"format": 1, "node": "n{number}", "interfaces": {interfaces}}}"#)
        };
        let nodes = parse_inventories(&(node(1) + &node(2))).unwrap();
        let (policy, known) = (Policy::default(), Known::default());
        let job = Job::new(nodes.iter().collect(), &policy, &known);
        let mut decision = decide(&job, false);
        let second = &mut decision.plan.as_mut().unwrap().nodes[1];
        second.env.insert("NCCL_SOCKET_IFNAME".into(), "=eth9".into());

        let outcome = issue(&job, decision);
        assert_eq!(outcome.verdict, Verdict::Agreed);
        assert_eq!(outcome.findings[0].code, Code::PlanWithheld);
        assert_eq!(outcome.findings[0].nodes, ["n2"]);
        let plan = outcome.plan.unwrap();
        assert_eq!(Vec::from_iter(plan.libraries.into_keys()), [Library::Gloo]);
        for node in plan.nodes {
            assert_eq!(Vec::from_iter(node.env.keys()), ["GLOO_SOCKET_IFNAME", "TP_SOCKET_IFNAME"]);
        }
    }
}

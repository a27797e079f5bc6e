//! The refusals that only a rendezvous can make: who is absent, and who contradicts whom.

mod mismatch;
mod presence;

use itertools::Itertools;
use railcheck_model::{Code, Finding, Outcome, Policy, Severity, Text, hostlist};

pub(crate) use self::{
    mismatch::{contradictions, other_policies, outdated_nodes},
    presence::{Presence, Size},
};

const MOST_EVIDENCE: usize = 8;

pub(crate) fn refuse(policy: &Policy, node_count: usize, findings: Vec<Finding>) -> Outcome {
    Outcome::new(policy.clone(), node_count, findings, None)
}

/// `message` is given the folded names. `evidence` is host lists, each with what was seen there.
fn error(
    code: Code,
    mut nodes: Vec<Text>,
    message: impl FnOnce(&str) -> String,
    evidence: impl IntoIterator<Item = (String, String)>,
    remedy: &str,
) -> Finding {
    nodes.sort_by(|a, b| hostlist::compare(a, b));
    nodes.dedup();
    let evidence: Vec<_> = evidence.into_iter().take(MOST_EVIDENCE).collect();
    let width = evidence.iter().map(|(hosts, _)| hosts.chars().count()).max().unwrap_or(0);
    Finding {
        code,
        severity: Severity::Error,
        message: message(&brief(&nodes)),
        nodes,
        more_nodes: 0,
        evidence: evidence.iter().map(|(hosts, seen)| format!("{hosts:width$}  {seen}")).collect(),
        remedy: Some(remedy.into()),
    }
}

fn brief<'a>(names: impl IntoIterator<Item = &'a Text>) -> String {
    hostlist::brief(names.into_iter().map(Text::as_str))
}

/// Nodes that `check` cannot hear from. `lost` had an agent earlier in this term.
/// `namesake` may be what one of the `unknown` was meant to be.
pub(crate) fn no_agent(unknown: Vec<Text>, lost: Vec<Text>, namesake: Option<Text>) -> Finding {
    let namesake = Vec::from_iter(namesake);
    let evidence = [
        (&unknown, "no agent of this name has connected to this coordinator"),
        (&namesake, "is how an agent spells a name like that"),
        (&lost, "its agent has stopped, or has not been heard from"),
    ];
    let evidence = evidence.iter().filter(|(nodes, _)| !nodes.is_empty());
    let evidence: Vec<_> = evidence.map(|(nodes, why)| (brief(*nodes), why.to_string())).collect();
    let verb = if unknown.len() + lost.len() == 1 { "has" } else { "have" };
    error(
        Code::NodeMissing,
        [unknown, lost].concat(),
        |nodes| format!("{nodes} {verb} no live agent"),
        evidence,
        "see `systemctl status railcheck-agent` there, or the log of its pod, and that its --node \
         is the name given here",
    )
}

/// Refuses a job for the hosts on which ssh could not start railcheck, if any. Each has its cause.
pub fn refuse_unreached(of_the_others: Outcome, unreached: &[(Text, String)]) -> Outcome {
    let by_cause = unreached.iter().map(|(host, cause)| (cause, host)).into_group_map();
    let evidence = by_cause.into_iter().map(|(cause, hosts)| (brief(hosts), cause.clone()));
    let finding = unreached.first().map(|(first, _)| {
        error(
            Code::NodeMissing,
            unreached.iter().map(|(host, _)| host.clone()).collect(),
            |nodes| format!("ssh could not start railcheck on {nodes}"),
            evidence.sorted_by(|(a, _), (b, _)| hostlist::compare(a, b)),
            &format!(
                "mend that, or leave them out; `ssh {first} true` shows whether a login works"
            ),
        )
    });
    let node_count = of_the_others.node_count + unreached.len();
    crate::check::overrule(of_the_others, finding.into_iter().collect(), node_count)
}

/// Members that joined long ago and no longer answer.
pub(crate) fn gone_silent(nodes: Vec<Text>) -> Finding {
    error(
        Code::NodeMissing,
        nodes,
        |nodes| format!("{nodes} joined, then stopped answering"),
        [],
        "see whether those nodes are frozen or cut off, and run the job again",
    )
}

/// A node that could join its running peers only if they had `needed` settings, each with its nodes.
pub(crate) fn misfit(node: &Text, needed: Vec<(Vec<Text>, String)>) -> Finding {
    error(
        Code::SettingsDiffer,
        vec![node.clone()],
        |node| format!("{node} does not fit the plan that its peers run under"),
        needed.iter().map(|(peers, setting)| (brief(peers), format!("would need {setting}"))),
        "mend or replace this node, or start the whole job again for a plan that suits it too",
    )
}

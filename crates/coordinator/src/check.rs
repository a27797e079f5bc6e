//! The verdict for nodes that run agents.

use std::{sync::Arc, time::Duration};

use itertools::Itertools;
use railcheck_api::{Status, history::RoundKind, protocol::Check};
use railcheck_model::{Finding, Inventory, Outcome, Text};
use tokio::time::Instant;

use crate::{
    JobKey, Record,
    decide::{self, Node, Question},
    expand_nodes, probing,
    refusal::{self, refuse},
    registry::Registry,
    rendezvous::Dismissal,
    service::Term,
    store::{ROUNDS_RECALLED, Store, StoreError},
    time_to_decide,
};

const LOOK_AGAIN: Duration = Duration::from_millis(50);

pub(crate) async fn check(term: &Term, principal: Text, check: Check) -> Result<Outcome, Status> {
    let deadline = Instant::now() + time_to_decide(check.timeout);
    let names = expand_nodes(&check.nodes)?;
    let Some(job) = check.job.clone() else {
        let (outcome, _) = judge(&term.registry, &names, &check, deadline).await?;
        crate::overview::count_verdict(&outcome);
        return Ok(outcome);
    };
    let key = JobKey { principal, job, kind: RoundKind::Check };
    let mut round = match recall(&*term.store, &key, &check).await? {
        Recalled::Verdict(outcome) => return Ok(*outcome),
        Recalled::NextRound(round) => round,
    };
    let (outcome, inventories) = judge(&term.registry, &names, &check, deadline).await?;
    let members = check.nonce.map(|nonce| (nonce, Text::default())).into_iter().collect();
    let mut record = Record::new(key, round, outcome, members);
    // Checks of one job may run side by side, and so may two tries of one check.
    while let Err(error) = term.store.commit(&record, &inventories).await {
        if error != StoreError::Taken || Instant::now() > deadline {
            return Err(error.into());
        }
        round = match recall(&*term.store, &record.key, &check).await? {
            Recalled::Verdict(outcome) => return Ok(*outcome),
            Recalled::NextRound(round) => round,
        };
        record = Record::new(record.key, round, record.outcome, record.members);
    }
    record.log();
    Ok(record.outcome)
}

enum Recalled {
    /// This very call was answered before.
    Verdict(Box<Outcome>),
    NextRound(u64),
}

async fn recall(store: &dyn Store, key: &JobKey, check: &Check) -> Result<Recalled, StoreError> {
    let rounds = store.rounds(key, u64::MAX, ROUNDS_RECALLED).await?;
    let next = rounds.first().map_or(1, |last| last.round + 1);
    let is_ours = |it: &Record| it.members.iter().any(|(nonce, _)| Some(*nonce) == check.nonce);
    let ours = rounds.into_iter().find(is_ours);
    Ok(ours.map_or(Recalled::NextRound(next), |it| Recalled::Verdict(it.outcome.into())))
}

async fn judge(
    registry: &Registry,
    names: &[Text],
    check: &Check,
    deadline: Instant,
) -> Result<(Outcome, Vec<Arc<Inventory>>), Status> {
    let refusal = |finding| refuse(&check.policy, names.len(), vec![finding]);
    let (mut nodes, missing) = gather(registry, names, deadline).await;
    if let Some(finding) = missing {
        return Ok((refusal(finding), decide::inventories(&nodes)));
    }
    if decide::will_probe(&nodes, &check.policy) {
        let now = Instant::now();
        let patience = probing::slack(nodes.len()).min((deadline - now) / 3);
        decide::refresh(nodes.iter_mut(), now + patience).await;
    }
    let question = Question { policy: &check.policy, probe_timeout: check.probe_timeout, deadline };
    let decided = decide::decide(&mut nodes, question).await;
    let outcome = decided.map_err(|_| Status::from(Dismissal::PlannerFailed))?;
    // A silent agent's lease may have run out during the probes.
    let silent = nodes.iter().filter(|it| it.peer.is_none()).map(|it| it.inventory.node.clone());
    let (_, lapsed) = gather(registry, &silent.collect_vec(), Instant::now()).await;
    Ok((lapsed.map_or(outcome, refusal), decide::inventories(&nodes)))
}

/// The nodes that have live agents, after a wait for any that may be on their way back.
async fn gather(
    registry: &Registry,
    names: &[Text],
    deadline: Instant,
) -> (Vec<Node>, Option<Finding>) {
    loop {
        let found = registry.look_up(names.iter());
        let absent =
            names.iter().zip(&found).filter_map(|(name, it)| Some((name, it.as_ref().err()?)));
        let patience = absent.clone().map(|(_, absence)| absence.expected_until).max();
        let now = Instant::now();
        if let Some(until) = patience.map(|it| it.min(deadline)).filter(|&until| now < until) {
            tokio::time::sleep_until(until.min(now + LOOK_AGAIN)).await;
            continue;
        }
        let named =
            |seen| absent.clone().filter(move |it| it.1.was_seen == seen).map(|it| it.0.clone());
        let missing = patience.map(|_| {
            let namesake = named(false).next().and_then(|name| registry.namesake(&name));
            refusal::no_agent(named(false).collect(), named(true).collect(), namesake)
        });
        return (found.into_iter().flatten().collect(), missing);
    }
}

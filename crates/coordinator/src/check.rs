//! The verdict for nodes that run agents.

use std::{sync::Arc, time::Duration};

use itertools::Itertools;
use railcheck_api::{
    Status,
    history::RoundKind,
    protocol::{Check, Nonce},
};
use railcheck_model::{
    Alternative, Finding, Outcome, Policy, ProbeMode, Text, Verdict, hostlist, speed::Measuring,
};
use tokio::{sync::watch, time::Instant};

use crate::{
    Inputs, JobKey, Record, Standard,
    decide::{self, Node, Question},
    expand_nodes,
    overview::off_thread,
    probing,
    quota::Permit,
    refusal::{self, refuse},
    registry::Registry,
    rendezvous::EndCause,
    service::Leader,
    store::{ROUNDS_RECALLED, Store, StoreError},
    time_to_decide,
};

const LOOK_AGAIN: Duration = Duration::from_millis(50);
/// So few take less time than a change of thread.
const NODES_JUDGED_IN_PLACE: usize = 64;

pub(crate) async fn check(
    leader: &Leader,
    principal: Text,
    check: Check,
    progress: &watch::Sender<Measuring>,
) -> Result<Outcome, Status> {
    let deadline = Instant::now() + time_to_decide(check.timeout);
    let names = expand_nodes(&check.nodes)?;
    let (registry, standard) = (&leader.registry, &leader.standard);
    let call = Call { registry, standard, user: &principal, check: &check, deadline, progress };
    let Some(job) = check.job.clone() else {
        let (outcome, _) = call.decide(&names).await?;
        crate::overview::count_verdict(&outcome);
        return Ok(outcome);
    };
    let key = JobKey { principal: principal.clone(), job, kind: RoundKind::Check };
    let digest = blake3::hash(names.join(",").as_bytes()).to_hex();
    let member = check.nonce.map(|nonce| (nonce, Text::from(digest.as_str())));
    let recall = || recall(&*leader.store, &key, member.as_ref(), &check.policy);
    let mut round = match recall().await? {
        Recalled::Verdict(outcome) => return Ok(*outcome),
        Recalled::NextRound(round) => round,
    };
    let (outcome, inputs) = call.decide(&names).await?;
    let mut record = Record::new(key.clone(), round, outcome, Vec::from_iter(member.clone()));
    // Checks of one job may run side by side, and so may two tries of one check.
    while let Err(error) = leader.store.commit(&record, &inputs).await {
        if error != StoreError::Taken || Instant::now() > deadline {
            return Err(error.into());
        }
        round = match recall().await? {
            Recalled::Verdict(outcome) => return Ok(*outcome),
            Recalled::NextRound(round) => round,
        };
        record = Record::new(record.key, round, record.outcome, record.members);
    }
    record.log();
    Ok(record.outcome)
}

enum Recalled {
    /// This very call was answered before: its nonce, nodes and policy are all the same.
    Verdict(Box<Outcome>),
    NextRound(u64),
}

async fn recall(
    store: &dyn Store,
    key: &JobKey,
    member: Option<&(Nonce, Text)>,
    policy: &Policy,
) -> Result<Recalled, StoreError> {
    let rounds = store.rounds(key, u64::MAX, ROUNDS_RECALLED).await?;
    let next = rounds.first().map_or(1, |last| last.round + 1);
    let same = rounds.into_iter().find(|record| {
        member.is_some() && record.members.first() == member && record.outcome.policy == *policy
    });
    Ok(same.map_or(Recalled::NextRound(next), |record| Recalled::Verdict(record.outcome.into())))
}

struct Call<'a> {
    registry: &'a Registry,
    standard: &'a Arc<Standard>,
    user: &'a Text,
    check: &'a Check,
    deadline: Instant,
    progress: &'a watch::Sender<Measuring>,
}

impl Call<'_> {
    async fn decide(&self, names: &[Text]) -> Result<(Outcome, Inputs), Status> {
        // The live nodes are not kept waiting until no time is left to probe them.
        let soon = Instant::now() + (self.deadline - Instant::now()) / 4;
        let (mut nodes, mut absent) = wait_for_agents(self.registry, names, soon).await;
        let mut decided = self.decide_live(&mut nodes).await?;
        if absent.is_some() {
            let (later, still_absent) = wait_for_agents(self.registry, names, self.deadline).await;
            if !node_names(&later).eq(node_names(&nodes)) {
                (nodes, absent) = (later, still_absent);
                decided = self.decide_live(&mut nodes).await?;
            }
        }
        // A silent agent's lease may have run out during the probes.
        let silent = nodes.iter().filter(|node| node.peer.is_none());
        let silent = silent.map(|node| node.inventory.node.clone()).collect_vec();
        let (_, lapsed) = wait_for_agents(self.registry, &silent, Instant::now()).await;
        let missing = absent.into_iter().chain(lapsed).collect();
        let (outcome, inputs) = decided;
        let (outcome, standard) = (overrule(outcome, missing, names.len()), self.standard.clone());
        let judge = move || {
            let doubtful = nodes.iter().filter(|node| !standard.is_sound(&node.inventory));
            (
                standard.add_to(outcome, &doubtful.map(|node| &**node.inventory).collect_vec()),
                inputs,
            )
        };
        if names.len() <= NODES_JUDGED_IN_PLACE { Ok(judge()) } else { off_thread(judge).await }
    }

    /// An agent with no probe session to spare would decline, and leave the plan untested.
    async fn wait_for_turn(&self, nodes: &[Node]) -> Result<Vec<Permit>, Status> {
        let give_up = Instant::now() + (self.deadline - Instant::now()) / 2;
        let measures = self.check.policy.probe == ProbeMode::Bandwidth;
        loop {
            match self.registry.reserve_probes(self.user, nodes, measures) {
                Ok(permits) => return Ok(permits),
                Err(_) if Instant::now() < give_up => tokio::time::sleep(LOOK_AGAIN).await,
                Err(node) => {
                    let cause = match measures {
                        true => format!(
                            "{node} is busy with another bandwidth test, or too many checks"
                        ),
                        false => format!(
                            "{node} is being probed by too many checks, or by your full share of them"
                        ),
                    };
                    return Err(Status::resource_exhausted(cause));
                }
            }
        }
    }

    async fn decide_live(&self, nodes: &mut [Node]) -> Result<(Outcome, Inputs), Status> {
        let (Check { policy, probe_timeout, .. }, deadline) = (self.check, self.deadline);
        if nodes.is_empty() {
            return Ok((refuse(policy, 0, Vec::new()), Inputs::default()));
        }
        let mut _permits = Vec::new();
        if decide::will_probe(nodes, policy) {
            _permits = self.wait_for_turn(nodes).await?;
            let now = Instant::now();
            let patience = probing::slack(nodes.len()).min((deadline - now) / 3);
            decide::refresh(nodes.iter_mut(), now + patience).await;
        }
        let question = Question { policy, probe_timeout: *probe_timeout, deadline };
        let decided = decide::decide(nodes, question, self.progress).await;
        let (outcome, probes) = decided.map_err(|_| Status::from(EndCause::PlannerFailed))?;
        Ok((outcome, Inputs { inventories: decide::inventories(nodes), probes }))
    }
}

fn node_names(nodes: &[Node]) -> impl Iterator<Item = &Text> {
    nodes.iter().map(|node| &node.inventory.node)
}

/// Refuses a job for the nodes that `errors` name, if any, and keeps what was found on the others.
pub(crate) fn overrule(planned: Outcome, mut errors: Vec<Finding>, node_count: usize) -> Outcome {
    if errors.is_empty() {
        return planned;
    }
    let Outcome { findings, alternative, plan, .. } = planned;
    let as_planned = plan.filter(|plan| plan.nodes.len() > 1).map(|plan| Alternative {
        exclude: Vec::new(),
        more_nodes: 0,
        excludes_pods: false,
        transport: plan.transport,
        rails: plan.nodes[0].rails.len(),
        rail_rate: plan.rail_rate,
    });
    let alternative = alternative.or(as_planned).map(|mut alternative| {
        alternative.exclude.extend(errors.iter().flat_map(|error| error.nodes.clone()));
        alternative.exclude.sort_by(|a, b| hostlist::compare(a, b));
        alternative.exclude.dedup();
        alternative
    });
    errors.extend(findings);
    let verdict = Verdict::Refused;
    Outcome { verdict, node_count, findings: errors, alternative, plan: None, ..planned }
}

/// The nodes that have live agents, after a wait for any that may be on their way back.
async fn wait_for_agents(
    registry: &Registry,
    names: &[Text],
    deadline: Instant,
) -> (Vec<Node>, Option<Finding>) {
    loop {
        let found = registry.look_up(names.iter());
        let absent =
            names.iter().zip(&found).filter_map(|(name, node)| Some((name, node.as_ref().err()?)));
        let patience = absent.clone().map(|(_, absence)| absence.expected_until).max();
        let now = Instant::now();
        if let Some(until) = patience.map(|until| until.min(deadline)).filter(|&until| now < until)
        {
            tokio::time::sleep_until(until.min(now + LOOK_AGAIN)).await;
            continue;
        }
        let named = |seen| {
            absent
                .clone()
                .filter(move |entry| entry.1.was_seen == seen)
                .map(|entry| entry.0.clone())
        };
        let missing = patience.map(|_| {
            let similar_name = named(false).next().and_then(|name| registry.similar_name(&name));
            refusal::no_agent(named(false).collect(), named(true).collect(), similar_name)
        });
        return (found.into_iter().flatten().collect(), missing);
    }
}

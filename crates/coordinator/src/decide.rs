//! Takes connected nodes through the planner, and through whatever probes it asks for.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use railcheck_api::{
    history::ProbeLog,
    protocol::{Answered, Ask},
};
use railcheck_model::{Head, Inventory, Outcome, Policy, ProbeMode, speed::Measuring};
use railcheck_planner::{Job, Step};
use tokio::{sync::watch, task::JoinError, time::Instant};

use crate::{peer::Peer, probing::Session, surveyed::Surveyed};

/// The most that the default probe spends on paths that look slow.
const TIME_TO_CONFIRM: Duration = Duration::from_secs(8);

pub(crate) struct Node {
    pub(crate) inventory: Arc<Surveyed>,
    /// `None` once the node has failed to answer, so that it is not waited for twice.
    pub(crate) peer: Option<Arc<Peer>>,
    pub(crate) can_probe: bool,
}

pub(crate) struct Question<'a> {
    pub(crate) policy: &'a Policy,
    pub(crate) probe_timeout: Duration,
    pub(crate) deadline: Instant,
}

pub(crate) fn will_probe(nodes: &[Node], policy: &Policy) -> bool {
    policy.probe != ProbeMode::Off && nodes.len() > 1 && nodes.iter().all(|node| node.can_probe)
}

pub(crate) fn inventories(nodes: &[Node]) -> Vec<Arc<Inventory>> {
    nodes.iter().map(|node| node.inventory.shared().clone()).collect()
}

/// Has each node read its inventory again.
pub(crate) async fn refresh(nodes: impl Iterator<Item = &mut Node>, deadline: Instant) {
    join_all(nodes.map(|node| async move {
        let Some(peer) = &node.peer else { return };
        match peer.ask(0, Ask::Refresh, deadline).await {
            Some(Answered::Refreshed(new)) if new.inventory.node == node.inventory.node => {
                node.inventory.update(new.inventory);
            }
            _ => node.peer = None,
        }
    }))
    .await;
}

/// The planner's next step. Without `probes`, that is the verdict by inference alone.
pub(crate) fn next_step(job: &Job<'_>, policy: &Policy, probes: Option<&ProbeLog>) -> Step {
    match probes {
        Some(log) => job.next_step(policy, &log.passes),
        None => Step::Decided(job.plan(policy).into()),
    }
}

/// The first of `nodes` becomes the plan's head. Fails only if the planner panics.
pub(crate) async fn decide(
    nodes: &mut [Node],
    question: Question<'_>,
    progress: &watch::Sender<Measuring>,
) -> Result<(Outcome, Option<Arc<ProbeLog>>), JoinError> {
    decide_after(ProbeLog::default(), nodes, question, progress).await
}

/// As [`decide`], for nodes whose paths have been probed before.
pub(crate) async fn decide_after(
    earlier: ProbeLog,
    nodes: &mut [Node],
    question: Question<'_>,
    progress: &watch::Sender<Measuring>,
) -> Result<(Outcome, Option<Arc<ProbeLog>>), JoinError> {
    let mut log = will_probe(nodes, question.policy).then_some(earlier);
    let head = nodes.first().map(|node| node.inventory.node.clone());
    let input = Arc::new((
        Vec::from_iter(nodes.iter().map(|node| node.inventory.clone())),
        question.policy.clone(),
    ));
    let mut session = Session::new(nodes, question.probe_timeout, question.deadline);
    let (mut end_of_measuring, mut measuring) = (None, Measuring::default());
    let mut outcome = loop {
        let input = input.clone();
        let planning = tokio::task::spawn_blocking(move || {
            let job = Job::of(input.0.iter().map(|node| (&***node, node.outline())));
            (next_step(&job, &input.1, log.as_ref()), log)
        });
        let step;
        (step, log) = planning.await?;
        match step {
            Step::Decided(decision) => break railcheck_report::outcome(*decision),
            Step::Probe(probes) => {
                log.get_or_insert_default().passes.push(session.pass(probes).await)
            }
            Step::Measure(rounds) => {
                let is_asked_for = question.policy.probe == ProbeMode::Bandwidth;
                let left = question.deadline - Instant::now();
                let time =
                    if is_asked_for { left - left / 8 } else { TIME_TO_CONFIRM.min(left / 2) };
                let deadline = *end_of_measuring.get_or_insert(Instant::now() + time);
                let tell = |measuring| is_asked_for.then(|| progress.send_replace(measuring));
                measuring.rounds += rounds.len() as u32;
                tell(measuring);
                let finished = |results| {
                    log.get_or_insert_default().passes.push(results);
                    measuring.done += 1;
                    tell(measuring);
                };
                session.measure(rounds, deadline, finished).await;
            }
        }
    };
    if let Some((plan, node)) = outcome.plan.as_mut().zip(head) {
        let control = plan
            .nodes
            .iter()
            .find(|planned| planned.name == node)
            .and_then(|planned| planned.control.as_ref());
        plan.head = control.map(|control| Head { node, address: control.address });
    }
    Ok((outcome, log.map(Arc::new)))
}

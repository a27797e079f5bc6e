//! The verdict for a node that comes while its job is running.
//!
//! It waits in the job's next round like any other node, in case this is a rerun. If its peers go on
//! running meanwhile, it is checked against a few of them, and leaves the round with its own verdict.

mod check;
mod fit;
#[cfg(test)]
mod tests;

use std::{future::pending, sync::Arc, time::Duration};

use itertools::Itertools;
use railcheck_api::protocol::{Joining, NodeVerdict, Progress, ToMember, validate_job};
use railcheck_model::{Outcome, Plan};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout_at},
};

use super::{Session, running::RunningNode};
use crate::{
    Inputs, JobKey, Record,
    refusal::Size,
    store::{Store, StoreError},
    time_to_decide,
};

/// For running nodes to find a coordinator that has just started.
const TIME_TO_RECONNECT: Duration = Duration::from_secs(4);
const TIME_TO_CHECK_AGAIN: Duration = Duration::from_secs(10);
const LOOK_AGAIN: Duration = Duration::from_millis(500);

/// How long the running nodes get to end, since they may be of the job's last run.
struct Patience {
    before_agreeing: Duration,
    before_refusing: Duration,
}

const FOR_THE_SAME_COMMAND: Patience = Patience {
    before_agreeing: Duration::from_millis(1500),
    before_refusing: Duration::from_secs(8),
};
/// This may well be the next step of a script whose other nodes are slower.
const FOR_ANOTHER_COMMAND: Patience =
    Patience { before_agreeing: Duration::from_secs(10), before_refusing: Duration::MAX };

/// Never completes for a node whose round gives it a verdict.
pub(super) async fn verdict(
    session: &Session<'_>,
    joining: Box<Joining>,
    outbox: &mpsc::Sender<ToMember>,
) -> NodeVerdict {
    let Session { sessions, key, stream, nonce, .. } = session;
    // Its round refuses it a little later.
    let (arrived, time) = (Instant::now(), time_to_decide(time_to_decide(joining.timeout)));
    let mut roster = sessions.running.watch(key.clone());
    let mut was_late = false;
    while arrived.elapsed() < time {
        let peers = peers_of(&joining, roster.nodes.borrow_and_update().values());
        let tell = |awaited: &str| {
            let (present, awaited) = (peers.len() as u32, awaited.into());
            let progress = Progress {
                present,
                expected: present,
                awaited,
                reports: true,
                peers_are_running: true,
            };
            let _ = outbox.try_send(ToMember::Progress(progress));
        };
        if was_late == peers.is_empty() {
            was_late = !was_late;
            sessions.update(|machine, now| machine.set_late(key, *stream, was_late, now));
            if was_late {
                tell("a check against the job's running nodes");
            }
        }
        let is_known = peers.iter().any(|peer| peer.joining.command == joining.command);
        let patience = if is_known { FOR_THE_SAME_COMMAND } else { FOR_ANOTHER_COMMAND };
        // Completes if the running nodes change before then.
        let mut change_before = async |waited: Duration| {
            let has_changed = timeout_at(arrived + waited, roster.nodes.changed()).await.is_ok();
            if has_changed {
                sleep(LOOK_AGAIN / 10).await;
            }
            has_changed
        };
        if peers.is_empty() {
            change_before(time).await;
            continue;
        }
        let are_all_here =
            joining.node_count.is_some_and(|count| peers.len() + 1 >= count as usize);
        let least = if are_all_here { Duration::ZERO } else { TIME_TO_RECONNECT };
        if change_before(patience.before_agreeing.max(least).min(time / 4)).await {
            continue;
        }
        let Some((outcome, inputs)) = check::check(session, &joining, &peers, arrived + time).await
        else {
            sleep(LOOK_AGAIN).await;
            continue;
        };
        if let Some(cause) = outcome.findings.first().filter(|_| outcome.plan.is_none()) {
            tell(&format!("the running nodes to end, since {}", cause.message));
            // A check that was short of time for its probes could agree where this one has not.
            let has_changed = change_before(patience.before_refusing.min(time)).await;
            if has_changed && time.saturating_sub(arrived.elapsed()) > TIME_TO_CHECK_AGAIN {
                continue;
            }
        }
        let have_ended = peers_of(&joining, roster.nodes.borrow().values()).is_empty();
        if have_ended
            || !sessions.update(|machine, now| machine.withdraw(key, *stream, *nonce, now))
        {
            sleep(LOOK_AGAIN).await;
            continue;
        }
        // The verdict binds no other node, so it holds even if it cannot be stored.
        if let Err(error) = store(&*sessions.store, key, &joining, &outcome, &inputs).await {
            tracing::warn!(job = key.job.as_str(), "a latecomer's verdict was not stored: {error}");
        }
        let (job, round) = (Some(key.job.clone()), peers[0].outcome.round);
        let outcome = Outcome { job, round, ..outcome }.split().for_node(&joining.inventory.node);
        return NodeVerdict { outcome, reports: true };
    }
    pending().await
}

fn plan_of(node: &RunningNode) -> &Plan {
    node.outcome.plan.as_ref().expect("a running node's outcome was checked as it was read")
}

fn is_head(node: &RunningNode) -> bool {
    let own = &node.joining.inventory.node;
    plan_of(node).head.as_ref().is_none_or(|head| head.node == *own)
}

/// The running nodes of this node's job, the head first. If two runs overlap, those of the larger.
fn peers_of<'a>(
    joining: &Joining,
    running: impl Iterator<Item = &'a Arc<RunningNode>>,
) -> Vec<Arc<RunningNode>> {
    let is_same_job = |node: &&Arc<RunningNode>| {
        let differs = |(kind, id)| node.joining.origin.get(kind).is_some_and(|theirs| theirs != id);
        Size::of(&node.joining) == Size::of(joining) && !joining.origin.iter().any(differs)
    };
    let runs =
        running.filter(is_same_job).cloned().into_group_map_by(|node| plan_of(node).digest.clone());
    let largest = runs.into_iter().max_by_key(|(digest, nodes)| (nodes.len(), digest.clone()));
    let nodes = largest.into_iter().flat_map(|(_, nodes)| nodes);
    nodes.sorted_by_key(|node| !is_head(node)).collect()
}

/// As a round of `JOB/NODE`, since the job's own next round may be open.
async fn store(
    store: &dyn Store,
    key: &JobKey,
    joining: &Joining,
    outcome: &Outcome,
    inputs: &Inputs,
) -> Result<(), StoreError> {
    let key =
        JobKey { job: format!("{}/{}", key.job, joining.inventory.node).into(), ..key.clone() };
    validate_job(&key.job).map_err(|error| StoreError::Broken(error.to_string()))?;
    let round = store.rounds(&key, u64::MAX, 1).await?.first().map_or(1, |last| last.round + 1);
    let record = Record::new(key, round, outcome.clone(), Vec::new());
    store.commit(&record, inputs).await.map(|()| record.log())
}

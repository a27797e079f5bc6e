//! The verdict for the members of a round.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use futures_util::future::join_all;
use itertools::Itertools;
use railcheck_api::{
    history::ProbeLog,
    protocol::{Answered, Ask},
};
use railcheck_model::{Outcome, Text, hostlist, speed::Measuring};
use tokio::{sync::watch, time::Instant};

use super::head;
use crate::{
    Inputs, LEASE, Record,
    decide::{self, Node, Question},
    peer::Peer,
    refusal::{self, Presence, refuse},
    rendezvous::{Decision, EndCause, Member, StreamId},
};

/// An older inventory is read again, which leaves the rest of a lease for the probes.
const FRESH: Duration = LEASE.checked_div(3).expect("3 is not 0");
const TIME_TO_REFRESH: Duration = Duration::from_secs(30);

pub(super) async fn make(
    decision: &Decision,
    peers: HashMap<StreamId, Arc<Peer>>,
    progress: &watch::Sender<Measuring>,
) -> Result<(Record, Inputs), EndCause> {
    let mut members = decision.members.iter().map(|member| &**member).collect_vec();
    let named = members.iter().find_map(|member| member.joining.route_to_head);
    members.sort_by_cached_key(|member| {
        let joining = &member.joining;
        let is_named =
            named.is_some_and(|route| head::endpoint(&joining.inventory, route.head).is_some());
        (
            joining.node_rank.unwrap_or(u32::MAX),
            !joining.is_head,
            !is_named,
            hostlist::sort_key(&joining.inventory.node),
        )
    });
    // A machine that holds several places is one node to the planner.
    let distinct =
        members.iter().copied().unique_by(|member| &member.joining.inventory.node).collect_vec();
    let node = |member: &&Member| Node {
        inventory: member.inventory.clone(),
        peer: peers.get(&member.stream).cloned(),
        can_probe: member.joining.abilities.probes,
    };
    let mut nodes = distinct.iter().map(node).collect_vec();
    let (outcome, probes) = match check_members(decision, &members) {
        Some(refusal) => (refusal, None),
        None => match still_elsewhere(decision, &members, &peers).await {
            silent if silent.is_empty() => {
                let reporter = peers.get(&members[0].stream);
                tokio::select! {
                    biased;
                    planned = plan(decision, &members, &distinct, &mut nodes, progress) => planned?,
                    never = pass_on(progress.subscribe(), reporter) => match never {},
                }
            }
            silent => {
                let findings = vec![refusal::gone_silent(silent)];
                (refuse(&members[0].joining.policy, nodes.len(), findings), None)
            }
        },
    };
    let nonces =
        members.iter().map(|member| (member.joining.nonce, member.joining.inventory.node.clone()));
    let record = Record::new(decision.key.clone(), decision.round, outcome, nonces.collect());
    Ok((record, Inputs { inventories: decide::inventories(&nodes), probes }))
}

async fn pass_on(mut progress: watch::Receiver<Measuring>, to: Option<&Arc<Peer>>) -> Infallible {
    while let (Ok(()), Some(peer)) = (progress.changed().await, to) {
        peer.tell(*progress.borrow_and_update());
    }
    std::future::pending().await
}

fn check_members(decision: &Decision, members: &[&Member]) -> Option<Outcome> {
    let joinings = members.iter().map(|member| &*member.joining).collect_vec();
    let presence = Presence::of(&joinings);
    let mut findings = refusal::contradictions(&joinings, &presence);
    // A contradiction closes a round early, and the absent may only be on their way.
    if findings.is_empty() || Instant::now() >= decision.deadline {
        let notes = joinings.iter().filter_map(|joining| {
            let node = &joining.inventory.node;
            Some((node.to_string(), decision.previous.as_ref()?.missed_by(node)?.into()))
        });
        findings.extend(presence.missing(notes));
    }
    let policy = &joinings.first()?.policy;
    (!findings.is_empty()).then(|| refuse(policy, presence.node_count(), findings))
}

/// Has those who wait at another coordinator too leave it, so that no job gets two plans.
/// Gives the nodes that may not have.
async fn still_elsewhere(
    decision: &Decision,
    members: &[&Member],
    peers: &HashMap<StreamId, Arc<Peer>>,
) -> Vec<Text> {
    let deadline = decision.deadline.min(Instant::now() + TIME_TO_REFRESH);
    let asked = members.iter().filter(|member| member.joining.waits_elsewhere);
    let asked = asked.map(|member| async move {
        let answer = async { peers.get(&member.stream)?.ask(0, Ask::Refresh, deadline).await };
        let has_left = matches!(answer.await, Some(Answered::Refreshed(_)));
        (!has_left).then(|| member.joining.inventory.node.clone())
    });
    join_all(asked).await.into_iter().flatten().collect()
}

/// `nodes` are those of `distinct`.
async fn plan(
    decision: &Decision,
    members: &[&Member],
    distinct: &[&Member],
    nodes: &mut [Node],
    progress: &watch::Sender<Measuring>,
) -> Result<(Outcome, Option<Arc<ProbeLog>>), EndCause> {
    let joinings = members.iter().map(|member| &*member.joining).collect_vec();
    let policy = &joinings[0].policy.for_job_of(nodes.len());
    let refusal = |finding| refuse(policy, distinct.len(), vec![finding]);
    let is_older = |member: &Member, than: Duration| {
        member.joining.abilities.refreshes
            && member.joining.inventory_age + member.arrived.elapsed() > than
    };
    let stale = nodes.iter_mut().zip(distinct).filter(|(_, member)| is_older(member, FRESH));
    let deadline = decision.deadline;
    decide::refresh(stale.map(|(node, _)| node), deadline.min(Instant::now() + TIME_TO_REFRESH))
        .await;
    let silent = nodes
        .iter()
        .zip(distinct)
        .filter(|(node, member)| node.peer.is_none() && is_older(member, LEASE));
    let silent = silent.map(|(node, _)| node.inventory.node.clone()).collect_vec();
    if !silent.is_empty() {
        return Ok((refusal(refusal::gone_silent(silent)), None));
    }
    let probe_timeout =
        joinings.iter().map(|joining| joining.probe_timeout).max().unwrap_or_default();
    let decided =
        decide::decide(nodes, Question { policy, probe_timeout, deadline }, progress).await;
    let (mut outcome, probes) = decided.map_err(|_| EndCause::PlannerFailed)?;
    if let Some(planned) = outcome.plan.as_mut().and_then(|plan| plan.head.as_mut()) {
        let routes = distinct.iter().map(|member| member.joining.route_to_head).collect_vec();
        head::keep_named(planned, nodes, &routes, Question { policy, probe_timeout, deadline })
            .await;
    }
    let outdated = outcome.plan.as_ref().and_then(|plan| refusal::outdated_nodes(&joinings, plan));
    Ok((outdated.map_or(outcome, refusal), probes))
}

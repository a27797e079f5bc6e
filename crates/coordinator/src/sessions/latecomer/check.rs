//! Plans and probes a latecomer together with a few of its running peers.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use itertools::Itertools;
use railcheck_api::{
    history::ProbeLog,
    protocol::{Answered, Ask, Joining},
};
use railcheck_model::{Code, Finding, Head, Outcome, Policy, ProbeMode, Severity, probe::End};
use tokio::{sync::watch, task::spawn_blocking, time::Instant};

use super::{fit, is_head};
use crate::{
    Inputs,
    decide::{self, Node, Question},
    refusal::{self, refuse},
    sessions::{Session, head, running::RunningNode},
    surveyed::Surveyed,
};

/// With the latecomer, as many nodes as are probed in all pairs.
const MOST_PEERS: usize = 7;
const TIME_TO_ANSWER: Duration = Duration::from_secs(5);

/// Those of the nodes that answer. The others have died unnoticed, or will come back.
async fn alive<'a>(
    nodes: impl Iterator<Item = &'a Arc<RunningNode>>,
    deadline: Instant,
) -> Vec<&'a RunningNode> {
    let asked = nodes.map(|node| async move {
        let answer =
            node.peer.ask(0, Ask::Refresh, deadline.min(Instant::now() + TIME_TO_ANSWER)).await;
        answer.map(|_| &**node).or_else(|| {
            node.dismissal.notify_one();
            None
        })
    });
    join_all(asked).await.into_iter().flatten().collect()
}

/// `None` while the node's place is still held, or nobody answers.
pub(super) async fn check(
    session: &Session<'_>,
    joining: &Joining,
    peers: &[Arc<RunningNode>],
    deadline: Instant,
) -> Option<(Outcome, Inputs)> {
    let name = &joining.inventory.node;
    let is_predecessor = |peer: &&Arc<RunningNode>| match joining.node_rank {
        Some(_) => peer.joining.node_rank == joining.node_rank,
        None => peer.joining.inventory.node == *name && peer.joining.machine != joining.machine,
    };
    if !alive(peers.iter().filter(is_predecessor), deadline).await.is_empty() {
        return None;
    }
    let others = peers.iter().filter(|peer| !is_predecessor(peer));
    let others = others.unique_by(|peer| &peer.joining.inventory.node).take(MOST_PEERS);
    let mut sample = alive(others, deadline).await;
    let running = &*sample.first()?.outcome;
    // This also has the node stop waiting at any other coordinator.
    let inventory = match session.peer.ask(0, Ask::Refresh, deadline).await? {
        Answered::Refreshed(new) if new.inventory.node == *name => new.inventory,
        _ => joining.inventory.clone(),
    };
    let joining = &Joining { inventory, ..joining.clone() };
    let everyone = sample.iter().map(|peer| &peer.joining).chain([joining]).collect_vec();
    let node_count = peers.iter().filter(|peer| !is_predecessor(peer)).count() + 1;
    let refused = |finding| refuse(&joining.policy, node_count, vec![finding]);
    if let Some(finding) = refusal::other_policies(&everyone) {
        return Some((refused(finding), Inputs::default()));
    }

    let (fresh, inputs) =
        plan(session, joining, &sample, Settings::BeforeThePlan, ProbeLog::default(), deadline)
            .await?;
    let (mut outcome, inputs) = match fit::by_fresh_plan(&fresh, name, &outcomes(&sample)) {
        Some(outcome) => (outcome, inputs),
        None => {
            // A fault of some running node is no reason to keep this one out.
            let blamed = fresh
                .alternative
                .map(|better| better.exclude)
                .filter(|blamed| !blamed.contains(name));
            sample.retain(|peer| !blamed.iter().flatten().contains(&peer.joining.inventory.node));
            follow(session, joining, &sample, inputs, deadline).await?
        }
    };
    if let Some(plan) = &mut outcome.plan {
        plan.head = plan.head.take().or_else(|| absent_head(joining, running));
        outcome.findings.extend(unheard_nodes(joining, node_count));
    }
    let outdated = outcome.plan.as_ref().and_then(|plan| refusal::outdated_nodes(&[joining], plan));
    Some((outdated.map_or(Outcome { node_count, ..outcome }, refused), inputs))
}

/// It refuses nothing, since nodes that come back one by one would keep each other out.
fn unheard_nodes(joining: &Joining, heard: usize) -> Option<Finding> {
    let size = joining.node_count.filter(|_| joining.most_nodes.is_none())? as usize;
    (heard < size).then(|| Finding {
        code: Code::NodeMissing,
        severity: Severity::Warning,
        nodes: Vec::new(),
        more_nodes: 0,
        message: format!(
            "{} of the job's {size} nodes did not answer, and went unchecked",
            size - heard
        ),
        evidence: Vec::new(),
        remedy: Some(
            "a node that is away is checked when it comes back; one that is running may be cut off"
                .into(),
        ),
    })
}

async fn follow(
    session: &Session<'_>,
    joining: &Joining,
    peers: &[&RunningNode],
    fresh: Inputs,
    deadline: Instant,
) -> Option<(Outcome, Inputs)> {
    // What has failed must stay known, even if no time is left to try it again.
    let mut probed = Arc::unwrap_or_clone(fresh.probes.unwrap_or_default());
    let is_here = |end: &End| {
        peers
            .iter()
            .map(|peer| &peer.joining)
            .chain([joining])
            .any(|node| node.inventory.node == end.node)
    };
    probed
        .passes
        .iter_mut()
        .for_each(|pass| pass.retain(|result| result.probe.ends.iter().all(is_here)));
    let (planned, inputs) =
        plan(session, joining, peers, Settings::UnderThePlan, probed, deadline).await?;
    let (latecomer, running) =
        (joining.inventory.clone(), peers.iter().map(|peer| peer.outcome.clone()).collect_vec());
    let fitting = spawn_blocking(move || {
        let running = running.iter().map(|outcome| &**outcome).collect_vec();
        (fit::by_running_plan(planned, &inputs, &latecomer, &running), inputs)
    });
    fitting.await.ok()
}

/// Which variables the planner is shown as the nodes' own.
#[derive(Clone, Copy)]
enum Settings {
    BeforeThePlan,
    UnderThePlan,
}

fn outcomes<'a>(peers: &[&'a RunningNode]) -> Vec<&'a Outcome> {
    peers.iter().map(|peer| &*peer.outcome).collect()
}

/// Plans and probes them all. The plan has no head if none of them is the job's.
async fn plan(
    session: &Session<'_>,
    joining: &Joining,
    peers: &[&RunningNode],
    settings: Settings,
    probed: ProbeLog,
    deadline: Instant,
) -> Option<(Outcome, Inputs)> {
    let name = &joining.inventory.node;
    let own = Node {
        inventory: Surveyed::new(match settings {
            Settings::BeforeThePlan => joining.inventory.clone(),
            Settings::UnderThePlan => fit::following(&joining.inventory, &outcomes(peers)).into(),
        }),
        peer: Some(session.peer.clone()),
        can_probe: joining.abilities.probes,
    };
    // A machine that holds several places is one node to the planner.
    let others = peers.iter().filter(|peer| peer.joining.inventory.node != *name).collect_vec();
    let running = others.iter().map(|peer| Node {
        inventory: Surveyed::new(match settings {
            Settings::BeforeThePlan => peer.joining.inventory.clone(),
            Settings::UnderThePlan => {
                fit::as_started(&peer.joining.inventory, &peer.outcome).into()
            }
        }),
        peer: Some(peer.peer.clone()),
        can_probe: peer.joining.abilities.probes,
    });
    let has_head = others.first().is_some_and(|peer| is_head(peer));
    let mut nodes = running.collect_vec();
    nodes.insert(usize::from(has_head), own);

    // Running nodes take no stream, and would only be reported as unmeasured.
    let probe = Some(joining.policy.probe).filter(|mode| *mode != ProbeMode::Bandwidth);
    let policy =
        &Policy { probe: probe.unwrap_or_default(), ..joining.policy.for_job_of(nodes.len()) };
    let question = || Question { policy, probe_timeout: joining.probe_timeout, deadline };
    let unwatched = watch::Sender::default();
    let (mut outcome, probes) =
        decide::decide_after(probed, &mut nodes, question(), &unwatched).await.ok()?;
    if let Some(plan) = &mut outcome.plan {
        plan.head.take_if(|_| !has_head && !joining.is_head);
        match (&mut plan.head, joining.route_to_head) {
            (Some(head), route) if has_head => {
                head::keep_named(head, &mut nodes[..2], &[None, route], question()).await;
            }
            (Some(head), Some(route))
                if head::endpoint(&joining.inventory, route.head).is_some() =>
            {
                head.address = route.head;
            }
            _ => {}
        }
    }
    Some((outcome, Inputs { inventories: decide::inventories(&nodes), probes }))
}

/// A head that is away may come back at another address, to which its name will then lead.
fn absent_head(joining: &Joining, running: &Outcome) -> Option<Head> {
    let head = running.plan.as_ref()?.head.clone()?;
    Some(Head { address: joining.route_to_head.map_or(head.address, |route| route.head), ..head })
}

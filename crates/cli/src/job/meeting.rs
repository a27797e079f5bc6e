//! Joining the job's round.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, anyhow};
use railcheck_agent::{Fallback, JoinError, Met, Source, join, join_with_fallback};
use railcheck_api::protocol::{Joining, NodeVerdict, RouteToHead, limits, new_nonce};
use railcheck_launcher::{Meeting, Surroundings, torchrun_head, torchrun_timeout};
use railcheck_model::{Evidence, Outcome, ProbeMode};
use tokio::time::{Instant, timeout};

use super::{
    Invocation, Role,
    adapt::{LocalFacts, TypedHead},
    keeper::{self, Running},
    progress::Progress,
    prolog,
    rendezvous::Dialer,
    this_node, unchecked,
};
use crate::{
    exit::{Exit, Failure},
    output,
};

const SITE: &str = "the coordinator";
/// How long a site's coordinator has a job to itself, before the job's own is tried beside it.
const TIME_BEFORE_FALLBACK: Duration = Duration::from_secs(3);
/// A large job takes longer to plan.
const MORE_FOR_EACH_NODE: Duration = Duration::from_millis(1);

/// PyTorch waits this long for its ranks, which is more than either of torchrun's defaults.
const USUAL_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// torchrun's own clock would have started later, once it had loaded.
const MORE_THAN_TORCHRUN: Duration = Duration::from_secs(60);

/// No less than the job would wait for its nodes by itself.
pub(super) fn usual_timeout(around: &Surroundings) -> Duration {
    let typed = torchrun_timeout(around).unwrap_or_default();
    (typed + MORE_THAN_TORCHRUN).clamp(USUAL_TIMEOUT, limits::TIMEOUT)
}

pub(super) async fn meet(
    job: &Invocation<'_>,
    progress: &Progress,
) -> Result<(Outcome, LocalFacts), Failure> {
    let rendezvous = match &job.identity.meeting {
        Meeting::Rendezvous(rendezvous) => Some(rendezvous),
        Meeting::Coordinator { fallback } => fallback.as_ref(),
        Meeting::Alone(_) => None,
    };
    let dialer = rendezvous.map(|rendezvous| Dialer::new(job, rendezvous)).transpose()?;
    let meeting = meet_through(job, dialer.as_ref(), progress);
    let result = tokio::select! {
        biased;
        result = unchecked::unless_alone(job, rendezvous, progress, meeting) => result,
        failure = unchecked::once_torchrun_goes_without_us(job, progress) => Err(failure),
    };
    if let Some(dialer) = dialer {
        dialer.close().await;
    }
    match result {
        Ok((outcome, (facts, to_keep))) => {
            if let Some(Err(error)) = to_keep.as_ref().map(keeper::start) {
                output::note(&format!(
                    "no node that comes later can be checked against this one: {error}"
                ));
            }
            Ok((outcome, facts))
        }
        Err(failure) if job.role == Role::WarningProlog && failure.exit == Exit::NoVerdict => {
            Err(prolog::go_without(job, failure))
        }
        Err(failure) => Err(failure),
    }
}

/// This node's inventory. A driver may hang, which must not hold a job that starts regardless.
pub(super) async fn discover(job: &Invocation<'_>) -> Result<Arc<Source>, Failure> {
    let (args, node, scope) = (job.args.node.clone(), job.identity.node.clone(), job.scope.clone());
    let reading = tokio::task::spawn_blocking(move || args.source(&node, scope));
    let patience = if job.role.always_starts() { job.timeout() } else { Duration::MAX };
    let read = timeout(patience, reading).await.context("this node's devices did not answer");
    read.map_err(Failure::no_verdict)??
}

async fn meet_through(
    job: &Invocation<'_>,
    dialer: Option<&Arc<Dialer>>,
    progress: &Progress,
) -> Result<(Outcome, (LocalFacts, Option<keeper::Settings>)), Failure> {
    let deadline = Instant::now() + job.timeout();
    progress.wait_for("this node's inventory");
    let source = discover(job).await?;
    let mut joining = joining(job, &source, deadline)?;
    if job.identity.may_have_latecomers {
        joining.is_head = match dialer {
            Some(dialer) => dialer.should_host().await,
            None => job.identity.node_rank.is_none_or(|rank| rank == 0),
        };
    }
    let first_joining = joining.clone();
    let named_head = torchrun_head(&job.around).filter(|_| !job.role.is_prolog());
    // Nodes that meet at the typed head show by that alone that they reach it.
    let meets_at_head = job.args.rendezvous.is_none();
    let route = async || this_node::route_to(named_head?).await;

    let met = match (dialer, &job.identity.meeting) {
        (Some(dialer), Meeting::Rendezvous(_)) => {
            progress.wait_for(&dialer.title());
            let route_to_head = if meets_at_head { None } else { route().await };
            let client = dialer.client().await;
            // A host is the head, which torchrun's user may count on.
            let (is_head, timeout) = (dialer.is_host(), deadline - Instant::now());
            let joining = Joining { route_to_head, is_head, timeout, ..joining };
            let joined = join(&client, &source, joining, None, |event| progress.tell(event)).await;
            let (verdict, receipt) =
                joined.map_err(|error| failure(job, error, |error| dialer.failure(error)))?;
            Met { verdict, receipt, is_embedded: true }
        }
        _ => {
            progress.wait_for(SITE);
            let route_to_head = route().await;
            let joining = Joining { route_to_head, timeout: deadline - Instant::now(), ..joining };
            meet_at_site(job, &source, joining, dialer, progress).await?
        }
    };
    progress.end();
    let Met { verdict, receipt, is_embedded } = met;
    if job.role == Role::WarningProlog && verdict.outcome.plan.is_some() {
        if may_be_cut_short(job, &verdict, deadline) {
            return Err(Failure::no_verdict(anyhow!("--max-delay left no time to test the plan")));
        }
        if !receipt.confirm().await {
            return Err(Failure::no_verdict(anyhow!("some node may not have got the plan")));
        }
        job.announce(&verdict, &source.latest().inventory.node);
    } else {
        job.announce(&verdict, &source.latest().inventory.node);
        let is_host = is_embedded && dialer.is_some_and(|dialer| dialer.is_host());
        receipt.acknowledge(is_host || verdict.outcome.plan.is_none()).await;
    }
    let facts = local_facts(
        &job.around,
        &source,
        &verdict.outcome,
        route().await,
        is_embedded && meets_at_head,
    )
    .await;
    let joining = Joining { inventory: source.latest().inventory, ..first_joining };
    let to_keep = to_keep(job, dialer, joining, &verdict.outcome).await?;
    Ok((verdict.outcome, (facts, to_keep)))
}

/// `route` is to the host that the user typed for torchrun.
pub(super) async fn local_facts(
    around: &Surroundings,
    source: &Source,
    outcome: &Outcome,
    route: Option<RouteToHead>,
    has_met_there: bool,
) -> LocalFacts {
    let head = outcome.plan.as_ref().and_then(|plan| plan.head.as_ref());
    let is_reached =
        |route: &RouteToHead| has_met_there || head.is_some_and(|head| head.address == route.head);
    let typed_head = match route {
        Some(route) if route.source.is_loopback() => TypedHead::Loopback,
        Some(route) if is_reached(&route) => TypedHead::ReachedFrom(route.source),
        _ => TypedHead::NotReached,
    };
    LocalFacts::gather(around, &source.latest().inventory, typed_head).await
}

/// What the node must go on telling, if other nodes may come while its command runs.
async fn to_keep(
    job: &Invocation<'_>,
    dialer: Option<&Arc<Dialer>>,
    joining: Joining,
    outcome: &Outcome,
) -> Result<Option<keeper::Settings>, Failure> {
    if joining.command.is_none() || outcome.plan.is_none() {
        return Ok(None);
    }
    let mut settings = keeper::Settings::default();
    if matches!(job.identity.meeting, Meeting::Coordinator { .. }) {
        let running = Running::new(at_site(job, joining.clone())?, outcome);
        settings.site = Some((job.args.connection.clone(), job.args.token.clone(), running));
    }
    if let Some(dialer) = dialer {
        settings.rendezvous = dialer.lasting().await.map(|to| (to, Running::new(joining, outcome)));
    }
    Ok((settings.site.is_some() || settings.rendezvous.is_some()).then_some(settings))
}

pub(super) fn joining(
    job: &Invocation<'_>,
    source: &Source,
    deadline: Instant,
) -> Result<Joining, Failure> {
    let identity = &job.identity;
    Ok(Joining {
        node_count: identity.node_count,
        node_rank: identity.node_rank,
        world_size: identity.world_size,
        local_size: identity.local_size,
        nodes: identity.nodes.clone(),
        policy: job.policy.clone(),
        report_only: job.role == Role::ReportOnly,
        timeout: deadline - Instant::now(),
        probe_timeout: job.args.policy.probe_timeout,
        machine: this_node::machine(),
        most_nodes: identity.most_nodes,
        command: this_node::command(&job.around)
            .filter(|_| identity.may_have_latecomers && job.role == Role::Apply)
            .map(Into::into),
        ..source.joining(identity.job.clone(), new_nonce()?)
    })
}

fn at_site(job: &Invocation<'_>, joining: Joining) -> Result<Joining, Failure> {
    let mut origin = job.identity.origin.clone();
    // In plain text, the coordinator takes all callers for one user.
    if job.args.connection.authority().is_none() && job.args.token.token()?.is_none() {
        origin.insert("user".into(), this_node::user().into());
    }
    Ok(Joining { job: job.identity.site_job.clone(), origin, ..joining })
}

async fn meet_at_site(
    job: &Invocation<'_>,
    source: &Arc<Source>,
    joining: Joining,
    dialer: Option<&Arc<Dialer>>,
    progress: &Progress,
) -> Result<Met, Failure> {
    let (args, identity) = (job.args, &job.identity);
    let site = args.connection.user_client(&args.token)?;
    let at_site = at_site(job, joining.clone())?;
    let patience =
        (job.role == Role::EnforcingProlog).then_some(prolog::TIME_TO_REACH_THE_COORDINATOR);
    let tell = |event| progress.tell(event);
    let met = match dialer {
        None => {
            let joined = join(&site, source, at_site, patience, tell).await;
            joined.map(|(verdict, receipt)| Met { verdict, receipt, is_embedded: false })
        }
        Some(dialer) => {
            let delay =
                TIME_BEFORE_FALLBACK + MORE_FOR_EACH_NODE * identity.node_count.unwrap_or(0);
            let connect = async {
                let client = dialer.client().await;
                (client, Joining { is_head: dialer.is_host(), route_to_head: None, ..joining })
            };
            let delay = delay.min(patience.unwrap_or(job.timeout()) / 4);
            join_with_fallback(&site, source, at_site, patience, Fallback { connect, delay }, tell)
                .await
        }
    };
    let met = met.map_err(|error| failure(job, error, |error| Failure::of_call(SITE, error)))?;
    if let Some(dialer) = dialer.filter(|_| met.is_embedded && met.verdict.reports) {
        progress.end();
        let cause = progress.last_trouble().map(|cause| format!(" ({cause})")).unwrap_or_default();
        let note = format!("{SITE} gave no verdict{cause}, so the nodes met at {}", dialer.title());
        (job.report)(&format!("railcheck: {}\n", railcheck_report::printable(&note)));
    }
    Ok(met)
}

fn failure(
    job: &Invocation<'_>,
    error: JoinError,
    not_joined: impl FnOnce(railcheck_api::client::Error) -> Failure,
) -> Failure {
    match error {
        // No peer can have started with a plan, since no round has counted this node.
        JoinError::NotJoined(error) if job.role == Role::EnforcingProlog => {
            prolog::go_without(job, not_joined(error))
        }
        JoinError::NotJoined(error) => not_joined(error),
        error => Failure::no_verdict(error),
    }
}

/// Probes that lack their time prove nothing, and the plan may then name a dead network.
fn may_be_cut_short(job: &Invocation<'_>, verdict: &NodeVerdict, deadline: Instant) -> bool {
    let outcome = &verdict.outcome;
    outcome.policy.probe != ProbeMode::Off
        && outcome.plan.as_ref().is_some_and(|plan| plan.evidence != Evidence::Probed)
        && deadline - Instant::now() < job.timeout() / 2
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_waits_at_least_as_long_as_its_launcher_would() {
        for (command, minutes) in [
            ("python train.py", 30),
            ("torchrun --nnodes=2 --rdzv-conf=join_timeout=60 train.py", 30),
            ("torchrun --nnodes=2 --rdzv-conf is_host=1,join_timeout=3600 train.py", 61),
            ("torchrun --nnodes=2 --rdzv_conf=timeout=7200,read_timeout=9 train.py", 121),
            ("torchrun --nnodes=2 --rdzv-conf=timeout=4000000000 train.py", 24 * 60),
        ] {
            let command = command.split(' ').map(Into::into).collect();
            let around = Surroundings { command, ..Surroundings::default() };
            assert_eq!(usual_timeout(&around).as_secs(), minutes * 60);
        }
    }
}

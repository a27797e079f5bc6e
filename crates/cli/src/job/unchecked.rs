//! Jobs that start although nothing was checked: those that cannot be identified, and those that
//! were only inferred and whose other nodes do not come.

use std::{future::pending, time::Duration};

use anyhow::anyhow;
use railcheck_launcher::{Inferred, Rendezvous, torchrun_head, torchrun_port};
use railcheck_model::{Code, Outcome, Policy, TransportPolicy};
use tokio::time::{Instant, sleep};

use super::{Invocation, job_port, progress::Progress, this_node};
use crate::exit::{Exit, Failure};

const TICK: Duration = Duration::from_millis(100);
/// Nodes that start together have met by then, and nothing need be watched.
const TIME_BEFORE_WATCHING: Duration = Duration::from_secs(1);
/// A peer that has its verdict may be at the job's port before this node has its own.
const TIME_FOR_A_VERDICT: Duration = Duration::from_secs(1);

/// The [`ending`] of this node's part, which is told here if the job starts.
pub(super) fn go_on(job: &Invocation<'_>, why: &str) -> Failure {
    let failure = ending(&job.policy, why);
    if failure.lets_the_job_start() && job.identity.local_rank == 0 {
        (job.report)(&format!("railcheck: {}\n", failure.message()));
    }
    failure
}

/// Lets the job start, unless the user has asked for what only a check can give.
pub(super) fn ending(policy: &Policy, why: &str) -> Failure {
    match demand(policy) {
        Some(flag) => Failure::no_verdict(anyhow!("{flag} cannot be judged: {why}")),
        None => Failure { exit: Exit::Success, error: anyhow!("nothing was checked: {why}") },
    }
}

fn demand(policy: &Policy) -> Option<&'static str> {
    let names_transport = !matches!(policy.transport, TransportPolicy::Auto | TransportPolicy::Any);
    let flags = [
        (names_transport, "--transport"),
        (policy.min_rails > 0, "--min-rails"),
        (!policy.deny.is_empty(), "--deny"),
    ];
    flags.into_iter().find_map(|(is_given, flag)| is_given.then_some(flag))
}

/// Present if the job is to start without its other nodes' word.
fn inferred<'a>(job: &'a Invocation<'_>) -> Option<&'a Inferred> {
    job.identity.inferred.as_ref().filter(|_| demand(&job.policy).is_none())
}

/// Why a refusal is not to be trusted, if the job may not be what it was taken for.
pub(super) fn misreading(job: &Invocation<'_>, outcome: &Outcome) -> Option<String> {
    let inferred = inferred(job).filter(|_| outcome.plan.is_none())?;
    let mut findings = outcome.findings.iter();
    match findings.find(|finding| matches!(finding.code, Code::NodeMissing | Code::JobMismatch)) {
        Some(finding) => Some(absent(job, inferred, &finding.message)),
        None => Some(format!(
            "the {} that the command sets cannot be read, and may mend this: {}; put `railcheck run --` \
             after that setting",
            inferred.unknown_setting.as_ref()?,
            outcome.findings.first()?.message
        )),
    }
}

fn absent(job: &Invocation<'_>, Inferred { launcher, .. }: &Inferred, cause: &str) -> String {
    let size = if job.around.is_pod() {
        "RAILCHECK_NNODES=N in the container's env"
    } else {
        "--nnodes N"
    };
    format!(
        "this {launcher} job seems to have other nodes, but {cause}; run railcheck on every node, \
         and pass {size} to wait for all N"
    )
}

/// The result of `meeting`, unless the job is inferred and its nodes do not all come.
pub(super) async fn unless_alone<T>(
    job: &Invocation<'_>,
    rendezvous: Option<&Rendezvous>,
    progress: &Progress,
    meeting: impl Future<Output = Result<(Outcome, T), Failure>>,
) -> Result<(Outcome, T), Failure> {
    let Some(inferred) = inferred(job) else { return meeting.await };
    let why = tokio::select! {
        biased;
        result = meeting => match result {
            Ok(met) => match misreading(job, &met.0) {
                Some(why) => why,
                None => return Ok(met),
            },
            Err(failure) if failure.exit == Exit::NoVerdict => absent(job, inferred, &failure.message()),
            Err(failure) => return Err(failure),
        },
        cause = sign_of_absence(job, inferred, rendezvous, progress) => absent(job, inferred, &cause),
    };
    progress.end();
    Err(go_on(job, &why))
}

/// Where the command itself would wait for the other nodes, waiting costs nothing until they are
/// seen to have started without railcheck. Elsewhere it may last only `--max-delay`.
async fn sign_of_absence(
    job: &Invocation<'_>,
    inferred: &Inferred,
    rendezvous: Option<&Rendezvous>,
    progress: &Progress,
) -> String {
    if let Some(rendezvous) =
        rendezvous.filter(|place| job.around.is_pod() && place.here == Some(false))
    {
        // The command could not find its first pod either, until that has a name.
        while this_node::resolve(&rendezvous.hosts[0]).await.is_empty() {
            sleep(TIME_BEFORE_WATCHING).await;
        }
    }
    let start = Instant::now();
    sleep(TIME_BEFORE_WATCHING.min(job.args.max_delay)).await;
    let watched = match inferred.waits_at.zip(rendezvous) {
        Some((port, rendezvous)) => watch(port, rendezvous).await,
        None => None,
    };
    let least = if watched.is_some() { TIME_FOR_A_VERDICT } else { job.args.max_delay };
    let since = if watched.is_some() { Instant::now() } else { start };
    // A round that still grows, or is being decided, is waited for.
    let quiet = || progress.last_arrival().map_or(since, |arrival| arrival.max(since)).elapsed();
    while progress.is_deciding() || quiet() < least {
        sleep(TICK).await;
    }
    watched.unwrap_or_else(|| {
        format!("they did not all come within {}", humantime::format_duration(least))
    })
}

/// Completes if an elastic job's store is up, and no running node has turned up for `--max-delay`.
/// Its first node does not run railcheck then, or cannot be reached on railcheck's ports.
pub(super) async fn once_torchrun_goes_without_us(
    job: &Invocation<'_>,
    progress: &Progress,
) -> Failure {
    let store = torchrun_head(&job.around).zip(torchrun_port(&job.around));
    let Some((host, port)) = store.filter(|_| job.identity.most_nodes.is_some()) else {
        return pending().await;
    };
    sleep(TIME_BEFORE_WATCHING).await;
    loop {
        job_port::is_served(host, port).await;
        let was_deciding = progress.is_deciding();
        sleep(job.args.max_delay).await;
        if !was_deciding && !progress.is_deciding() {
            progress.end();
            return go_on(
                job,
                &format!("torchrun's store on {host} is up, and railcheck does not answer there"),
            );
        }
    }
}

/// `None` if the port cannot be watched.
async fn watch(port: u16, rendezvous: &Rendezvous) -> Option<String> {
    let host = rendezvous.hosts.first()?;
    let is_here = match rendezvous.here {
        Some(here) => here,
        None => this_node::own_address(host).await.is_some(),
    };
    if is_here {
        job_port::is_dialled(port).await.ok()?;
        Some("one of them has started without railcheck".into())
    } else {
        job_port::is_served(host, port).await;
        Some(format!("{host} has started without railcheck"))
    }
}

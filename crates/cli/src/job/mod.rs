//! What `run` and `env` share: finding the job, and coming away with this node's verdict.

mod adapt;
mod detached;
mod flags;
mod job_port;
mod keeper;
pub(crate) mod launched;
mod meeting;
pub(crate) mod pdsh;
pub(crate) mod progress;
mod prolog;
mod rendezvous;
pub(crate) mod termination;
pub(crate) mod this_node;
mod unchecked;

use std::{ffi::OsString, time::Duration};

use anyhow::{Context, anyhow};
use railcheck_agent::{TIME_TO_CONFIRM, siblings::RankSocket};
use railcheck_api::protocol::NodeVerdict;
use railcheck_discover::Scope;
use railcheck_launcher::{Alone, Identity, Meeting, Surroundings};
use railcheck_model::{Code, NodePlan, Outcome, Policy, Severity, variables};
use tokio::time::Instant;

use self::{adapt::LocalFacts, progress::Progress};
pub(crate) use self::{detached::take_over, flags::JobArgs};
use crate::{
    exit::{Exit, Failure},
    output, runtime, signals,
};

/// The first rank's own deadline may be a little later than a sibling's, and it has more to say.
const SIBLINGS_PATIENCE: Duration = Duration::from_secs(3);

/// What the first rank on a node hands to the others.
type SharedResult = Result<(Outcome, LocalFacts), (Exit, String)>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Apply,
    ReportOnly,
    /// Slurm's TaskProlog, as it is by default.
    WarningProlog,
    EnforcingProlog,
}

impl Role {
    fn is_prolog(self) -> bool {
        matches!(self, Self::WarningProlog | Self::EnforcingProlog)
    }

    fn always_starts(self) -> bool {
        matches!(self, Self::ReportOnly | Self::WarningProlog)
    }
}

pub(crate) struct Agreement {
    /// As this node sees it. Its variables include the launcher's.
    pub(crate) outcome: Outcome,
    /// With whatever options the launcher must be given.
    pub(crate) command: Vec<OsString>,
}

struct Invocation<'a> {
    args: &'a JobArgs,
    around: Surroundings,
    identity: Identity,
    policy: Policy,
    scope: Scope,
    role: Role,
    report: &'a dyn Fn(&str),
}

/// What there is to say of the outcome has gone to `report`. A failure whose exit is success means
/// that the job is to start unchanged.
pub(crate) fn agree(
    args: &JobArgs,
    command: &[OsString],
    role: Role,
    report: &dyn Fn(&str),
) -> Result<Agreement, Failure> {
    signals::obey_as_pid_1();
    let mut around = Surroundings::of_this_process(command);
    if args.launcher.is_some() {
        around = around.awaiting(launched::HEAD_VARIABLE);
    }
    let policy = args.policy.choices.policy()?;
    let libraries = policy.libs.iter().copied().collect();
    let (identity, scope) = match role {
        _ if role.is_prolog() => {
            (prolog::identify(around.clone(), &args.flags()), Scope::BeforeJob)
        }
        _ => (
            railcheck_launcher::identify(&around, &args.flags()),
            Scope::Job { command: command.into(), libraries },
        ),
    };
    if role == Role::Apply {
        let _ = railcheck_discover::raise_memlock();
    }
    let identity = identity.map_err(Failure::bad_input)?;
    let job = Invocation { args, around, identity, policy, scope, role, report };
    if let Some(why) = job.identity.unchecked.as_ref().filter(|_| !role.is_prolog()) {
        return Err(unchecked::go_on(&job, why));
    }
    let progress = Progress::new();
    let (outcome, facts) = runtime::block_on(progress.during(async {
        if let Some(launcher) = &args.launcher {
            return launched::meet(&job, launcher).await;
        }
        match job.identity.meeting {
            Meeting::Alone(why) => Ok((job.alone(why).await?, LocalFacts::default())),
            _ if job.identity.local_rank > 0 => job.as_sibling(&progress).await,
            _ => job.as_first_rank(&progress).await,
        }
    }))?;
    let mut agreement = Agreement { outcome, command: command.into() };
    if role != Role::ReportOnly {
        crate::topology_file::apply(&mut agreement.outcome)?;
    }
    let departures = adapt::to_this_node(&mut agreement, &job.around, &job.identity, role, &facts);
    if args.verbose && job.identity.local_rank == 0 {
        report(&railcheck_report::own_reasons(&agreement.outcome, &departures));
    }
    Ok(agreement)
}

/// This node's part of an agreed outcome.
pub(crate) fn own_plan(outcome: &Outcome) -> Option<&NodePlan> {
    outcome.plan.as_ref()?.nodes.first()
}

fn check_variables(outcome: Outcome) -> Result<Outcome, Failure> {
    own_plan(&outcome).map_or(Ok(()), variables::check_node).map_err(Failure::no_verdict)?;
    Ok(outcome)
}

impl Invocation<'_> {
    fn timeout(&self) -> Duration {
        let most = if self.role.always_starts() { self.args.max_delay } else { Duration::MAX };
        self.args.timeout.unwrap_or_else(|| meeting::usual_timeout(&self.around)).min(most)
    }

    /// Each rank looks for itself, which takes less than waiting for a sibling would.
    async fn alone(&self, why: Alone) -> Result<Outcome, Failure> {
        let policy = self.policy.for_job_of(1);
        let source = meeting::discover(self).await?;
        let decision = railcheck_planner::plan(&[&source.latest().inventory], &policy);
        let outcome = railcheck_report::outcome(decision);
        let mut verdict = NodeVerdict { outcome, reports: true };
        verdict.outcome.job = self.args.flags().job;
        if self.identity.local_rank == 0 {
            self.announce(&verdict, "");
            if let Some(note) = why.note().filter(|_| !self.role.is_prolog()) {
                (self.report)(&format!("railcheck: {note}\n"));
            }
        }
        check_variables(verdict.outcome)
    }

    async fn as_first_rank(&self, progress: &Progress) -> Result<(Outcome, LocalFacts), Failure> {
        let deadline = Instant::now() + self.timeout();
        let siblings = self.identity.local_size.unwrap_or(1).saturating_sub(1) as usize;
        let listener = (siblings > 0).then(|| self.rank_socket().listen()).transpose();
        let listener = listener.context("cannot serve this node's other ranks")?;
        let result = meeting::meet(self, progress).await;
        let Some(listener) = listener else { return result };
        let shared: SharedResult = match &result {
            Ok(met) => Ok(met.clone()),
            Err(failure) => Err((failure.exit, failure.message())),
        };
        let least = Instant::now() + SIBLINGS_PATIENCE;
        let starts = match &result {
            _ if self.role.always_starts() => true,
            Ok((outcome, _)) => outcome.plan.is_some(),
            Err(failure) => failure.exit == Exit::Success,
        };
        let deadline = if starts { deadline.max(least) } else { least };
        progress.wait_for("this node's other ranks");
        let absent = listener.hand_out(&shared, siblings, deadline).await;
        progress.end();
        match absent {
            Ok(0) => {}
            Ok(absent) => output::note(&format!("{absent} of this node's ranks never came")),
            Err(error) => output::note(&format!("cannot serve this node's other ranks: {error}")),
        }
        result
    }

    async fn as_sibling(&self, progress: &Progress) -> Result<(Outcome, LocalFacts), Failure> {
        let deadline = Instant::now() + self.timeout() + TIME_TO_CONFIRM + SIBLINGS_PATIENCE;
        // Once it is there, it speaks for the node.
        let found =
            |is_there| if is_there { progress.end() } else { progress.wait_for("local rank 0") };
        let shared = self
            .rank_socket()
            .receive::<SharedResult>(self.identity.local_rank, deadline, found)
            .await;
        match shared.context("local rank 0 did not hand it over").map_err(Failure::no_verdict) {
            Ok(Ok((outcome, facts))) => Ok((check_variables(outcome)?, facts)),
            Ok(Err((exit, message))) => Err(Failure { exit, error: anyhow!(message) }),
            Err(failure) if self.role == Role::WarningProlog => {
                Err(prolog::go_without(self, failure))
            }
            Err(failure) => Err(failure),
        }
    }

    fn rank_socket(&self) -> RankSocket {
        let Identity { site_job, origin, node, node_rank, .. } = &self.identity;
        RankSocket::new(&format!(
            "{:?}",
            (site_job, origin, node, node_rank, &self.args.rendezvous)
        ))
    }

    /// One node speaks for the job. Another speaks only of a refusal, or of a fault of its own.
    fn announce(&self, verdict: &NodeVerdict, node: &str) {
        let outcome = &verdict.outcome;
        if unchecked::misreading(self, outcome).is_some() {
            return;
        }
        let loud = outcome.findings.iter().filter(|finding| finding.severity != Severity::Info);
        let is_named = loud.flat_map(|finding| &finding.nodes).any(|name| name == node);
        if verdict.reports && !railcheck_report::is_all_well(outcome) {
            (self.report)(&railcheck_report::report(outcome));
            let postscript = match self.role {
                Role::Apply => None,
                Role::ReportOnly
                    if outcome.findings.iter().any(|finding| finding.code == Code::NodeMissing) =>
                {
                    Some(
                        "railcheck: --report-only waits only for --max-delay, and the command starts unchanged\n",
                    )
                }
                Role::ReportOnly => {
                    Some("railcheck: --report-only, so the command starts unchanged\n")
                }
                role => prolog::postscript(outcome, role),
            };
            postscript.into_iter().for_each(self.report);
        } else if self.role == Role::WarningProlog
            || self.role.is_prolog() && outcome.plan.is_some()
        {
            // Its words land in the job's stdout, which may be the job's result.
        } else if verdict.reports || outcome.plan.is_none() || is_named {
            (self.report)(&railcheck_report::one_line(outcome));
        }
    }
}

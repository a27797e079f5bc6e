//! What `run` and `env` share: finding the job, and coming away with this node's verdict.

mod flags;
pub(crate) mod host;
mod meeting;
mod progress;

use std::{ffi::OsString, time::Duration};

use anyhow::{Context, anyhow};
use railcheck_agent::siblings::Place;
use railcheck_api::protocol::NodeVerdict;
use railcheck_discover::Scope;
use railcheck_launcher::{Alone, Identity, Meeting, Surroundings};
use railcheck_model::{NodePlan, Outcome, Severity, variables};
use tokio::time::Instant;

pub(crate) use self::flags::JobArgs;
use crate::{
    exit::{Exit, Failure},
    output, runtime,
};

/// The first rank's own deadline may be a little later than a sibling's, and it has more to say.
const SIBLINGS_PATIENCE: Duration = Duration::from_secs(3);

/// What the first rank on a node hands to the others.
type Handout = Result<Outcome, (Exit, String)>;

struct Job<'a> {
    args: &'a JobArgs,
    identity: Identity,
    scope: Scope,
    report_only: bool,
    report: &'a dyn Fn(&str),
}

/// Gives the outcome as this node sees it. What there is to say of it has gone to `report`.
pub(crate) fn agree(
    args: &JobArgs,
    command: &[OsString],
    report_only: bool,
    report: &dyn Fn(&str),
) -> Result<Outcome, Failure> {
    let around = Surroundings::of_this_process(command);
    let identity =
        railcheck_launcher::identify(&around, &args.flags()).map_err(Failure::bad_input)?;
    if !report_only {
        let _ = railcheck_discover::raise_memlock();
    }
    let libraries = args.policy.choices.policy()?.libs.into_iter().collect();
    let scope = Scope::Job { command: command.into(), libraries };
    let job = Job { args, identity, scope, report_only, report };
    match job.identity.meeting {
        Meeting::Alone(why) => job.alone(why),
        _ if job.identity.local_rank > 0 => runtime::block_on(job.as_sibling()),
        _ => runtime::block_on(job.as_first_rank()),
    }
}

/// This node's part of an agreed outcome.
pub(crate) fn own_plan(outcome: &Outcome) -> Option<&NodePlan> {
    outcome.plan.as_ref()?.nodes.first()
}

fn check_variables(outcome: Outcome) -> Result<Outcome, Failure> {
    own_plan(&outcome).map_or(Ok(()), variables::check_node).map_err(Failure::no_verdict)?;
    Ok(outcome)
}

impl Job<'_> {
    /// Each rank looks for itself, which takes less than waiting for a sibling would.
    fn alone(&self, why: Alone) -> Result<Outcome, Failure> {
        let policy = self.args.policy.choices.policy()?;
        let source = self.args.node.source(&self.identity.node, self.scope.clone())?;
        let outcome = railcheck_planner::plan(&[&source.latest().inventory], &policy);
        let mut verdict = NodeVerdict { outcome, reports: true };
        verdict.outcome.job = self.args.flags().job;
        if self.identity.local_rank == 0 {
            self.announce(&verdict, "");
            why.note().into_iter().for_each(|note| (self.report)(&format!("railcheck: {note}\n")));
        }
        check_variables(verdict.outcome)
    }

    async fn as_first_rank(&self) -> Result<Outcome, Failure> {
        let deadline = Instant::now() + self.args.timeout;
        let result = meeting::meet(self).await;
        let siblings = self.identity.local_size.unwrap_or(1).saturating_sub(1) as usize;
        if siblings > 0 {
            let handout: Handout = match &result {
                Ok(outcome) => Ok(outcome.clone()),
                Err(failure) => Err((failure.exit, failure.message())),
            };
            let least = Instant::now() + SIBLINGS_PATIENCE;
            let starts = self.report_only || handout.as_ref().is_ok_and(|it| it.plan.is_some());
            let deadline = if starts { deadline.max(least) } else { least };
            match self.place().hand_out(&handout, siblings, deadline).await {
                Ok(0) => {}
                Ok(absent) => output::note(&format!("{absent} of this node's ranks never came")),
                Err(error) => {
                    output::note(&format!("cannot serve this node's other ranks: {error}"))
                }
            }
        }
        result
    }

    async fn as_sibling(&self) -> Result<Outcome, Failure> {
        let deadline = Instant::now() + self.args.timeout + SIBLINGS_PATIENCE;
        let handout = self.place().receive::<Handout>(self.identity.local_rank, deadline).await;
        match handout.context("local rank 0 did not hand it over").map_err(Failure::no_verdict)? {
            Ok(outcome) => check_variables(outcome),
            Err((exit, message)) => Err(Failure { exit, error: anyhow!(message) }),
        }
    }

    fn place(&self) -> Place {
        let Identity { job, node, node_rank, .. } = &self.identity;
        Place::new(&format!("{:?}", (job, node, node_rank, &self.args.rendezvous)))
    }

    /// One node speaks for the job. Another speaks only of a refusal, or of a fault of its own.
    fn announce(&self, verdict: &NodeVerdict, node: &str) {
        let outcome = &verdict.outcome;
        let loud = outcome.findings.iter().filter(|it| it.severity != Severity::Info);
        let is_named = loud.flat_map(|finding| &finding.nodes).any(|name| name == node);
        if verdict.reports && !railcheck_report::is_all_well(outcome) {
            (self.report)(&railcheck_report::report(outcome));
            if self.report_only {
                (self.report)("railcheck: --report-only, so the command starts unchanged\n");
            }
        } else if verdict.reports || outcome.plan.is_none() || is_named {
            (self.report)(&railcheck_report::one_line(outcome));
        }
    }
}

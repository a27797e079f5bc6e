//! `railcheck run`

use std::{env, ffi::OsString, os::unix::process::CommandExt, process::Command};

use clap::ArgMatches;
use railcheck_model::NodePlan;

use crate::{
    config::{self, Malformed},
    exit::{Exit, Failure},
    job::{self, JobArgs, Role, termination},
    output, signals,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Report, change nothing, and start the command whatever the verdict
    #[arg(long)]
    report_only: bool,
    /// The command and its arguments. Put -- before it
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    job: JobArgs,
}

pub(crate) fn main(args: Args) -> Result<Exit, Failure> {
    let tell = |failure: &Failure| {
        termination::leave_message(&format!("railcheck: {}", failure.message()))
    };
    run(args).inspect_err(tell)
}

/// Returns only if the command does not start.
fn run(args: Args) -> Result<Exit, Failure> {
    if let Some(variables) = job::pdsh::intercept(&args.job, &args.command, args.report_only) {
        return Err(exec(&args.command, Some(&variables)));
    }
    let role = if args.report_only { Role::ReportOnly } else { Role::Apply };
    let agreement = job::agree(&args.job, &args.command, role, &output::tell);
    if args.report_only {
        agreement
            .err()
            .filter(|failure| !failure.lets_the_job_start())
            .map(|failure| failure.report());
        return Err(exec(&args.command, None));
    }
    let agreement = match agreement {
        Err(failure) if failure.lets_the_job_start() => return Err(exec(&args.command, None)),
        agreement => agreement?,
    };
    let Some(own) = job::own_plan(&agreement.outcome) else {
        let report = railcheck_report::report(&agreement.outcome);
        termination::leave_message(&format!("railcheck: {report}"));
        return Ok(Exit::Refused);
    };
    Err(exec(&agreement.command, Some(own)))
}

/// Ends any command whose settings are malformed, except that `run --report-only` starts its own.
pub(crate) fn despite(malformed: Malformed, typed: Option<ArgMatches>) -> Result<Exit, Failure> {
    let command = typed.as_ref().and_then(|typed| {
        let run = typed.subcommand_matches("run")?;
        let reports_only =
            run.get_flag("report_only") || config::is_switched_on(typed, "run", "report-only");
        let words = run.get_many::<OsString>("command").filter(|_| reports_only)?;
        Some(words.cloned().collect::<Vec<_>>())
    });
    let command = match (malformed, command.or_else(after_report_only)) {
        (Malformed::Usage(help), _) if !help.use_stderr() => help.exit(),
        (Malformed::Usage(error), None) => error.exit(),
        (Malformed::File(error), None) => return Err(Failure::bad_input(error)),
        (Malformed::Usage(error), Some(command)) => {
            let _ = error.print();
            command
        }
        (Malformed::File(error), Some(command)) => {
            Failure::bad_input(error).report();
            command
        }
    };
    output::note("--report-only, so the command starts unchanged");
    Err(exec(&command, None))
}

/// The command of a `run --report-only ... --` that has a flag which nobody knows.
fn after_report_only() -> Option<Vec<OsString>> {
    let words: Vec<_> = env::args_os().collect();
    let (flags, command) = words.split_at(words.iter().position(|word| word == "--")? + 1);
    let has = |flag: &str| flags.iter().any(|word| word == flag);
    (has("run") && has("--report-only") && !command.is_empty()).then(|| command.into())
}

/// Returns only if the command cannot be run.
pub(crate) fn exec(words: &[OsString], plan: Option<&NodePlan>) -> Failure {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    if let Some(plan) = plan {
        for name in &plan.unset {
            command.env_remove(name.as_str());
        }
        command.envs(plan.env.iter().map(|(name, value)| (name.as_str(), value.as_str())));
    }
    signals::restore_for(&mut command);
    let error = anyhow::Error::from(command.exec());
    Failure::bad_input(error.context(format!("cannot run {}", words[0].display())))
}

//! `railcheck env`

use anyhow::anyhow;
use railcheck_model::{Env, FORMAT, NodePlan, Outcome, variables};
use serde_json::json;

use crate::{
    assignments::{self, Syntax},
    exit::{Exit, Failure},
    job::{self, JobArgs, Role},
    output, topology_file,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How to print the variables
    #[arg(long, default_value = "shell", ignore_case = true)]
    format: Format,
    /// Act as Slurm's TaskProlog: keep the user's settings, and say nothing if all is well. Implies
    /// --format slurm-prolog
    #[arg(long)]
    task_prolog: bool,
    /// What the TaskProlog does with a step that it cannot mend: warn, enforce (end it) or off
    #[arg(long, default_value = "warn", value_name = "MODE")]
    prolog: String,
    #[command(flatten)]
    job: JobArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Shell,
    Dotenv,
    /// Arguments for `docker run` and `podman run`
    Docker,
    SlurmProlog,
    Json,
}

pub(crate) fn main(args: Args) -> Result<Exit, Failure> {
    let (role, format) = match args.task_prolog {
        true => match prolog_role(&args.prolog)? {
            Some(role) => (role, Format::SlurmProlog),
            None => return Ok(Exit::Success),
        },
        false => (Role::Apply, args.format),
    };
    let report: &dyn Fn(&str) = match format {
        Format::SlurmProlog => &tell_through_slurm,
        _ => &output::tell,
    };
    let agreement = job::agree(&args.job, &[], role, report);
    let result = agreement.map(|agreement| agreement.outcome);
    let syntax = match format {
        Format::Json => return print_json(result),
        Format::Shell => Syntax::Shell,
        Format::Dotenv => Syntax::Dotenv,
        Format::Docker => Syntax::Docker,
        Format::SlurmProlog => Syntax::SlurmProlog,
    };
    let (own, exit) = match &result {
        Err(failure) if failure.lets_the_job_start() => (Some(&NodePlan::default()), Exit::Success),
        Err(_) => return result.map(|outcome| outcome.verdict.into()),
        Ok(outcome) => (job::own_plan(outcome), outcome.verdict.into()),
    };
    if let Some(own) = own {
        let env = if format == Format::Docker { &with_inherited(own) } else { &own.env };
        output::print(&assignments::write(env, &own.unset, syntax))?;
        if let (Format::Docker, Some(path)) = (format, own.env.get(topology_file::VARIABLE)) {
            output::print(&format!("--volume={path}:{path}:ro\n"))?;
        }
    }
    Ok(if role == Role::WarningProlog { Exit::Success } else { exit })
}

fn print_json(result: Result<Outcome, Failure>) -> Result<Exit, Failure> {
    match result {
        Err(failure) if failure.lets_the_job_start() => {
            let node =
                NodePlan { name: railcheck_discover::hostname().into(), ..NodePlan::default() };
            output::print_json(&json!({
                "format": FORMAT,
                "verdict": "unchecked",
                "error": failure.message(),
                "findings": [],
                "nodes": [node],
            }))?;
            Ok(Exit::Success)
        }
        result => output::print_json_result(result),
    }
}

/// A container inherits nothing, and the plan counts on the settings that it has left alone.
fn with_inherited(own: &NodePlan) -> Env {
    let inherited = std::env::vars_os().filter_map(|(name, value)| {
        let name = name.to_str().filter(|name| variables::is_relevant(name))?;
        (!own.unset.contains(&name.into())).then(|| (name.into(), value.to_string_lossy().into()))
    });
    inherited.chain(Env::clone(&own.env)).collect()
}

/// Read only by the prolog, since its variable stays set for the tasks' own `railcheck env`.
fn prolog_role(mode: &str) -> Result<Option<Role>, Failure> {
    match mode.trim().to_lowercase().as_str() {
        "warn" | "on" | "yes" | "true" | "1" => Ok(Some(Role::WarningProlog)),
        "enforce" => Ok(Some(Role::EnforcingProlog)),
        "off" | "no" | "false" | "0" => Ok(None),
        _ => Err(Failure::bad_input(anyhow!(
            "RAILCHECK_PROLOG is {mode:?}: expected warn, enforce or off"
        ))),
    }
}

/// A TaskProlog's stderr reaches nobody.
fn tell_through_slurm(report: &str) {
    let lines: String = report.lines().map(|line| format!("print {line}\n")).collect();
    let _ = output::print(&lines);
}

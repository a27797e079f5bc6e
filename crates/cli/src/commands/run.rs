//! `railcheck run`

use std::{ffi::OsString, os::unix::process::CommandExt, process::Command};

use crate::{
    exit::{Exit, Failure},
    job::{self, JobArgs, Role},
    output,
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
    let mut command = Command::new(&args.command[0]);
    let role = if args.report_only { Role::ReportOnly } else { Role::Apply };
    let agreement = job::agree(&args.job, &args.command, role, &output::tell);
    if args.report_only {
        agreement.err().map(|failure| failure.report());
        command.args(&args.command[1..]);
    } else {
        let agreement = agreement?;
        let Some(own) = job::own_plan(&agreement.outcome) else { return Ok(Exit::Refused) };
        command.args(&agreement.command[1..]);
        for name in &own.unset {
            command.env_remove(name.as_str());
        }
        command.envs(own.env.iter().map(|(name, value)| (name.as_str(), value.as_str())));
    }
    let error = anyhow::Error::from(command.exec());
    Err(Failure::bad_input(error.context(format!("cannot run {}", args.command[0].display()))))
}

//! `railcheck run`

use std::{ffi::OsString, os::unix::process::CommandExt, process::Command};

use crate::{
    exit::{Exit, Failure},
    job::{self, JobArgs},
    output,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Report, change nothing, and start the command whatever the verdict
    #[arg(long)]
    report_only: bool,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    job: JobArgs,
}

pub(crate) fn main(args: Args) -> Result<Exit, Failure> {
    let mut command = Command::new(&args.command[0]);
    command.args(&args.command[1..]);
    let agreement = job::agree(&args.job, &args.command, args.report_only, &output::tell);
    if args.report_only {
        agreement.err().map(|failure| failure.report());
    } else {
        let outcome = agreement?;
        let Some(own) = job::own_plan(&outcome) else { return Ok(Exit::Refused) };
        for name in &own.unset {
            command.env_remove(name.as_str());
        }
        command.envs(own.env.iter().map(|(name, value)| (name.as_str(), value.as_str())));
    }
    let error = anyhow::Error::from(command.exec());
    Err(Failure::bad_input(error.context(format!("cannot run {}", args.command[0].display()))))
}

//! `railcheck launch`

use std::{ffi::OsString, path::PathBuf, time::Duration};

use railcheck_model::Outcome;

use crate::{
    exit::{Exit, Failure},
    output,
    policy::LivePolicyArgs,
    runtime,
    ssh::{self, HostfileArgs, Request, SshArgs, Workplace},
    values,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The hosts, such as n1,n2 or ubuntu@gpu[01-04]. The first is the head [default: those of
    /// --hostfile, else of the Slurm, PBS or LSF allocation]
    #[arg(value_name = "HOSTLIST")]
    hosts: Vec<String>,
    /// What to run, once on each host
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    /// The folder to run it in [default: the one that you are in]
    #[arg(long, value_name = "FOLDER")]
    chdir: Option<PathBuf>,
    /// Give it this variable, with this value or with yours
    #[arg(short = 'x', long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    /// How long to wait for the verdict, once the hosts are reached
    #[arg(long, default_value = "5m", value_name = "TIME", value_parser = values::timeout)]
    timeout: Duration,
    /// Say why each port is used or not, and why each variable is set
    #[arg(short, long)]
    verbose: bool,
    #[command(flatten)]
    hostfile: HostfileArgs,
    #[command(flatten)]
    ssh: SshArgs,
    #[command(flatten)]
    policy: LivePolicyArgs,
}

pub(crate) fn main(args: Args) -> Result<Exit, Failure> {
    let workplace = Workplace::to_start(&args.command[0], args.chdir.as_deref(), &args.env);
    let request = Request {
        hosts: &args.hostfile.hosts(&args.hosts, "railcheck launch n1,n2 -- COMMAND")?,
        ssh: &args.ssh,
        command: &args.command,
        workplace: workplace.map_err(Failure::bad_input)?,
        policy: &args.policy,
        timeout: args.timeout,
    };
    let report = |outcome: &Outcome| output::tell_verdict(outcome, args.verbose);
    std::process::exit(runtime::block_on(ssh::launch(&request, report))?.into())
}

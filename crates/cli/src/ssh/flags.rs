//! The flags of the commands that reach hosts by ssh.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use railcheck_launcher::Surroundings;

use super::hosts::{self, Host};
use crate::{config::Given, exit::Failure, files, values};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Over ssh")]
pub(crate) struct SshArgs {
    /// ssh and its options, such as "ssh -p 2222 -i key.pem"
    #[arg(long, default_value = "ssh", value_name = "COMMAND", value_parser = command_line)]
    pub(super) ssh_command: CommandLine,
    /// How long a login may take, or a copy of railcheck may stall
    #[arg(long, default_value = "20s", value_name = "TIME", value_parser = values::timeout)]
    pub(super) connect_timeout: Duration,
    /// How long a connection may be silent before both of its ends stop the job
    #[arg(long, default_value = "2m", value_name = "TIME", value_parser = values::timeout)]
    pub(super) max_silence: Duration,
}

impl SshArgs {
    /// The defaults, with more options for ssh.
    pub(crate) fn with_options(options: &str) -> Result<Self> {
        let words = ["".into(), format!("--ssh-command=ssh {options}")];
        let flags = <Self as clap::Args>::augment_args(clap::Command::new(""));
        Ok(clap::FromArgMatches::from_arg_matches(&flags.try_get_matches_from(words)?)?)
    }
}

#[derive(Clone)]
pub(super) struct CommandLine(pub(super) Vec<String>);

fn command_line(text: &str) -> Result<CommandLine> {
    let words = shlex::split(text).context("has a quote that is not closed")?;
    Some(words).filter(|words| !words.is_empty()).map(CommandLine).context("names no program")
}

#[derive(clap::Args)]
pub(crate) struct HostfileArgs {
    #[command(flatten)]
    given: Given,
    /// Take the hosts from a file in MPI's or DeepSpeed's form, and reach them by ssh
    #[arg(long, value_name = "FILE", help_heading = "Over ssh")]
    pub(crate) hostfile: Option<PathBuf>,
}

impl HostfileArgs {
    /// Typed hosts come first, where the config file names a hostfile.
    pub(crate) fn hosts(&self, typed: &[String], example: &str) -> Result<Vec<Host>, Failure> {
        let of_allocation = || {
            let nodes = railcheck_launcher::allocation(&Surroundings::of_this_process(typed))?;
            let nodes = nodes.with_context(|| format!("name the hosts, as in: {example}"))?;
            hosts::parse_list(&nodes.join(","))
        };
        let hosts = match (typed, &self.hostfile) {
            ([], Some(path)) => read_hostfile(path),
            ([], None) => of_allocation(),
            _ if self.given.has("hostfile") => Err(anyhow!("give hosts or --hostfile, not both")),
            _ => hosts::parse_list(&typed.join(",")).context("the host list"),
        };
        hosts.map_err(Failure::bad_input)
    }
}

pub(crate) fn read_hostfile(path: &Path) -> Result<Vec<Host>> {
    files::read_small(path, hosts::parse_hostfile)
}

//! The `railcheck` command.

mod assignments;
mod commands;
mod config;
mod connection;
mod daemon;
mod exit;
mod files;
mod job;
mod keys;
mod node;
mod output;
mod pick;
mod policy;
mod query;
mod runtime;
mod signals;
mod ssh;
mod standard;
mod topology_file;
mod values;

use std::{path::PathBuf, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand};

use crate::exit::{Exit, Failure};

/// Makes every node of a distributed job agree on its networks before the job starts.
#[derive(Parser)]
#[command(version, after_help = AFTER_HELP)]
struct Cli {
    /// Defaults for flags, in TOML [default: /etc/railcheck/config.toml, if it exists]
    #[arg(long, global = true, value_name = "FILE", help_heading = "Configuration")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

const AFTER_HELP: &str = "\
Each flag also reads RAILCHECK_<FLAG>, then the config file.
Exit codes: 0 agreed, 3 refused, 4 no verdict could be had, 2 bad usage or input, 1 anything else.";

#[derive(Subcommand)]
enum Command {
    /// Agree with the job's other nodes, then become COMMAND with the plan's variables
    Run(commands::run::Args),
    /// Agree with the job's other nodes, then print the plan's variables
    Env(commands::env::Args),
    /// Reach hosts by ssh, agree on their networks, then run COMMAND on each
    Launch(commands::launch::Args),
    /// Give the verdict for nodes that run agents, or for hosts that ssh reaches
    Check(commands::check::Args),
    /// Give the verdict for saved inventories, without opening a socket
    Plan(commands::plan::Args),
    /// Show what this node has
    Inventory(commands::inventory::Args),
    /// Judge this node by its error counters, its PCIe links and a declared layout
    Health(commands::health::Args),
    /// Write the topology file for NCCL that a plan calls for, as `run` and `env` do themselves
    Topology(commands::topology::Args),
    /// Find the network fault in a job's log, or in pasted output of ibstat and the like
    Diagnose(commands::diagnose::Args),
    /// Say what a finding or an error message means, and how to mend it
    Explain(commands::explain::Args),
    /// Show the nodes that run agents, grouped by what differs
    Nodes(commands::nodes::Args),
    /// List stored verdicts, newest first
    Jobs(commands::jobs::Args),
    /// Show a job's stored verdict, or export the inventories behind it
    Show(commands::show::Args),
    /// Make a CA and certificates for a coordinator and its nodes, or revoke a node's
    Certs(commands::certs::Args),
    /// The service on each node: publishes its inventory and serves probes
    Agent(commands::agent::Args),
    /// The service on the head node: holds inventories and runs rendezvous
    Coordinator(commands::coordinator::Args),
    /// Write the man pages and shell completions
    #[command(hide = true)]
    Manuals(commands::manuals::Args),
}

/// A large job is millions of small allocations, at which glibc's allocator is slow.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let own_part = job::take_over().or_else(ssh::remote::take_over).or_else(job::pdsh::take_over);
    let result = own_part.unwrap_or_else(|| match config::parse::<Cli>() {
        Ok(cli) => dispatch(cli.command),
        Err(malformed) => commands::run::despite(malformed, config::unchecked::<Cli>()),
    });
    match result {
        Ok(exit) => exit.into(),
        Err(failure) => failure.report().into(),
    }
}

fn dispatch(command: Command) -> Result<Exit, Failure> {
    match command {
        Command::Run(args) => commands::run::main(args),
        Command::Env(args) => commands::env::main(args),
        Command::Launch(args) => commands::launch::main(args),
        Command::Check(args) => commands::check::main(args),
        Command::Plan(args) => commands::plan::main(args),
        Command::Inventory(args) => commands::inventory::main(args),
        Command::Diagnose(args) => commands::diagnose::main(args),
        Command::Topology(args) => commands::topology::main(args),
        Command::Health(args) => commands::health::main(args),
        Command::Explain(args) => commands::explain::main(args),
        Command::Nodes(args) => commands::nodes::main(args),
        Command::Jobs(args) => commands::jobs::main(args),
        Command::Show(args) => commands::show::main(args),
        Command::Certs(args) => commands::certs::main(args),
        Command::Agent(args) => commands::agent::main(args),
        Command::Coordinator(args) => commands::coordinator::main(args),
        Command::Manuals(args) => commands::manuals::main(args, Cli::command()),
    }
}

//! The `railcheck` command.

mod commands;
mod config;
mod exit;
mod files;
mod output;
mod policy;

use std::{path::PathBuf, process::ExitCode};

use clap::{Parser, Subcommand};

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
    /// Give the verdict for saved inventories, without opening a socket
    Plan(commands::plan::Args),
}

fn main() -> ExitCode {
    match config::parse::<Cli>().and_then(|cli| dispatch(cli.command)) {
        Ok(exit) => exit.into(),
        Err(failure) => failure.report().into(),
    }
}

fn dispatch(command: Command) -> Result<Exit, Failure> {
    match command {
        Command::Plan(args) => commands::plan::main(args),
    }
}

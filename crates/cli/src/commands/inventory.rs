//! `railcheck inventory`

use std::ffi::OsString;

use railcheck_discover::Scope;
use railcheck_launcher::{Flags, Surroundings};
use railcheck_model::Library;

use crate::{
    exit::{Exit, Failure},
    node::NameArgs,
    output::{self, Format},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    name: NameArgs,
    /// How to print it. `plan` reads json
    #[arg(long, default_value = "text", ignore_case = true)]
    format: Format,
    /// Look for the libraries that this command would load. It is not run
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub(crate) fn main(args: Args) -> Result<Exit, Failure> {
    // As a job of one, since only the launcher's name for the node is wanted.
    let alone = Flags { node_count: Some(1), ..Flags::default() };
    let identity =
        railcheck_launcher::identify(&Surroundings::of_this_process(&args.command), &alone);
    let usual =
        identity.map_or_else(|_| railcheck_discover::hostname().into(), |identity| identity.node);
    let libraries = if args.command.is_empty() { Library::ALL.into() } else { Vec::new() };
    let scope = Scope::Job { command: args.command, libraries };
    let mut inventory = railcheck_discover::discover(&args.name.or(&usual)?, &scope);
    railcheck_discover::add_cards(&mut inventory);
    railcheck_discover::add_counters(&mut inventory);
    match args.format {
        Format::Text => output::print(&railcheck_report::inventory(&inventory))?,
        Format::Json => output::print_json(&inventory)?,
    }
    Ok(Exit::Success)
}

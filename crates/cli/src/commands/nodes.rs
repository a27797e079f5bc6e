//! `railcheck nodes`

use std::time::{Duration, UNIX_EPOCH};

use railcheck_model::{FORMAT, Fleet, hostlist};
use serde::Serialize;

use crate::{
    exit::{Exit, Failure},
    output::{self, Format},
    query::QueryArgs,
    values,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Show only these nodes, such as gpu[01-04,17]. They are still compared with all
    #[arg(value_name = "HOSTLIST")]
    nodes: Vec<String>,
    /// Print only the host list of the odd nodes, and nothing if there are none
    #[arg(long)]
    odd: bool,
    /// List every change within this time, such as 2d
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    since: Option<Duration>,
    /// Drop the named nodes from the fleet, once they have been taken away. For administrators
    #[arg(long, requires = "nodes")]
    forget: bool,
    /// How to print the groups
    #[arg(long, default_value = "text", ignore_case = true)]
    format: Format,
    #[command(flatten)]
    query: QueryArgs,
}

#[derive(Serialize)]
struct Listing {
    format: u32,
    #[serde(flatten)]
    fleet: Fleet,
}

pub(crate) fn main(args: Args) -> Result<Exit, Failure> {
    let named = values::host_list(&args.nodes).map_err(Failure::bad_input)?;
    if args.forget {
        let nodes = args.nodes.join(",");
        args.query.ask(async |client, deadline| client.forget(&nodes, deadline).await)?;
        return Ok(Exit::Success);
    }
    let mut fleet =
        args.query.ask(async |client, deadline| client.fleet(args.since, deadline).await)?;
    named.inspect(|names| fleet.narrow_to(names));
    let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    match args.format {
        _ if args.odd && fleet.odd_nodes().next().is_none() => {}
        _ if args.odd => output::print(&(hostlist::fold(fleet.odd_nodes()) + "\n"))?,
        Format::Text if args.since.is_some() => {
            output::print(&railcheck_report::changes(&fleet.changes, now))?;
        }
        Format::Text => output::print(&railcheck_report::fleet(&fleet, now))?,
        Format::Json => output::print_json(&Listing { format: FORMAT, fleet })?,
    }
    Ok(Exit::Success)
}

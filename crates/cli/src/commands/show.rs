//! `railcheck show`

use railcheck_api::history::{PastRound, RoundQuery};
use railcheck_coordinator::Replay;
use railcheck_model::{Inventory, Text};
use serde::Serialize;

use crate::{
    exit::{Exit, Failure},
    output::{self, VerdictArgs, VerdictFormat},
    query::QueryArgs,
    values,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The job's id, as `railcheck jobs` lists it
    #[arg(value_name = "JOB", value_parser = values::job_id)]
    id: Text,
    /// Which of its rounds [default: the latest]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    round: Option<u64>,
    /// Whose job, for an administrator [default: your own, or for an administrator anyone's]
    #[arg(long, value_name = "USER")]
    user: Option<Text>,
    /// Print what the verdict rests on instead, as JSON from which `railcheck plan` gives it again
    #[arg(long)]
    export: bool,
    #[command(flatten)]
    output: VerdictArgs,
    #[command(flatten)]
    query: QueryArgs,
}

pub(crate) fn main(args: Args) -> Result<Exit, Failure> {
    let Args { id: job, round, user: principal, export, output, query } = args;
    let with_inventories = export || output.format == VerdictFormat::Html;
    let wanted = RoundQuery { job, round, principal, with_inventories, with_probes: export };
    let found = query.ask(async |client, deadline| client.round(&wanted, deadline).await);
    if export {
        output::print_json(&exported(found?))?;
        return Ok(Exit::Success);
    }
    let mut inventories = Vec::new();
    let outcome = found.map(|round| {
        inventories = round.inventories;
        round.outcome
    });
    output::print_verdict(outcome, &output, || Ok(inventories))
}

#[derive(Serialize)]
pub(super) struct Exported {
    #[serde(flatten)]
    inventory: Inventory,
    #[serde(skip_serializing_if = "Option::is_none")]
    replay: Option<Replay>,
}

/// The first inventory carries the rest, so that the export is still an array of inventories.
pub(super) fn exported(PastRound { outcome, inventories, probes }: PastRound) -> Vec<Exported> {
    let mut replay =
        Some(Replay::of(outcome, probes)).filter(|replay| *replay != Replay::default());
    inventories.into_iter().map(|inventory| Exported { inventory, replay: replay.take() }).collect()
}

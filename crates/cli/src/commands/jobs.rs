//! `railcheck jobs`

use std::time::UNIX_EPOCH;

use railcheck_api::{
    history::{RoundKind, RoundSummary},
    protocol::limits::ROUNDS_LISTED,
};
use railcheck_model::{FORMAT, Text, Transport, Verdict};
use serde::Serialize;

use crate::{
    exit::{Exit, Failure},
    output::{self, Format},
    query::QueryArgs,
    values,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// List only the rounds that this node was part of
    #[arg(long, value_name = "NAME", value_parser = values::node_name)]
    node: Option<Text>,
    /// The most rounds to list
    #[arg(long, default_value = "50", value_name = "N", value_parser = clap::value_parser!(u32).range(1..=ROUNDS_LISTED as i64))]
    limit: u32,
    /// How to print the list
    #[arg(long, default_value = "text", ignore_case = true)]
    format: Format,
    #[command(flatten)]
    query: QueryArgs,
}

#[derive(Serialize)]
struct Listing {
    format: u32,
    rounds: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    job: Text,
    round: u64,
    kind: &'static str,
    user: Text,
    decided_at: String,
    verdict: Verdict,
    node_count: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    transport: Option<Transport>,
    codes: Vec<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    nodes: Option<Text>,
}

pub(crate) fn main(args: Args) -> Result<Exit, Failure> {
    let node = args.node.as_deref();
    let rounds =
        args.query.ask(async |client, deadline| client.rounds(args.limit, node, deadline).await)?;
    let rounds: Vec<_> = rounds.into_iter().map(Row::from).collect();
    match args.format {
        Format::Json => output::print_json(&Listing { format: FORMAT, rounds })?,
        Format::Text if rounds.is_empty() => {
            let whose = node.map(|node| format!(" for {node}")).unwrap_or_default();
            output::print(&format!("no verdict is stored{whose}\n"))?;
        }
        Format::Text => output::print(&table(&rounds))?,
    }
    Ok(Exit::Success)
}

impl From<RoundSummary> for Row {
    fn from(round: RoundSummary) -> Self {
        Self {
            job: round.job,
            round: round.round,
            kind: if round.kind == RoundKind::Join { "join" } else { "check" },
            user: round.principal,
            decided_at: humantime::format_rfc3339_seconds(UNIX_EPOCH + round.decided_at)
                .to_string(),
            verdict: round.verdict,
            node_count: round.node_count,
            transport: round.transport,
            codes: round.codes,
            nodes: round.nodes,
        }
    }
}

fn table(rows: &[Row]) -> String {
    let header = ["JOB", "ROUND", "USER", "DECIDED", "NODES", "VERDICT", "FINDINGS"];
    let cells = rows.iter().map(|row| {
        let over =
            row.transport.map(|transport| format!(" on {}", transport.title())).unwrap_or_default();
        [
            row.job.to_string(),
            format!("{} {}", row.kind, row.round),
            row.user.to_string(),
            row.decided_at.clone(),
            row.node_count.to_string(),
            format!("{}{over}", row.verdict),
            row.codes.join(", "),
        ]
    });
    railcheck_report::table(header, cells)
}

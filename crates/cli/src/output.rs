//! Writing results.

use std::io::{self, BufWriter, Write};

use anyhow::{Context, Result};
use railcheck_model::Outcome;
use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
}

pub(crate) fn print_outcome(outcome: &Outcome, format: Format) -> Result<()> {
    match format {
        Format::Text => print(&format!("{}\n", outcome.verdict)),
        Format::Json => print_json(outcome),
    }
}

/// Prints to stdout, with its styles only on a terminal.
pub(crate) fn print(text: &str) -> Result<()> {
    written(anstream::stdout().write_all(text.as_bytes()))
}

pub(crate) fn print_json(value: &impl Serialize) -> Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    let json = serde_json::to_writer_pretty(&mut out, value).map_err(io::Error::from);
    written(json.and_then(|()| writeln!(out)).and_then(|()| out.flush()))
}

/// A reader that has seen enough, such as `head`, is no error.
fn written(result: io::Result<()>) -> Result<()> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other.context("cannot write to standard output"),
    }
}

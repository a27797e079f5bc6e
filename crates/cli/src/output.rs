//! Writing results.

use std::io::{self, BufWriter, Write};

use anyhow::{Context, Result};
use railcheck_model::{FORMAT, Inventory, Outcome};
use serde::Serialize;

use crate::exit::{Exit, Failure};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
}

/// How `plan`, `check` and `show` can print a verdict.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum VerdictFormat {
    Text,
    Json,
    Html,
}

#[derive(clap::Args)]
pub(crate) struct VerdictArgs {
    /// How to print the result
    #[arg(long, default_value = "text", ignore_case = true)]
    pub(crate) format: VerdictFormat,
    /// Say why each port is used or not, and why each variable is set
    #[arg(short, long)]
    pub(crate) verbose: bool,
}

/// `inventories` is asked only for a page, whose map needs them.
pub(crate) fn print_verdict<I: AsRef<[Inventory]>>(
    result: Result<Outcome, Failure>,
    args: &VerdictArgs,
    inventories: impl FnOnce() -> Result<I, Failure>,
) -> Result<Exit, Failure> {
    if args.format == VerdictFormat::Json {
        return print_json_result(result);
    }
    let outcome = result?;
    print(&match args.format {
        VerdictFormat::Html => {
            railcheck_report::html::verdict(&outcome, &Vec::from_iter(inventories()?.as_ref()))
        }
        _ if args.verbose => railcheck_report::report_with_reasons(&outcome),
        _ => railcheck_report::report_with_settings(&outcome),
    })?;
    Ok(outcome.verdict.into())
}

/// On stderr, where stdout holds something else.
pub(crate) fn tell_verdict(outcome: &Outcome, verbose: bool) {
    tell(&match railcheck_report::is_all_well(outcome) {
        _ if verbose => railcheck_report::report_with_reasons(outcome),
        true => railcheck_report::one_line(outcome),
        false => railcheck_report::report(outcome),
    });
}

/// Prints the result of a call, which includes the lack of a verdict.
pub(crate) fn print_json_result(result: Result<Outcome, Failure>) -> Result<Exit, Failure> {
    match result {
        Ok(outcome) => Ok(print_json(&outcome).map(|()| outcome.verdict.into())?),
        Err(failure) => {
            if failure.exit == Exit::NoVerdict {
                print_json(&NoVerdict { format: FORMAT, error: failure.message() })?;
            }
            Err(failure)
        }
    }
}

#[derive(Serialize)]
struct NoVerdict {
    format: u32,
    error: String,
}

/// Prints to stderr in one write, so that the lines of many ranks do not mix.
pub(crate) fn tell(text: &str) {
    let styled = anstream::AutoStream::choice(&io::stderr()) != anstream::ColorChoice::Never;
    let text = if styled { text.into() } else { anstream::adapter::strip_str(text).to_string() };
    let _ = io::stderr().write_all(text.as_bytes());
}

/// One line on stderr, of text that may have come from anywhere.
pub(crate) fn note(text: &str) {
    tell(&format!("railcheck: {}\n", railcheck_report::printable(text)));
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

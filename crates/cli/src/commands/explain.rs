//! `railcheck explain`

use railcheck_model::Code;

use crate::{
    exit::{Exit, Failure},
    output,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A finding's code, such as mixed-fabric [default: list them]
    code: Option<Code>,
}

pub(crate) fn main(args: Args) -> Result<Exit, Failure> {
    output::print(&args.code.map_or_else(railcheck_report::codes, railcheck_report::explain))?;
    Ok(Exit::Success)
}

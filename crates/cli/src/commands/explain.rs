//! `railcheck explain`

use anyhow::anyhow;
use railcheck_model::{Code, Misspelt};

use crate::{
    exit::{Exit, Failure},
    output,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A finding's code, such as mixed-fabric, or a library's error message [default: list the codes]
    #[arg(value_name = "CODE|MESSAGE")]
    words: Vec<String>,
}

pub(crate) fn main(args: Args) -> Result<Exit, Failure> {
    let text = args.words.join(" ");
    let explanation = match text.parse::<Code>() {
        _ if args.words.is_empty() => railcheck_report::codes(),
        Ok(code) => railcheck_report::explain(code),
        Err(misspelt) => of_message(&text, misspelt)?,
    };
    output::print(&explanation)?;
    Ok(Exit::Success)
}

fn of_message(message: &str, as_code: Misspelt) -> Result<String, Failure> {
    let diagnosis = railcheck_diagnose::explain(message);
    let causes = railcheck_report::likely_causes(&diagnosis);
    if let Some(first) = diagnosis.findings.first() {
        return Ok(format!("{causes}\n{}", railcheck_report::explain(first.finding.code)));
    }
    if !causes.is_empty() {
        return Ok(causes);
    }
    let codes = railcheck_report::codes_that_quote(message);
    if !codes.is_empty() {
        let sections = codes.into_iter().map(railcheck_report::explain).collect::<Vec<_>>();
        return Ok(format!("Such a message can come with:\n\n{}", sections.join("\n")));
    }
    Err(match message.trim().contains(' ') {
        false => Failure::bad_input(as_code),
        true => Failure {
            exit: Exit::NoVerdict,
            error: anyhow!(
                "no fault is known by that message; `railcheck diagnose FILE` reads the whole log"
            ),
        },
    })
}

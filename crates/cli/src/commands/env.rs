//! `railcheck env`

use railcheck_model::NodePlan;

use crate::{
    exit::{Exit, Failure},
    job::{self, JobArgs},
    output,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How to print the variables
    #[arg(long, default_value = "shell", ignore_case = true)]
    format: Format,
    #[command(flatten)]
    job: JobArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Shell,
    Dotenv,
    SlurmProlog,
    Json,
}

pub(crate) fn main(args: Args) -> Result<Exit, Failure> {
    let report: &dyn Fn(&str) = match args.format {
        Format::SlurmProlog => &tell_through_slurm,
        _ => &output::tell,
    };
    let agreement = job::agree(&args.job, &[], false, report);
    if args.format == Format::Json {
        return output::print_result(agreement, output::Format::Json);
    }
    let outcome = agreement?;
    if let Some(own) = job::own_plan(&outcome) {
        output::print(&variables(own, args.format))?;
    }
    Ok(outcome.verdict.into())
}

/// A TaskProlog's stderr reaches nobody.
fn tell_through_slurm(report: &str) {
    let lines: String = report.lines().map(|line| format!("print {line}\n")).collect();
    let _ = output::print(&lines);
}

fn variables(plan: &NodePlan, format: Format) -> String {
    let unset = plan.unset.iter().map(|name| match format {
        Format::Dotenv => format!("# unset {name}\n"),
        _ => format!("unset {name}\n"),
    });
    let set = plan.env.iter().map(|(name, value)| match format {
        Format::Dotenv => format!("{name}={}\n", quoted(value)),
        // Slurm takes the rest of the line as it stands, quotes included.
        Format::SlurmProlog => format!("export {name}={value}\n"),
        _ => format!("export {name}={}\n", always_quoted(value)),
    });
    unset.chain(set).collect()
}

/// Bare where it can be, since `docker --env-file` keeps quotes.
fn quoted(value: &str) -> String {
    let is_plain = value.chars().all(|c| c.is_ascii_alphanumeric() || "=,:._-/^+@".contains(c));
    if is_plain { value.into() } else { always_quoted(value) }
}

fn always_quoted(value: &str) -> String {
    format!("'{}'", value.replace('\'', r"'\''"))
}

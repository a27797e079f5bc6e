//! `railcheck health`

mod kubernetes;
mod slurm;
mod state;

use std::{
    fs::File,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::Context;
use railcheck_model::{FORMAT, Health, Inventory, StandingFault, Text};
use serde::Serialize;

use self::{kubernetes::KubernetesArgs, slurm::SlurmArgs};
use crate::{
    exit::{Exit, Failure},
    files,
    node::NameArgs,
    output::{self, Format},
    standard::StandardArgs,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Write this node's layout to a new file, or - for stdout, and judge nothing by it
    #[arg(long, value_name = "FILE", conflicts_with = "slurm")]
    save: Option<PathBuf>,
    #[command(flatten)]
    standard: StandardArgs,
    /// How to print the result
    #[arg(long, default_value = "text", ignore_case = true)]
    format: Format,
    /// Where the error counters are kept from one run to the next
    #[arg(long, default_value = "/run/railcheck-counters.json", value_name = "FILE")]
    counters_file: PathBuf,
    #[command(flatten)]
    name: NameArgs,
    /// Judge or save this saved inventory instead
    #[arg(long, value_name = "FILE")]
    inventory: Option<PathBuf>,
    #[command(flatten)]
    slurm: SlurmArgs,
    #[command(flatten)]
    kubernetes: KubernetesArgs,
}

#[derive(Serialize)]
struct Listing<'a> {
    format: u32,
    node: &'a Text,
    healthy: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    section: Option<&'a Text>,
    faults: &'a [StandingFault],
    notes: &'a [String],
}

pub(crate) fn main(args: Args) -> Result<Exit, Failure> {
    let result = judge(&args);
    if args.kubernetes.node_problem_detector { kubernetes::as_plugin(result) } else { result }
}

fn judge(args: &Args) -> Result<Exit, Failure> {
    if let Some(path) = &args.save {
        return save(path, &args.inventory()?, &args.standard);
    }
    let standard = args.standard.standard()?;
    let (mut inventory, mut notes) = (args.inventory()?, Vec::new());
    if args.inventory.is_none() {
        railcheck_discover::add_counters(&mut inventory);
        notes.extend(state::mark_rising(&mut inventory, &args.counters_file)?);
    }
    let health = railcheck_health::judge(&inventory, &standard.layout, &standard.exclude);
    notes.extend(unjudged(&inventory, &health, args.standard.layout.expect.as_deref()));
    let (node, section) = (&inventory.node, health.section.as_ref());
    let faults = railcheck_report::standing_faults(health.faults.iter().map(|fault| (node, fault)));
    let healthy = !health.is_sick();
    args.kubernetes.label(|| railcheck_health::rails(&inventory, &standard.exclude), healthy)?;
    match args.format {
        _ if args.kubernetes.node_problem_detector => {
            let line = railcheck_report::sickness(&faults).unwrap_or("healthy".into());
            output::print(&format!("{line}\n"))?;
        }
        Format::Text => output::print(&railcheck_report::health(node, &health, &notes))?,
        Format::Json => {
            let (faults, notes) = (&faults, &notes);
            output::print_json(&Listing { format: FORMAT, node, healthy, section, faults, notes })?;
        }
    }
    args.slurm.report(node, railcheck_report::sickness(&faults))?;
    Ok(if healthy { Exit::Success } else { Exit::Refused })
}

impl Args {
    fn inventory(&self) -> Result<Inventory, Failure> {
        if let Some(path) = &self.inventory {
            let saved = files::read_inventory(path, self.name.node.as_deref());
            let saved = saved.map_err(Failure::bad_input)?;
            return Ok(Inventory { node: self.name.or(&saved.node)?, ..saved });
        }
        let usual = self.slurm.node_name().unwrap_or_else(railcheck_discover::hostname);
        let mut inventory = railcheck_discover::links_alone(&self.name.or(&usual)?);
        railcheck_discover::add_cards(&mut inventory);
        Ok(inventory)
    }
}

/// What a healthy verdict does not vouch for.
fn unjudged(node: &Inventory, health: &Health, layout: Option<&Path>) -> Vec<String> {
    let why = match layout {
        Some(path) => format!("no section of {} names {}", path.display(), node.node),
        None => "no layout is declared (see --save and --expect)".into(),
    };
    let undeclared = format!("{why}, so a port that is absent, down or slow is no error");
    let gaps = node.gaps.iter().map(|gap| format!("could not read {}: {}", gap.what, gap.why));
    health.section.is_none().then_some(undeclared).into_iter().chain(gaps).collect()
}

fn save(path: &Path, node: &Inventory, standard: &StandardArgs) -> Result<Exit, Failure> {
    let text = railcheck_health::write_layout(node, &standard.exclude);
    if path == Path::new("-") {
        output::print(&text)?;
    } else {
        // One that is there holds an administrator's edits.
        let written = File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes()));
        written
            .with_context(|| format!("--save {}", path.display()))
            .map_err(Failure::bad_input)?;
    }
    let health = railcheck_health::judge(node, &Default::default(), &standard.exclude);
    let faults = health.faults.iter().map(|fault| (&node.node, fault));
    for finding in railcheck_report::health_findings(&railcheck_report::standing_faults(faults)) {
        output::note(&format!("this may not be a good node to go by: {}", finding.message));
    }
    Ok(Exit::Success)
}

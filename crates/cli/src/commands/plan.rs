//! `railcheck plan`

use std::path::PathBuf;

use anyhow::anyhow;
use railcheck_model::Policy;

use crate::{
    config::Given,
    exit::{Exit, Failure},
    files::{self, Saved},
    output::{self, VerdictArgs},
    policy::PolicyArgs,
    standard::LayoutArgs,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Files written by `railcheck inventory --format json` or `railcheck show --export`, folders of
    /// them, or - for stdin
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Of an exported verdict, ignore the policy, the probes and the absent nodes
    #[arg(long)]
    inventories_only: bool,
    #[command(flatten)]
    layout: LayoutArgs,
    #[command(flatten)]
    output: VerdictArgs,
    #[command(flatten)]
    given: Given,
    #[command(flatten)]
    policy: PolicyArgs,
}

pub(crate) fn main(args: Args) -> Result<Exit, Failure> {
    let policy = args.policy.policy()?;
    let standard = args.layout.standard()?;
    let Saved { inventories, mut replays } =
        files::read_saved(&args.files).map_err(Failure::bad_input)?;
    // Leaked, since freeing a large cluster piece by piece takes longer than exiting.
    let inventories = inventories.leak();
    let nodes = Vec::from_iter(&*inventories);
    let outcome = match replays.pop().filter(|_| !args.inventories_only) {
        None => railcheck_report::outcome(railcheck_planner::plan(&nodes, &policy)),
        Some(_) if !replays.is_empty() => {
            let cause = anyhow!(
                "these are exports of several verdicts: give one, or pass --inventories-only"
            );
            return Err(Failure::bad_input(cause));
        }
        Some(mut replay) => {
            replay.policy = overruled(replay.policy, policy, &args.given);
            replay.outcome(&nodes)
        }
    };
    let outcome = standard.add_to(outcome, &nodes);
    output::print_verdict(Ok(outcome), &args.output, || Ok(inventories))
}

fn overruled(stored: Policy, flags: Policy, given: &Given) -> Policy {
    macro_rules! choose {
        ($($field:ident by $flag:literal),+) => {
            Policy { $($field: if given.has($flag) { flags.$field } else { stored.$field }),+ }
        };
    }
    choose!(
        transport by "transport", min_rails by "min_rails", libs by "lib",
        lib_versions by "lib_version", include by "include", exclude by "exclude", deny by "deny",
        allow by "allow", probe by "probe", topology_files by "topology_files"
    )
}

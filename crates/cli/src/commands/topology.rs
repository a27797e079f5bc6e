//! `railcheck topology`

use std::ffi::OsString;

use railcheck_model::{NicGpus, NodePlan};

use crate::{
    exit::{Exit, Failure},
    output, topology_file,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The GPU that each device is to serve, as a plan gives it: mlx5_1=0,mlx5_0=1
    #[arg(long, value_name = "DEVICE=GPU,...", required_unless_present = "command")]
    nic_gpus: Option<NicGpus>,
    /// Become this command, with NCCL_TOPO_FILE set if it needs a file. Without one, print the file
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub(crate) fn main(args: Args) -> Result<Exit, Failure> {
    let text = args.nic_gpus.as_ref().map(topology_file::text).transpose();
    let text = text.map_err(Failure::bad_input)?;
    if args.command.is_empty() {
        output::print(&text.unwrap_or_default())?;
        return Ok(Exit::Success);
    }
    let path = text.as_deref().map(topology_file::store).transpose()?;
    let env = path.map(|path| (topology_file::VARIABLE.into(), path.to_string_lossy().into()));
    let plan = NodePlan { env: env.into_iter().collect(), ..NodePlan::default() };
    Err(super::run::exec(&args.command, Some(&plan)))
}

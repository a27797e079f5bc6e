//! The flags of `run` and `env`.

use std::time::Duration;

use clap::value_parser;
use railcheck_api::Address;
use railcheck_launcher::Flags;
use railcheck_model::{Text, limits};

use crate::{
    connection::{ConnectionArgs, TokenArgs},
    node::NodeArgs,
    policy::LivePolicyArgs,
    values,
};

#[derive(clap::Args)]
#[command(next_help_heading = "Job")]
pub(crate) struct JobArgs {
    /// The job's id, the same on every node [default: the launcher's]
    #[arg(long, value_name = "ID", value_parser = values::job_id)]
    job: Option<Text>,
    /// How many nodes the job has [default: the launcher's]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=limits::NODES as i64))]
    nnodes: Option<u32>,
    /// This node's place, from 0 [default: the launcher's]
    #[arg(long, value_name = "I")]
    node_rank: Option<u32>,
    /// Meet at node 0, which hosts a coordinator for this job [default: the launcher's first node]
    #[arg(long, value_name = "HOST[:PORT]", value_parser = values::rendezvous)]
    pub(super) rendezvous: Option<Address>,
    /// How long to wait for the other nodes [default: 30m, or torchrun's own wait if that is longer]
    #[arg(long, value_name = "TIME", value_parser = values::timeout)]
    pub(super) timeout: Option<Duration>,
    /// Say why each port of this node is used or not, and why each variable is set
    #[arg(short, long)]
    pub(super) verbose: bool,
    /// How long --report-only, or a TaskProlog that does not enforce, may wait for a verdict
    #[arg(long, default_value = "5s", value_name = "TIME", value_parser = values::timeout)]
    pub(super) max_delay: Duration,
    #[command(flatten)]
    pub(super) node: NodeArgs,
    #[command(flatten)]
    pub(super) connection: ConnectionArgs,
    #[command(flatten)]
    pub(super) token: TokenArgs,
    #[command(flatten)]
    pub(super) policy: LivePolicyArgs,
    /// Present on a host that `launch` or `check --ssh` has reached.
    #[arg(skip)]
    pub(super) launcher: Option<std::sync::Arc<super::launched::Launcher>>,
}

impl JobArgs {
    pub(super) fn flags(&self) -> Flags {
        Flags {
            job: self.job.clone(),
            node: self.node.name.node.clone(),
            node_count: self.nnodes,
            node_rank: self.node_rank,
            rendezvous: self.rendezvous.as_ref().map(|address| address.host.clone()),
            has_coordinator: !self.connection.coordinator.is_empty(),
            is_launched: self.launcher.is_some(),
        }
    }
}

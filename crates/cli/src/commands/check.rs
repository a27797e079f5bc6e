//! `railcheck check`

use std::time::Duration;

use anyhow::Context;
use railcheck_api::protocol::Check;
use railcheck_model::{Text, hostlist};

use crate::{
    connection::{ConnectionArgs, TokenArgs},
    exit::{Exit, Failure},
    output::{self, Format},
    policy::LivePolicyArgs,
    runtime, values,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The job's nodes, such as gpu[01-04,17]
    #[arg(required = true, value_name = "HOSTLIST")]
    nodes: Vec<String>,
    /// Store the verdict under this job id
    #[arg(long, value_name = "ID", value_parser = values::job_id)]
    job: Option<Text>,
    /// How long to wait for the verdict
    #[arg(long, default_value = "10s", value_name = "TIME", value_parser = values::timeout)]
    timeout: Duration,
    /// How to print the result
    #[arg(long, default_value = "text", ignore_case = true)]
    format: Format,
    #[command(flatten)]
    connection: ConnectionArgs,
    #[command(flatten)]
    token: TokenArgs,
    #[command(flatten)]
    policy: LivePolicyArgs,
}

pub(crate) fn main(args: Args) -> Result<Exit, Failure> {
    let nodes = args.nodes.join(",");
    hostlist::expand(&nodes).context("the host list").map_err(Failure::bad_input)?;
    let check = Check {
        nodes,
        policy: args.policy.choices.policy()?,
        job: args.job,
        nonce: Some(railcheck_agent::new_nonce()?),
        timeout: args.timeout,
        probe_timeout: args.policy.probe_timeout,
    };
    let client = args.connection.user_client(&args.token)?;
    let result = runtime::block_on(async {
        client.check(&check).await.map_err(|error| Failure::of_call("the coordinator", error))
    });
    output::print_result(result, args.format)
}

//! What the commands that only ask a coordinator something have in common.

use std::time::Duration;

use railcheck_api::client::{self, Client};
use tokio::time::Instant;

use crate::{
    connection::{ConnectionArgs, TokenArgs},
    exit::Failure,
    runtime, values,
};

#[derive(clap::Args)]
pub(crate) struct QueryArgs {
    /// How long to wait for the answer
    #[arg(long, default_value = "10s", value_name = "TIME", value_parser = values::timeout)]
    timeout: Duration,
    #[command(flatten)]
    connection: ConnectionArgs,
    #[command(flatten)]
    token: TokenArgs,
}

impl QueryArgs {
    pub(crate) fn ask<T>(
        &self,
        call: impl AsyncFnOnce(&Client, Instant) -> Result<T, client::Error>,
    ) -> Result<T, Failure> {
        let client = self.connection.user_client(&self.token)?;
        runtime::block_on(async {
            let answer = call(&client, Instant::now() + self.timeout).await;
            answer.map_err(|error| Failure::of_call("the coordinator", error))
        })
    }
}

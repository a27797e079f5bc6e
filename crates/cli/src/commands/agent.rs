//! `railcheck agent`

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, anyhow};
use railcheck_api::{client::Pace, protocol::new_nonce};
use railcheck_coordinator::BoundToken;
use railcheck_discover::{Changes, Scope};

use crate::{
    connection::{ConnectionArgs, IdentityArgs},
    daemon::{self, LogArgs, counters::CounterWatch},
    exit::{Exit, Failure},
    node::NodeArgs,
    runtime,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    node: NodeArgs,
    #[command(flatten)]
    log: LogArgs,
    #[command(flatten)]
    connection: ConnectionArgs,
    #[command(flatten)]
    identity: IdentityArgs,
    /// In place of --cert: this Kubernetes pod's token for the audience `railcheck`
    #[arg(long, value_name = "FILE")]
    service_account_token: Option<PathBuf>,
}

pub(crate) fn main(args: Args) -> Result<Exit, Failure> {
    args.log.start_logging();
    let mut client = args.connection.client(Pace::AGENT, args.identity.identity()?)?;
    if let Some(path) = args.service_account_token {
        if args.connection.authority().is_none() {
            return Err(Failure::bad_input(anyhow!(
                "--service-account-token needs TLS: pass --ca"
            )));
        }
        let token = BoundToken::new(path).map_err(Failure::bad_input)?;
        client = client.with_credential(Some(Box::new(token)));
    }
    let _ = railcheck_discover::raise_memlock();
    let changes = args.node.is_live().then(Changes::watch).transpose();
    let changes = changes.context("cannot watch this node's network for changes")?;
    let counters = Arc::new(CounterWatch::default());
    let watch = counters.clone();
    let source = args.node.source_by(&railcheck_discover::hostname(), move |name| {
        let mut inventory = railcheck_discover::discover(name, &Scope::Host);
        watch.add_health(&mut inventory);
        inventory
    })?;
    let instance = new_nonce()?;
    tracing::info!(node = %source.latest().inventory.node, "starting");
    runtime::block_on(daemon::until_stopped(async {
        if let Some(changes) = changes {
            tokio::spawn(counters.keep_reading(source.clone()));
            let source = source.clone();
            tokio::spawn(async move {
                loop {
                    changes.changed().await;
                    source.refresh().await;
                }
            });
        }
        let rejection = railcheck_agent::publish(&client, &source, instance).await;
        Failure::of_call("the coordinator", rejection)
    }))
}

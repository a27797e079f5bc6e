//! `railcheck coordinator`

mod access;
mod pages;
mod storage;

use std::net::ToSocketAddrs;

use anyhow::{Context, anyhow};
use railcheck_api::{Address, DEFAULT_PORT};
use railcheck_coordinator::{Access, Service};
use tokio::net::TcpListener;

use self::{access::AccessArgs, pages::PageArgs, storage::StorageArgs};
use crate::{
    daemon::{self, LogArgs},
    exit::{Exit, Failure},
    runtime,
    standard::StandardArgs,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// HOST[:PORT] to listen on [default: port 29617, on loopback alone without TLS or --insecure]
    #[arg(long, value_name = "ADDR")]
    listen: Option<Address>,
    #[command(flatten)]
    standard: StandardArgs,
    #[command(flatten)]
    pages: PageArgs,
    #[command(flatten)]
    log: LogArgs,
    #[command(flatten)]
    access: AccessArgs,
    #[command(flatten)]
    storage: StorageArgs,
}

pub(crate) fn main(args: Args) -> Result<Exit, Failure> {
    args.log.start_logging();
    railcheck_coordinator::raise_descriptor_limit();
    let access = args.access.access()?;
    let standard = args.standard.standard()?;
    let beyond_loopback = args.access.insecure || matches!(access, Access::Site(_));
    runtime::on_all_cores(async {
        let listener = bind(args.listen.as_ref(), beyond_loopback)?;
        let storage = args.storage.open(args.access.insecure)?;
        let service = Service::with_standard(access, standard).await;
        let address = listener.local_addr()?;
        let pages = args.pages.serve(service.clone())?;
        let serving = async {
            tokio::select! {
                biased;
                failure = storage.serve(&service) => failure,
                never = async {
                    tracing::info!("listening on {address}");
                    railcheck_coordinator::listen(listener, service.clone()).await
                } => match never {},
                never = pages => match never {},
            }
        };
        let ended = daemon::until_stopped(serving).await;
        service.stand_by().await;
        storage.close().await;
        ended
    })
}

fn bind(listen: Option<&Address>, beyond_loopback: bool) -> Result<TcpListener, Failure> {
    let loopback = Address { host: "127.0.0.1".into(), port: None };
    let Some(address) = listen.or((!beyond_loopback).then_some(&loopback)) else {
        let listener = railcheck_coordinator::bind_everywhere(DEFAULT_PORT);
        return Ok(listener.with_context(|| format!("cannot listen on port {DEFAULT_PORT}"))?);
    };
    if !beyond_loopback && !address.is_loopback() {
        return Err(Failure::bad_input(anyhow!(
            "--listen {address} is beyond loopback: pass --ca, --cert and --key, or --insecure"
        )));
    }
    let resolve =
        || (address.host.as_str(), address.port()).to_socket_addrs()?.next().context("no address");
    let first =
        resolve().with_context(|| format!("--listen {address}")).map_err(Failure::bad_input)?;
    Ok(railcheck_coordinator::bind(first).with_context(|| format!("cannot listen on {first}"))?)
}

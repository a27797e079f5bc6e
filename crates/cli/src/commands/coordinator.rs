//! `railcheck coordinator`

use std::{net::ToSocketAddrs, path::PathBuf, sync::Arc};

use anyhow::{Context, anyhow};
use railcheck_api::{Address, DEFAULT_PORT};
use railcheck_coordinator::{Access, Service, store::Memory};
use tokio::net::TcpListener;

use crate::{
    daemon::{self, LogArgs},
    exit::{Exit, Failure},
    runtime,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// HOST[:PORT] to listen on [default: port 29617, on loopback alone unless --insecure]
    #[arg(long, value_name = "ADDR")]
    listen: Option<Address>,
    /// Where verdicts are kept
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Listen beyond loopback in plain text, where anyone can speak for any node or user
    #[arg(long)]
    insecure: bool,
    #[command(flatten)]
    log: LogArgs,
}

pub(crate) fn main(args: Args) -> Result<Exit, Failure> {
    args.log.start_logging();
    railcheck_coordinator::raise_descriptor_limit();
    runtime::on_all_cores(async {
        let listener = bind(args.listen.as_ref(), args.insecure)?;
        let service = Service::new(Access::Open).await?;
        service.lead(Arc::new(Memory::default())).await;
        tracing::info!("listening on {}", listener.local_addr()?);
        let serving = async { match railcheck_coordinator::listen(listener, service).await {} };
        daemon::until_stopped(serving).await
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
            "--listen {address} is beyond loopback: pass --insecure to serve it in plain text"
        )));
    }
    let resolved = (address.host.as_str(), address.port()).to_socket_addrs();
    let first =
        resolved.map_err(anyhow::Error::from).and_then(|mut all| all.next().context("no address"));
    let first = first.with_context(|| format!("--listen {address}")).map_err(Failure::bad_input)?;
    Ok(railcheck_coordinator::bind(first).with_context(|| format!("cannot listen on {first}"))?)
}

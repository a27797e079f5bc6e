//! `--http`

use std::{
    convert::Infallible,
    net::{Ipv6Addr, SocketAddr},
    sync::Arc,
};

use anyhow::Context;
use railcheck_coordinator::Service;

use crate::values;

#[derive(clap::Args)]
pub(super) struct PageArgs {
    /// Serve a read-only page and /metrics: on loopback for a PORT, or at IP:PORT
    #[arg(long, value_name = "[IP:]PORT", value_parser = values::port_or_address)]
    http: Option<SocketAddr>,
}

impl PageArgs {
    /// Binds now, so that a port in use stops the start.
    pub(super) fn serve(
        &self,
        service: Arc<Service>,
    ) -> anyhow::Result<impl Future<Output = Infallible> + use<>> {
        let bind = |address: SocketAddr| {
            let listener = match address.ip() == Ipv6Addr::UNSPECIFIED {
                true => railcheck_coordinator::bind_everywhere(address.port()),
                false => railcheck_coordinator::bind(address),
            };
            let listener = listener.with_context(|| format!("--http {address}"))?;
            tracing::info!("pages at http://{}/", listener.local_addr()?);
            anyhow::Ok(listener)
        };
        let listener = self.http.map(bind).transpose()?;
        Ok(async move {
            match listener {
                Some(listener) => railcheck_coordinator::serve_pages(listener, service).await,
                None => std::future::pending().await,
            }
        })
    }
}

//! torchtune's `tune run`, which has torchrun's options and variables.

use std::net::SocketAddr;

use super::{Command, torchrun};
use crate::{
    options::{Grammar, Options},
    settlement::Settler,
    torchrun::Torchrun,
};

pub(super) const COMMAND: Command = Command { grammar: &GRAMMAR, settle, ..torchrun::COMMAND };

const GRAMMAR: Grammar = Grammar { commands: &["tune run"], ..crate::torchrun::GRAMMAR };

/// Without an endpoint, each node would meet only itself, whatever `--master-addr` says.
fn settle(options: &Options, settler: &mut Settler) {
    torchrun::settle(options, settler);
    let torchrun = Torchrun::of(options);
    if settler.spans_job && torchrun.option("rdzv_endpoint").is_none() {
        let port = torchrun.port().unwrap_or(torchrun.default_port());
        let endpoint = match (torchrun.host(), options.known("master_addr")) {
            (None, _) => SocketAddr::new(settler.head.address, settler.derived_port()).to_string(),
            (_, Some(host)) if !host.contains(':') => format!("{host}:{port}"),
            _ => return,
        };
        settler.set("PET_RDZV_ENDPOINT", endpoint);
    }
}

//! SGLang's server, with its own `--nnodes`.

use std::net::SocketAddr;

use railcheck_model::Library;

use super::{Command, Launch, split_port};
use crate::{
    Surroundings,
    options::{Grammar, Options},
    settlement::Settler,
};

pub(super) const COMMAND: Command = Command {
    grammar: &GRAMMAR,
    add_config: |options, around| options.add_config_named_by("config", around),
    read,
    settle,
};
pub(super) const SERVER: (Library, &Grammar) = (Library::Sglang, &GRAMMAR);

const GRAMMAR: Grammar = Grammar {
    commands: &["-m sglang.launch_server", "sglang serve"],
    switches: None,
    aliases: &[("nccl_init_addr", "dist_init_addr")],
    abbreviates: false,
};

fn read(options: &Options, _: &Surroundings) -> Option<Launch> {
    let (host, port) = options.get("dist_init_addr").map(split_port).unzip();
    let rank = options.get("node_rank").or(Some("0"));
    Some(Launch::placed("SGLang", options.get("nnodes"), rank, host, port.flatten()))
}

fn settle(options: &Options, settler: &mut Settler) {
    let address = SocketAddr::new(settler.head.address, settler.derived_port());
    settler.supply_place(options, ["dist-init-addr", "node-rank"], address.to_string());
}

//! `vllm serve`, with its own `--nnodes`.

use railcheck_model::Library;

use super::{Command, Launch};
use crate::{
    Surroundings,
    command::UNKNOWN,
    options::{Grammar, Options},
    settlement::Settler,
};

pub(super) const COMMAND: Command = Command {
    grammar: &GRAMMAR,
    add_config: |options, around| options.add_config_named_by("config", around),
    read,
    settle,
};
pub(super) const SERVER: (Library, &Grammar) = (Library::Vllm, &GRAMMAR);

const GRAMMAR: Grammar = Grammar {
    commands: &[
        "vllm serve",
        "-m vllm.entrypoints.openai.api_server",
        "-m vllm.entrypoints.cli.main serve",
    ],
    switches: None,
    aliases: &[("n", "nnodes"), ("r", "node_rank"), ("dpl", "data_parallel_size_local")],
    abbreviates: false,
};

/// Without `--nnodes`, it may still be the head of a Ray cluster, so it tells nothing.
fn read(options: &Options, _: &Surroundings) -> Option<Launch> {
    let local = options.known("data_parallel_size_local");
    let is_part =
        local.is_some() && local != options.known("data_parallel_size").or(options.known("dp"));
    let has_peers = is_part || options.has_any("headless");
    let nodes = options.get("nnodes").or(has_peers.then_some(UNKNOWN))?;
    let (rank, port) = (options.get("node_rank").or(Some("0")), options.get("master_port"));
    Some(Launch::placed(
        "vLLM",
        Some(nodes),
        rank,
        options.get("master_addr"),
        port.or(Some("29501")),
    ))
}

fn settle(options: &Options, settler: &mut Settler) {
    let address = settler.head.address.to_string();
    let rank = settler.supply_place(options, ["master-addr", "node-rank"], address);
    // Only the first node serves requests, unless a load balancer is to call each.
    let is_chosen = options
        .has_any("headless data_parallel_rank data_parallel_external_lb data_parallel_hybrid_lb");
    if rank > Some(0) && !is_chosen {
        settler.add_word(options, "--headless".into());
    }
}

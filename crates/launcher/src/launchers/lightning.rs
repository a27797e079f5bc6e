//! Lightning: a script that starts its node's other ranks itself, or `fabric run`.

use super::{Command, Launch, torch_variables};
use crate::{
    Surroundings,
    command::Call,
    options::{Grammar, Options},
    settlement::Settler,
};

pub(super) const COMMAND: Command =
    Command { grammar: &GRAMMAR, add_config: |_, _| {}, read, settle };

const NAME: &str = "Lightning";
const GRAMMAR: Grammar = Grammar {
    commands: &["fabric run", "lightning run model"],
    switches: None,
    aliases: &[],
    abbreviates: false,
};
const NODE_COUNTS: [&str; 3] = ["NNODES", "NUM_NODES", "NODE_COUNT"];

fn read(options: &Options, _: &Surroundings) -> Option<Launch> {
    let (rank, port) = (options.get("node_rank"), options.get("main_port"));
    let (nodes, host) = (options.get("num_nodes"), options.get("main_address"));
    Some(Launch::placed(NAME, nodes, rank.or(Some("0")), host, port.or(Some("29400"))))
}

fn settle(options: &Options, settler: &mut Settler) {
    settler.supply_place(options, ["main_address", "node_rank"], settler.head.address.to_string());
}

/// Lightning takes its size from the script's own code. Its manual has asked for the number of
/// nodes in `WORLD_SIZE`, and later for that of ranks.
pub(super) fn detect(call: &Call, _: &Surroundings) -> Option<Launch> {
    // With a local rank, the process is one of several on its node.
    let rank = call.variable("NODE_RANK").filter(|_| call.variable("LOCAL_RANK").is_none())?;
    let options = Options::read(&GRAMMAR, call, 1);
    let in_hydra = call.words().find_map(|word| word.strip_prefix("trainer.num_nodes="));
    let trainers = options.typed("trainer.num_nodes").or(in_hydra);
    let stated = trainers.or(NODE_COUNTS.iter().find_map(|name| call.variable(name)));
    let stated = stated.or(options.typed("num_nodes"));
    let host = call.variable("MASTER_ADDR");
    if stated.is_none() && (call.variable("RANK").is_some() || torch_variables::is_local(call)) {
        return None;
    }
    let nodes = stated.or(call.variable("WORLD_SIZE")).unwrap_or(crate::command::UNKNOWN);
    // Other frameworks take the same variables.
    let name = if trainers.is_some() { NAME } else { "PyTorch" };
    let launch = Launch::placed(name, Some(nodes), Some(rank), host, call.variable("MASTER_PORT"));
    Some(Launch { waits_at: launch.waits_at.filter(|_| trainers.is_some()), ..launch })
}

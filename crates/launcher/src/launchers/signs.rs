//! Signs that a job has other nodes, where no launcher that is known has left enough to find them.

use std::net::IpAddr;

use super::{Launch, is_same_host};
use crate::{
    Surroundings,
    command::Call,
    options::{Grammar, Options},
};

const COUNTS: [&str; 6] =
    ["NNODES", "NUM_NODES", "NODE_COUNT", "LWS_GROUP_SIZE", "SKYPILOT_NUM_NODES", "SM_HOST_COUNT"];
const COUNT_OPTIONS: [&str; 3] = ["nnodes", "num_machines", "trainer.num_nodes"];
const ANY_PROGRAM: Grammar =
    Grammar { commands: &[], switches: None, aliases: &[], abbreviates: false };

pub(super) fn detect(call: &Call, around: &Surroundings) -> Option<Launch> {
    let number = |name| call.variable(name)?.parse::<u32>().ok();
    let options = Options::read(&ANY_PROGRAM, call, 1);
    let typed = COUNT_OPTIONS.iter().filter_map(|name| options.typed(name)?.parse().ok());
    let counts_several =
        typed.chain(COUNTS.into_iter().filter_map(number)).next().map(|count| count > 1);
    let ranks = number("WORLD_SIZE").unwrap_or(1);
    // An address may well be this node's own.
    let names_another = |host: &str| {
        host.parse::<IpAddr>().is_err()
            && !["localhost", &around.hostname].iter().any(|own| is_same_host(host, own))
    };
    let has_peers = counts_several.unwrap_or(
        options.has_any("hostfile")
            || number("NODE_RANK").is_some_and(|rank| rank > 0)
            || number("LOCAL_WORLD_SIZE").is_some_and(|local| local < ranks)
            || ranks > 1 && call.variable("MASTER_ADDR").is_some_and(names_another),
    );
    (has_peers && !options.has_any("help"))
        .then(|| Launch::by("the command, which seems to have other nodes,"))
}

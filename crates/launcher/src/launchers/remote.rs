//! Launchers that start the job on other nodes, so that railcheck before them sees none of it.

use super::{Command, Launch};
use crate::{
    Surroundings,
    command::is_among,
    options::{Grammar, Options},
};

pub(super) const COMMAND: Command =
    Command { grammar: &GRAMMAR, add_config: |_, _| {}, read, settle: |_, _| {} };

pub(super) const GRAMMAR: Grammar = Grammar {
    commands: &["blaunch", "horovodrun", "mpiexec", "mpirun", "pbsdsh", "pdsh", "srun"],
    switches: None,
    aliases: &[("N", "nodes")],
    abbreviates: false,
};
const HOST_OPTIONS: &str = "H f host hostfile hosts machinefile";
const ALWAYS_ELSEWHERE: &str = "blaunch pbsdsh pdsh";

/// In an allocation, the scheduler's own variables show that there are other nodes.
fn read(options: &Options, _: &Surroundings) -> Option<Launch> {
    let program = options.call.program();
    let attached = options.call.words().find_map(|word| word.strip_prefix("-N"));
    let nodes = options.typed("nodes").or(attached).filter(|_| program == "srun");
    let mut hosts = HOST_OPTIONS.split(' ').filter_map(|name| options.typed(name));
    let is_elsewhere = match program {
        "srun" => nodes.is_some_and(|count| count != "1"),
        _ => is_among(ALWAYS_ELSEWHERE, program) || hosts.any(|hosts| !is_localhost(hosts)),
    };
    is_elsewhere.then(|| Launch::elsewhere(program))
}

fn is_localhost(hosts: &str) -> bool {
    hosts.split(',').all(|host| host.split(':').next() == Some("localhost"))
}

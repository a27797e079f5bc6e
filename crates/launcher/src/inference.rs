//! Finds a job where no launcher has started this process as one of several: in the command that
//! is about to run, and in variables that anyone may have set.
//!
//! Neither proves that the other nodes run railcheck, so such a job is never stopped or long held
//! for want of them.

use itertools::Itertools;

use crate::{
    Alone, Rendezvous, Surroundings,
    launchers::{CONVENTIONS, Launch, commands, signs_of_peers},
};

/// `outer` is what the launchers around this process have told.
pub(crate) fn infer(around: &Surroundings, outer: &Launch) -> Option<Launch> {
    let in_command = commands(around).map(|(_, _, launch)| launch).reduce(either);
    let in_variables = outer.leaves_job_open().then(|| in_variables(around)).flatten();
    let launch = match (in_command, in_variables) {
        (Some(own), Some(wider)) if own.alone.is_none() && own.node_count.is_none() => wider,
        (Some(own), Some(wider)) => own.within(wider),
        (None, None) if outer.alone == Some(Alone::NoLauncher) => signs_of_peers(around)?,
        (own, wider) => own.or(wider)?,
    };
    let launch = launch.within(outer.clone());
    Some(Launch { node: launch.node.or(outer.node.clone()), ..launch })
}

/// As the job's program gets them, so those of `env` and of a script count too.
fn in_variables(around: &Surroundings) -> Option<Launch> {
    let call = around.main_call();
    let found = CONVENTIONS.iter().filter_map(|detect| detect(call, around));
    found.reduce(Launch::within)
}

/// What holds whichever of a script's two launches is the job. One of a single node may be only
/// a step before it.
fn either(first: Launch, second: Launch) -> Launch {
    if first.is_one_node() || second.is_one_node() {
        return if first.is_one_node() { second } else { first };
    }
    fn shared<T: PartialEq>(first: Option<T>, second: Option<T>) -> Option<T> {
        [first, second].into_iter().all_equal_value().ok().flatten()
    }
    let node_rank = shared(first.node_rank, second.node_rank);
    let head = shared(first.head.clone(), second.head);
    let rendezvous = first.rendezvous.as_ref().and(head.as_ref());
    Launch {
        node_count: shared(first.node_count, second.node_count),
        node_rank,
        rendezvous: rendezvous.map(|host| Rendezvous::at(host, node_rank)),
        head,
        waits_at: shared(first.waits_at, second.waits_at),
        ..first
    }
}

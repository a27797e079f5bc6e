//! Commands that `railcheck launch` starts, with the same words on every host.

use crate::{
    Alone, Identity, Surroundings,
    launchers::{Launch, commands},
    options::Options,
    torchrun::Torchrun,
};

/// Why the command's own launcher would not make one job of the hosts, if that is certain.
pub fn misfit(around: &Surroundings, identity: &Identity) -> Option<String> {
    let (hosts, place) = identity.node_count.zip(identity.node_rank)?;
    // Its rank is replaced, whatever was typed.
    let is_torchrun = Torchrun::find(around).is_some_and(|torchrun| torchrun.is_typed());
    let mut certain = commands(around).filter(|(_, options, _)| !options.call.is_conditional);
    certain.find_map(|(_, options, launch)| {
        let name = launch.launcher.unwrap_or(options.call.program());
        if launch.alone == Some(Alone::Unidentified) {
            return Some(format!(
                "{name} starts the other nodes itself, so each host would start the whole job; \
                 use `railcheck run` with it, in place of `launch`"
            ));
        }
        if let Some(size) = other_size(&options, &launch, hosts) {
            return Some(format!(
                "the options of {name} make a job of {size}, and the hosts are {hosts}; {}",
                match launch.launcher {
                    Some("torchrun") => "leave out --nnodes and --standalone",
                    _ => "give it that number of nodes",
                }
            ));
        }
        let is_typed = ["node_rank", "machine_rank"].iter().any(|own| options.typed(own).is_some());
        let is_fixed = !is_torchrun && (is_typed || options.place().is_none());
        let rank = launch.node_rank.filter(|&rank| is_fixed && rank != place)?;
        let remedy = match options.place() {
            Some(_) => "leave the rank out",
            None => "have the script pass it $NODE_RANK and $MASTER_ADDR",
        };
        Some(format!("{name} would take node rank {rank}, and this host has {place}; {remedy}"))
    })
}

fn other_size(options: &Options, launch: &Launch, hosts: u32) -> Option<u32> {
    let size = match launch.node_range {
        _ if options.typed("standalone").is_some() => 1,
        Some((least, _)) => least.max(hosts),
        // Told of one machine, it leaves the size to torchrun's variables.
        None if launch.is_one_node() && launch.launcher == Some("accelerate") => hosts,
        None => launch.node_count?,
    };
    (size != hosts).then_some(size)
}

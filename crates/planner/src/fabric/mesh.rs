//! RoCE nodes cabled pairwise, with no switch.

use std::collections::BTreeMap;

use itertools::Itertools;
use railcheck_model::{Code, Transport};

use super::{
    Fabric, Member,
    ports::Ports,
    rails::{Own, line_up},
};
use crate::{components::Components, job::Job, libraries, note::Note, tally};

/// Where `fabrics` share no rail because the nodes form a mesh or a ring, puts that in their place.
pub(super) fn consider<'a>(job: &Job<'a>, ports: &'a Ports<'a>, fabrics: &mut Vec<Fabric<'a>>) {
    let Some((by_node, pairs)) = cables(job, ports) else { return };
    let rails = line_up(&by_node);
    let is_full = pairs == job.size() * (job.size() - 1) / 2;
    let everyone = job.all().collect_vec();
    let shape = if is_full { "pairwise" } else { "in a ring" };
    let cabled = format!("{} are cabled {shape} with no switch", job.who(&everyone));

    if !libraries::routes_by_subnet(job, &rails, !is_full) {
        let (problem, remedy) = if is_full {
            (
                "the job's libraries cannot choose a port by its peer",
                "use NCCL 2.30.7 or later, with subnets of one prefix length, or add a switch",
            )
        } else {
            (
                "some pairs share no cable",
                "add a switch, or, if the job talks only to neighbours, set NCCL_IB_SUBNET_AWARE_ROUTING=1 (NCCL 2.30.7 or later)",
            )
        };
        let note =
            Note::warning(Code::FabricSplit, everyone, format!("{cabled}, and {problem}"), remedy);
        fabrics.iter_mut().for_each(|fabric| fabric.shortage = vec![note.clone()]);
        return;
    }
    let ring = (!is_full).then(|| {
        let message = format!("{cabled}; traffic between nodes that share no cable will hang");
        Note::warning(Code::Switchless, everyone, message, "keep the ranks in cable order and use ring algorithms (NCCL_ALGO=Ring), or add a switch")
    });
    *fabrics = vec![Fabric {
        transport: Transport::Roce,
        rate: tally::commonest(by_node.iter().flatten().map(|it| it.rate())).unwrap_or_default(),
        is_switchless: true,
        expected: rails.len(),
        of_majority: rails.len(),
        shortage: Vec::new(),
        flaws: Vec::from_iter(ring),
        guesses: Vec::new(),
        rails,
    }];
}

/// Each node's ports that lead to exactly one other node, and how many pairs they join. `None`
/// unless they join the whole job, with as many on every node.
fn cables<'a>(job: &Job, ports: &'a Ports<'a>) -> Option<(Vec<Own<'a>>, usize)> {
    let mut networks: BTreeMap<u32, Vec<(usize, &Member)>> = BTreeMap::new();
    for (node, _, member) in ports.working() {
        member
            .network
            .into_iter()
            .for_each(|it| networks.entry(it).or_default().push((node, member)));
    }
    let mut by_node = vec![Own::new(); job.size()];
    let mut joined = Components::new(job.size());
    let mut pairs = Vec::new();
    for ends in networks.values() {
        if let [(a, near), (b, far)] = ends[..] {
            by_node[a].push(near);
            by_node[b].push(far);
            joined.join(a, b);
            pairs.push((a, b));
        }
    }
    let is_whole = job.size() > 2 && job.all().map(|node| joined.root(node)).all_equal();
    (is_whole && by_node.iter().map(Own::len).all_equal())
        .then(|| (by_node, pairs.into_iter().unique().count()))
}

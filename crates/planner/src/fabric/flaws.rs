//! What is wrong with rails that all nodes have.

use itertools::Itertools;
use railcheck_model::{Code, Inventory};

use super::{Fabric, Member, Rail, of_node, position, shortage};
use crate::{
    job::{Job, count_of},
    libraries,
    note::Note,
    tally,
};

pub(super) fn inspect(job: &Job, fabric: &mut Fabric) {
    let mut notes = Vec::new();
    if fabric.is_verbs() {
        notes.extend(leave_out_unequal_mtus(job, fabric));
        notes.extend(crossed(job, &fabric.rails));
        notes.extend(shared_subnets(job, &fabric.rails));
    }
    notes.extend(slow_links(job, fabric));
    notes.extend(unequal_gpudirect(job));
    fabric.flaws = notes;
}

fn leave_out_unequal_mtus(job: &Job, fabric: &mut Fabric) -> Option<Note> {
    let (even, uneven): (Vec<_>, Vec<_>) = fabric
        .rails
        .iter()
        .cloned()
        .partition(|rail| rail.iter().filter_map(|it| it.mtu()).all_equal());
    let mut rows = Vec::new();
    for rail in &uneven {
        let mtus = || job.all().filter_map(|node| Some((node, rail[node].mtu()?)));
        let largest_other = |node: usize| {
            tally::commonest(mtus().filter(|it| Some(it.1) != rail[node].mtu()).map(|it| it.1))
        };
        let odd = tally::odd_ones(mtus());
        let others: std::collections::BTreeMap<_, _> = odd
            .iter()
            .unique_by(|&&it| rail[it].mtu())
            .map(|&it| (rail[it].mtu(), largest_other(it)))
            .collect();
        rows.extend(odd.into_iter().map(|node| {
            let (member, mtu) = (&rail[node], rail[node].mtu());
            (
                node,
                format!(
                    "{} has RDMA MTU {} against {}",
                    member.name(),
                    mtu.unwrap_or(0),
                    others[&mtu].unwrap_or(0)
                ),
            )
        }));
    }
    let odd = rows.iter().map(|it| it.0).sorted().dedup().collect_vec();
    if odd.is_empty() {
        return None;
    }
    let outcome = if even.is_empty() {
        "older NCCL releases fail on that".into()
    } else {
        fabric.rails = even;
        format!("the job keeps {}", count_of(fabric.rails.len(), "rail"))
    };
    let message = format!(
        "the MTU differs on {} of {}; {outcome}",
        count_of(uneven.len(), "rail"),
        job.who(&odd)
    );
    let remedy = "set one MTU on every port of a rail (on RoCE: ip link set NAME mtu N, where 4200 or more gives 4096)";
    Some(Note::warning(Code::MtuMismatch, odd, message, remedy).seen(job, rows).costly())
}

fn beside_its_gpu(member: &Member) -> String {
    member.name() + &member.gpu().map(|gpu| format!(" (GPU {gpu})")).unwrap_or_default()
}

fn crossed(job: &Job, rails: &[Rail]) -> Option<Note> {
    let (odd, enumeration) = position::crossed(job, rails, libraries::enumerations(job))?;
    let usual = job.others(&odd).first().copied();
    let describe = |node: usize| {
        let model = usual.unwrap_or(if node == 0 { job.size() - 1 } else { 0 });
        let misplaced = position::misplaced(rails, node, model, enumeration)
            .into_iter()
            .take(4)
            .map(|(at, member)| {
                let network =
                    member.address().map(|it| format!(", {}", it.trunc())).unwrap_or_default();
                let peer = beside_its_gpu(rails[at][model]);
                format!(
                    "{} shares a rail with {}'s {peer}{network}",
                    beside_its_gpu(member),
                    job.name(model)
                )
            });
        Some(misplaced.format("; ").to_string())
            .filter(|it| !it.is_empty())
            .unwrap_or_else(|| format!("as {}", job.name(model)))
    };
    let message = match usual {
        Some(_) => format!(
            "{} isolated rails at other positions than the rest",
            job.who(&odd).verb("holds", "hold")
        ),
        None => format!("{} hold isolated rails at different positions", job.who(&odd)),
    };
    let remedy = "move the cables, and their addresses, so that each GPU position is on the same rail on every node";
    Some(
        Note::warning(Code::RailsCrossed, odd, message, remedy)
            .seen_on_each(job, describe)
            .costly(),
    )
}

fn slow_links(job: &Job, fabric: &Fabric) -> Option<Note> {
    let members = fabric.rails.iter().flat_map(|rail| rail.iter().copied().enumerate());
    let slow =
        members.filter(|(_, it)| it.rate() < fabric.rate && it.rate().mbps > 0).collect_vec();
    let odd = slow.iter().map(|it| it.0).sorted().dedup().collect_vec();
    let by_rate = slow.iter().map(|&(node, it)| ((node, it.rate()), it)).into_group_map();
    let rows = by_rate
        .into_iter()
        .sorted_by_key(|it| it.0)
        .map(|((node, rate), ports)| (node, format!("{} at {rate}", shortage::fold(&ports))));
    (!odd.is_empty()).then(|| {
        let message = format!(
            "{} a port below its rail's {}, which holds every node back",
            job.who(&odd).has(),
            fabric.rate
        );
        Note::warning(
            Code::LinkSlow,
            odd,
            message,
            "reseat or replace the cable, and check the switch port's speed",
        )
        .seen(job, rows)
    })
}

fn has_source_route(node: &Inventory, member: &Member) -> bool {
    member.gid.is_some_and(|(gid, interface, _)| {
        node.routes.iter().any(|it| {
            it.interface == interface.name
                && it.from.is_some_and(|from| from.contains(&gid.address()))
        })
    })
}

/// By default Linux answers ARP for any of its addresses on any NIC, and replies by one of them.
fn shared_subnets(job: &Job, rails: &[Rail]) -> Vec<Note> {
    let (mut flux, mut unrouted) = (Vec::new(), Vec::new());
    let sharing = job.each(|node| {
        let shares = |it: &&Member| {
            it.gid.is_some_and(|(_, interface, address)| {
                of_node(rails, node).filter_map(|it| it.gid).any(|(_, other, peer)| {
                    !std::ptr::eq(other, interface) && address.contains(&peer.addr())
                })
            })
        };
        of_node(rails, node).filter(shares).collect_vec()
    });
    for (node, sharing) in sharing.iter().enumerate() {
        let settings =
            || sharing.iter().map(|it| it.gid.and_then(|(_, interface, _)| interface.arp));
        let names = || {
            (
                node,
                format!(
                    "{} share a subnet",
                    sharing.iter().filter_map(|it| it.gid).map(|it| &it.1.name).join(", ")
                ),
            )
        };
        if settings().flatten().any(|arp| arp.ignore == 0 && !arp.filter) {
            flux.push(names());
        } else if settings().any(|arp| arp.is_none_or(|it| it.ignore == 0))
            && sharing.iter().filter(|it| !has_source_route(job.nodes[node], it)).count() > 1
        {
            unrouted.push(names());
        }
    }
    let faults = [
        (
            Code::ArpFlux,
            flux,
            "that answer ARP for each other, so RoCE traffic can reach the wrong one",
            "set net.ipv4.conf.all.arp_ignore=1 and arp_announce=2, and add a source rule for each NIC",
        ),
        (
            Code::RouteMismatch,
            unrouted,
            "without source routes, so replies leave by one of them",
            "give each NIC a table of its own: ip rule add from ADDRESS table N; ip route add SUBNET dev NAME table N",
        ),
    ];
    let found = faults.into_iter().filter(|(_, rows, ..)| !rows.is_empty());
    found
        .map(|(code, rows, problem, remedy)| {
            let odd = rows.iter().map(|it| it.0).collect_vec();
            let message = format!("{} several NICs in one subnet {problem}", job.who(&odd).has());
            Note::warning(code, odd, message, remedy).seen(job, rows)
        })
        .collect()
}

/// A missing module proves nothing alone, since dma-buf needs none. A difference is worth a look.
fn unequal_gpudirect(job: &Job) -> Option<Note> {
    let loaded = |node: usize| job.nodes[node].context.peer_memory;
    let odd = job.those(|node| loaded(node) == Some(false));
    (!odd.is_empty() && job.all().any(|node| loaded(node) == Some(true))).then(|| {
        let subject = job.who(&odd).verb("lacks", "lack");
        let message = format!("{subject} the GPUDirect peer-memory module that other nodes have; without dma-buf, data goes through host memory");
        Note::warning(Code::LibraryMismatch, odd, message, "load the module there (modprobe nvidia-peermem)")
    })
}

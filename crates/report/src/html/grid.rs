//! Lays every node's RDMA ports out in columns, and tells which of them are at fault.
//!
//! A port is marked only on a node that is blamed for such a fault, so that the picture never
//! raises an alarm that the findings do not.

use std::{cmp::Reverse, collections::BTreeMap};

use itertools::Itertools;
use railcheck_model::{Code, Device, Inventory, Link, NodePlan, Port, PortState, Rate, Text};

use crate::phrase;

/// One node, and what is known against it.
pub(super) struct Subject<'a> {
    pub inventory: &'a Inventory,
    pub planned: Option<&'a NodePlan>,
    pub codes: Vec<Code>,
}

/// The gravest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Mark {
    Down,
    Crossed,
    Slow,
    /// Any other fault.
    Flawed,
    Sound,
    /// Not in the plan, or not there, through no fault of this node.
    Unused,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Cell {
    pub mark: Mark,
    pub text: String,
}

pub(super) struct Grid {
    /// Each column's heading, and the line under it.
    pub headings: Vec<(Text, String)>,
    /// A row for each subject, in their order.
    pub rows: Vec<Vec<Cell>>,
}

/// A kind of port, its GPU, and its place among the ports that share those two.
type Slot = (Link, Option<u16>, usize);

#[derive(Clone, Copy)]
struct Placed<'a> {
    device: &'a Device,
    port: &'a Port,
    /// Its place among the plan's rails.
    rail: Option<usize>,
    /// What tells networks apart where no plan does: a subnet manager, or an address's rank.
    network: Option<u32>,
}

/// What most nodes have in a column.
struct Usual {
    is_active: bool,
    rate: Option<Rate>,
    mtu: Option<u32>,
    rail: Option<usize>,
    network: Option<u32>,
}

fn commonest<T: Ord>(values: impl Iterator<Item = T>) -> Option<T> {
    let counted = values.sorted().dedup_with_count().collect_vec();
    counted.into_iter().min_by_key(|(count, _)| Reverse(*count)).map(|(_, value)| value)
}

pub(super) fn lay_out(subjects: &[Subject<'_>]) -> Grid {
    let layouts = subjects.iter().map(|it| names_and_slots(it.inventory));
    let layout = commonest(layouts).unwrap_or_default();
    let nodes = subjects.iter().map(|subject| place(subject, &layout)).collect_vec();
    let slots = nodes.iter().flat_map(BTreeMap::keys).copied().unique();
    let mut grid = Grid { headings: Vec::new(), rows: vec![Vec::new(); subjects.len()] };
    for slot in slots.sorted_by_key(|&(link, gpu, place)| (gpu.is_none(), link, gpu, place)) {
        let column = || nodes.iter().filter_map(|node| node.get(&slot));
        let active = || column().filter(|it| it.port.state == PortState::Active);
        let usual = Usual {
            is_active: active().count() * 2 >= nodes.len(),
            rate: commonest(active().map(|it| Reverse(it.port.rate))).and_then(|it| it.0),
            mtu: commonest(active().map(|it| Reverse(it.port.mtu))).and_then(|it| it.0),
            rail: commonest(active().map(|it| it.rail)).flatten(),
            network: commonest(active().map(|it| it.network)).flatten(),
        };
        let name = commonest(column().map(|it| phrase::port(it.device, it.port)));
        let gpu = slot.1.map(|gpu| format!(", GPU {gpu}")).unwrap_or_default();
        grid.headings.push((name.unwrap_or_default(), format!("{}{gpu}", slot.0.title())));
        for ((subject, node), row) in subjects.iter().zip(&nodes).zip(&mut grid.rows) {
            row.push(cell(subject, node.get(&slot), &usual));
        }
    }
    grid
}

fn names_and_slots(inventory: &Inventory) -> Vec<(Text, Slot)> {
    let mut taken: BTreeMap<_, usize> = BTreeMap::new();
    let slot = |(device, port): (&Device, &Port)| {
        let count = taken.entry((port.link, device.gpu)).or_default();
        *count += 1;
        (phrase::port(device, port), (port.link, device.gpu, *count))
    };
    inventory.ports().map(slot).collect()
}

/// A node that lacks some of the usual devices keeps the others in their usual columns.
fn place<'a>(subject: &Subject<'a>, usual: &[(Text, Slot)]) -> BTreeMap<Slot, Placed<'a>> {
    let own = names_and_slots(subject.inventory);
    let by_name = |(name, slot): &(Text, Slot)| {
        let found =
            usual.iter().find(|(it, usual)| it == name && (usual.0, usual.1) == (slot.0, slot.1));
        found.map(|(_, slot)| *slot)
    };
    let named: Option<Vec<_>> = own.iter().map(by_name).collect();
    let slots = named.filter(|_| own.len() < usual.len());
    let slots = slots.unwrap_or_else(|| own.iter().map(|(_, slot)| *slot).collect());
    let addresses =
        subject.inventory.ports().filter_map(|(_, it)| address(it)).sorted().collect_vec();
    let placed = subject.inventory.ports().map(|(device, port)| {
        let mut rails = subject.planned.iter().flat_map(|planned| &planned.rails);
        let rail = rails.position(|it| it.device == device.name && it.port == port.port);
        let rank = address(port).map(|own| addresses.partition_point(|it| *it < own) as u32);
        Placed { device, port, rail, network: rank.or(port.sm_lid) }
    });
    slots.into_iter().zip(placed).collect()
}

fn address(port: &Port) -> Option<std::net::Ipv6Addr> {
    let gids = port.gids.iter().rev().filter(|_| port.link == Link::Roce);
    gids.map(|gid| gid.gid).find(|gid| !gid.is_unicast_link_local())
}

fn cell(subject: &Subject<'_>, placed: Option<&Placed<'_>>, usual: &Usual) -> Cell {
    let is_blamed = |code| subject.codes.contains(&code);
    let lacks = usual.is_active && (is_blamed(Code::RailMissing) || is_blamed(Code::MixedFabric));
    let lost = if lacks { Mark::Down } else { Mark::Unused };
    let cell = |mark, text: &str| Cell { mark, text: text.into() };
    let Some(&Placed { device, port, rail, network }) = placed else { return cell(lost, "absent") };
    if port.state != PortState::Active {
        return cell(lost, port.state.as_str());
    }
    let rate = port.rate.map_or("up".into(), |rate| rate.gbps().to_string());
    let is_elsewhere = match rail.or(usual.rail) {
        Some(_) => rail != usual.rail,
        None => network != usual.network,
    };
    let is_planned = subject.planned.is_none() || rail.is_some();
    if device.unusable.is_some() {
        cell(if is_blamed(Code::RdmaUnusable) { Mark::Down } else { Mark::Unused }, "unusable")
    } else if port.link == Link::Roce && address(port).is_none() {
        cell(if is_blamed(Code::GidUnusable) { Mark::Down } else { lost }, "no address")
    } else if is_blamed(Code::RailsCrossed) && is_elsewhere {
        cell(Mark::Crossed, "crossed")
    } else if is_blamed(Code::LinkSlow) && port.rate < usual.rate {
        cell(Mark::Slow, &rate)
    } else if is_blamed(Code::MtuMismatch) && port.mtu != usual.mtu {
        cell(Mark::Flawed, &format!("mtu {}", port.mtu.unwrap_or(0)))
    } else if is_blamed(Code::FabricSplit) && port.sm_lid.is_some() && network != usual.network {
        cell(Mark::Flawed, "other fabric")
    } else {
        cell(if is_planned { Mark::Sound } else { Mark::Unused }, &rate)
    }
}

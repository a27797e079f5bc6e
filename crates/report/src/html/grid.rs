//! Lays every node's RDMA ports out in columns, and marks each as the verdict's reasons say.
//!
//! Without reasons, only a port that is down or absent is marked, and only on a node that is
//! known to be odd, so that the picture never raises an alarm that the text does not.

use std::{cmp::Reverse, collections::BTreeMap};

use itertools::Itertools;
use railcheck_model::{
    Device, Flaw, Inventory, Link, Port, PortState, PortUse, Rate, Reasons, Text, Unused,
};

use crate::reasons::wording;

/// One node, and what is known of it.
pub(super) struct Subject<'a> {
    pub inventory: &'a Inventory,
    pub reasons: Option<&'a Reasons>,
    /// What is wrong with the node in a word or two, or nothing.
    pub note: String,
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
    /// The reason in full.
    pub title: Option<String>,
}

pub(super) struct Grid {
    /// Each column's heading, and the line under it.
    pub headings: Vec<(Text, String)>,
    /// A row for each subject, in their order.
    pub rows: Vec<Vec<Cell>>,
}

/// A kind of port, its GPU, and its place among the ports that share those two.
type Slot = (Link, Option<u16>, usize);

struct Column {
    slot: Slot,
    is_mostly_active: bool,
}

type Placed<'a> = BTreeMap<Slot, (&'a Device, &'a Port)>;

fn commonest<T: Ord>(values: impl Iterator<Item = T>) -> Option<T> {
    let counted = values.sorted().dedup_with_count().collect_vec();
    counted.into_iter().min_by_key(|(count, _)| Reverse(*count)).map(|(_, value)| value)
}

pub(super) fn lay_out(subjects: &[Subject<'_>]) -> Grid {
    let layouts = subjects.iter().map(|subject| names_and_slots(subject.inventory));
    let layout = commonest(layouts).unwrap_or_default();
    let nodes = subjects.iter().map(|subject| place(subject.inventory, &layout)).collect_vec();
    let slots = nodes.iter().flat_map(BTreeMap::keys).copied().unique();
    let (mut headings, mut columns) = (Vec::new(), Vec::new());
    for slot in slots.sorted_by_key(|&(link, gpu, place)| (gpu.is_none(), link, gpu, place)) {
        let ports = || nodes.iter().filter_map(|node| node.get(&slot));
        let name = commonest(ports().map(|(device, port)| device.port_name(port)));
        let gpu = slot.1.map(|gpu| format!(", GPU {gpu}")).unwrap_or_default();
        headings.push((name.unwrap_or_default(), format!("{}{gpu}", slot.0.title())));
        let active = ports().filter(|(_, port)| port.state == PortState::Active).count();
        columns.push(Column { slot, is_mostly_active: active * 2 >= nodes.len() });
    }
    let rows = subjects.iter().zip(&nodes).map(|(subject, node)| row(subject, node, &columns));
    Grid { headings, rows: rows.collect() }
}

fn names_and_slots(inventory: &Inventory) -> Vec<(Text, Slot)> {
    let mut taken: BTreeMap<_, usize> = BTreeMap::new();
    let slot = |(device, port): (&Device, &Port)| {
        let count = taken.entry((port.link, device.gpu)).or_default();
        *count += 1;
        (device.port_name(port), (port.link, device.gpu, *count))
    };
    inventory.ports().map(slot).collect()
}

/// A node that lacks some of the usual devices keeps the others in their usual columns.
fn place<'a>(inventory: &'a Inventory, usual: &[(Text, Slot)]) -> Placed<'a> {
    let own = names_and_slots(inventory);
    let by_name = |(name, slot): &(Text, Slot)| {
        let found = usual
            .iter()
            .find(|(other, usual)| other == name && (usual.0, usual.1) == (slot.0, slot.1));
        found.map(|(_, slot)| *slot)
    };
    let named: Option<Vec<_>> = own.iter().map(by_name).collect();
    let slots = named.filter(|_| own.len() < usual.len());
    let slots = slots.unwrap_or_else(|| own.iter().map(|(_, slot)| *slot).collect());
    slots.into_iter().zip(inventory.ports()).collect()
}

fn row(subject: &Subject<'_>, node: &Placed<'_>, columns: &[Column]) -> Vec<Cell> {
    // The reasons count the missing devices, which are taken to be those that most nodes have.
    let gaps = columns.iter().filter(|column| !node.contains_key(&column.slot));
    let missing = gaps.sorted_by_key(|column| !column.is_mostly_active).map(|column| column.slot);
    let missing = missing.take(subject.reasons.map_or(0, |own| own.absent_ports)).collect_vec();
    let cell = |column: &Column| {
        let is_lost = match subject.reasons {
            Some(_) => missing.contains(&column.slot),
            None => column.is_mostly_active && !subject.note.is_empty(),
        };
        let idle = if is_lost { Mark::Down } else { Mark::Unused };
        let plain = |mark, text| Cell { mark, text, title: None };
        let Some((device, port)) = node.get(&column.slot) else {
            return plain(idle, "absent".into());
        };
        let mut uses = subject.reasons.iter().flat_map(|own| &own.ports);
        match uses.find(|used| used.device == device.name && used.port == port.port) {
            Some(used) => explained(used, port),
            None if port.state != PortState::Active => plain(idle, port.state.to_string()),
            None if device.unusable.is_some() => plain(idle, Unused::CannotOpen.to_string()),
            None => plain(Mark::Sound, gbps(port.rate)),
        }
    };
    columns.iter().map(cell).collect()
}

fn explained(used: &PortUse, port: &Port) -> Cell {
    let use_or_rate = || used.unused.map_or_else(|| gbps(used.rate), |why| why.to_string());
    let (mark, text) = match used.flaw {
        Some(Flaw::Lost) => (Mark::Down, use_or_rate()),
        Some(Flaw::Crossed) => (Mark::Crossed, "crossed".into()),
        Some(Flaw::Slow) => (Mark::Slow, gbps(used.rate)),
        Some(Flaw::Mtu) => {
            (Mark::Flawed, port.mtu.map_or("mtu".into(), |mtu| format!("mtu {mtu}")))
        }
        Some(Flaw::Other) => (Mark::Flawed, use_or_rate()),
        None if used.rail.is_none() && used.libraries.is_empty() => (Mark::Unused, use_or_rate()),
        None => (Mark::Sound, gbps(used.rate)),
    };
    let title = format!("{}: {}", wording::kind(used), wording::port(used).join("; "));
    Cell { mark, text, title: Some(title) }
}

fn gbps(rate: Option<Rate>) -> String {
    rate.map_or("up".into(), |rate| rate.gbps().to_string())
}

//! A row for each RDMA port of a node.

use railcheck_model::{
    Device, Interface, InterfaceKind, Inventory, Link, Port, PortState, Rate, Unused,
};
use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::{
    infiniband,
    probed::ProbedNode,
    roce::{self, RoceNetworks},
    routes::{InterfaceNames, Routes},
    shape::{NetworkId, Origin, PortRow, Shape, can_be_listed},
};

/// The kernel's default limit, too low for any collective library's buffers.
const TOO_LITTLE_MEMLOCK: u64 = 8 << 20;
/// What older kernels' `bnxt_re` claims, whatever the link's speed.
const BNXT_RATE: Rate = Rate { mbps: 100_000 };

pub(super) fn rows<'a>(
    (place, node, routes): (usize, &'a Inventory, &Routes),
    networks: &RoceNetworks,
    probed: Option<&ProbedNode>,
) -> Vec<PortRow<'a>> {
    let mut rows: Vec<PortRow> = Vec::with_capacity(node.rdma.len());
    let (names, of_node) = (InterfaceNames::of(node), networks.of_node(place));
    for (device, port) in node.ports() {
        let addresses = match port.link {
            Link::Roce => networks.addresses(&of_node, roce::gids(port, &names)),
            _ => smallvec![infiniband::address(port)],
        };
        let homes = addresses.iter().filter_map(|own| Some((own.origin, own.home?.interface)));
        let carrier = homes.min().map(|(_, interface)| interface).or_else(|| {
            let first = port.gids.first().filter(|_| port.link == Link::Roce)?;
            names.place(first.interface.as_ref()?)
        });
        let interface = carrier.map(|carrier| &node.interfaces[carrier]);
        let is_neighbour =
            |row: &&PortRow| row.device.gpu == device.gpu && row.port.link == port.link;
        let mut row = PortRow {
            device,
            port,
            rate: rate(device, port, interface),
            mtu: port.mtu.or(interface.map(roce_mtu)),
            ordinal: rows.iter().filter(is_neighbour).count(),
            fault: fault(node, device, port),
            has_loose_arp: carrier.zip(interface.and_then(|own| own.arp)).is_some_and(
                |(at, arp)| arp.ignore == 0 && !(arp.filter && routes.has_source_rule(at)),
            ),
            addresses,
        };
        probed.into_iter().for_each(|probed| overrule(&mut row, probed));
        rows.push(row);
    }
    roce::trust_unconfigured_gids(&mut rows);
    rows
}

/// A node that has lost a card would otherwise seem to have each later port one place earlier.
pub(super) fn keep_ordinals_of_absent_cards(shapes: &mut [Shape<'_>]) {
    let Some(fullest) = shapes.iter().max_by_key(|shape| (shape.ports.len(), shape.size())) else {
        return;
    };
    let key = |row: &PortRow<'_>| {
        Some((row.device.pci.clone()?, row.device.gpu, row.port.port, row.port.link))
    };
    let ordinals: FxHashMap<_, _> =
        fullest.ports.iter().filter_map(|row| Some((key(row)?, row.ordinal))).collect();
    for shape in shapes.iter_mut().filter(|shape| shape.ports.len() < ordinals.len()) {
        let own: Option<Vec<_>> =
            shape.ports.iter().map(|row| ordinals.get(&key(row)?).copied()).collect();
        shape
            .ports
            .iter_mut()
            .zip(own.into_iter().flatten())
            .for_each(|(row, ordinal)| row.ordinal = ordinal);
    }
}

fn rate(device: &Device, port: &Port, interface: Option<&Interface>) -> Option<Rate> {
    let of_interface = interface.and_then(|own| own.speed_mbps).map(|mbps| Rate { mbps });
    let is_bnxt = device.driver.as_ref().is_some_and(|driver| driver.starts_with("bnxt"));
    if port.rate_is_nominal || is_bnxt && port.rate == Some(BNXT_RATE) {
        of_interface.or(port.rate)
    } else if interface.is_some_and(|own| own.kind == InterfaceKind::Bond) {
        // A device over a bond may give one member's rate.
        port.rate.max(of_interface)
    } else {
        port.rate.or(of_interface)
    }
}

/// The kernel's rule: the largest power of two that leaves room for 96 bytes of headers.
fn roce_mtu(interface: &Interface) -> u32 {
    1 << interface.mtu.saturating_sub(96).clamp(256, 4096).ilog2()
}

fn fault(node: &Inventory, device: &Device, port: &Port) -> Option<Unused> {
    let has_low_memlock = node.context.memlock_bytes.is_some_and(|own| own <= TOO_LITTLE_MEMLOCK);
    if device.manages_nvswitch {
        Some(Unused::Nvswitch)
    } else if matches!(port.link, Link::Iwarp | Link::Other) || !can_be_listed(&device.name) {
        Some(Unused::Unsupported)
    } else if port.state != PortState::Active {
        Some(Unused::Down)
    } else if device.unusable.is_some() {
        Some(Unused::CannotOpen)
    } else {
        // Slingshot does not register memory through verbs, so the limit says nothing of it.
        (has_low_memlock && port.link != Link::Slingshot).then_some(Unused::Memlock)
    }
}

fn overrule(row: &mut PortRow<'_>, probed: &ProbedNode) {
    let name = row.name();
    if probed.has_failed(&name.0, name.1, None) {
        row.fault.get_or_insert(Unused::ProbeFailed);
    }
    for address in &mut row.addresses {
        address.has_failed =
            [None, address.gid].into_iter().any(|gid| probed.has_failed(&name.0, name.1, gid));
    }
    if row.addresses.iter().any(|address| address.has_failed) {
        row.addresses.iter_mut().for_each(|own| own.origin = own.origin.min(Origin::LinkLocal));
    }
    for &(_, index, network) in probed.networks.iter().filter(|(port, ..)| *port == name) {
        let is_tested = |gid: Option<u16>| gid.is_none_or(|gid| gid == index);
        let tested = row.addresses.iter().find(|own| is_tested(own.gid));
        let inferred = tested.and_then(|own| own.network);
        // What a probe shows of the wire holds for the port's other GIDs on that wire.
        for address in &mut row.addresses {
            if is_tested(address.gid) || inferred.is_some() && address.network == inferred {
                address.network = Some(NetworkId::Probed(network));
            }
            if is_tested(address.gid) {
                address.origin = address.origin.min(Origin::LinkLocal);
            }
        }
    }
}

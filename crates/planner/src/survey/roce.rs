//! The network that each GID of a RoCE port leads to.

use std::{net::IpAddr, ops::Range};

use itertools::{Itertools, MinMaxResult};
use railcheck_libraries::Socket;
use railcheck_model::{Gid, GidType, Inventory, Link, Port, PortState};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{
    reach::find_networks,
    routes::{Addresses, Attachment, InterfaceNames, Routes, Routing},
    shape::{Flavour, NetworkId, Origin, PortAddress, PortRow, Shape},
    span::{Span, number},
};
use crate::tally;

/// An address's widest network, and its subnet.
type Label = (Option<u32>, Option<u32>);

/// Every address that some RoCE port has a GID for, with the networks that it is on.
pub(super) struct RoceNetworks {
    attachments: Vec<Attachment>,
    /// For each attachment.
    labels: Vec<Label>,
    /// The networks that join at least half the nodes, and the addresses that they span.
    wide: Vec<(u32, Span)>,
}

/// What a node alone shows of one GID of a RoCE port.
pub(super) struct RoceGid<'a> {
    pub(super) port: &'a Port,
    pub(super) gid: &'a Gid,
    pub(super) flavour: Flavour,
    /// The place of its interface. A container's table also names its host's.
    pub(super) interface: Option<usize>,
    /// Where its IP address is configured, if in this namespace.
    pub(super) home: Option<Socket>,
}

impl RoceGid<'_> {
    pub(super) fn is_hosts(&self) -> bool {
        !self.flavour.is_link_local && self.home.is_none()
    }
}

/// Without those that stand for no address. A port of another kind has none.
pub(super) fn gids<'a>(
    port: &'a Port,
    names: &InterfaceNames<'_>,
) -> impl Iterator<Item = RoceGid<'a>> {
    let interfaces = &names.node.interfaces;
    let mut last_named = None;
    let all =
        port.gids.iter().filter(|gid| port.link == Link::Roce && !gid.address().is_unspecified());
    all.map(move |gid| {
        let address = gid.address();
        let home = |interface: usize| {
            let nth =
                interfaces[interface].addresses.iter().position(|own| own.addr() == address)?;
            Some(Socket { interface, address: nth })
        };
        let interface = match &gid.interface {
            None => (0..interfaces.len()).find(|&interface| home(interface).is_some()),
            // A port's GIDs mostly name one interface.
            Some(name) => {
                let same = last_named.filter(|&last: &usize| interfaces[last].name == *name);
                last_named = same.or_else(|| names.place(name));
                last_named
            }
        };
        let flavour = Flavour {
            is_link_local: gid.gid.is_unicast_link_local(),
            is_v1: gid.kind == GidType::V1,
            is_ipv6: address.is_ipv6(),
        };
        RoceGid { port, gid, flavour, interface, home: interface.and_then(home) }
    })
}

/// The addresses that a node's working GIDs stand for.
pub(super) fn addresses(node: &Inventory, gids: &[RoceGid<'_>]) -> Addresses {
    let routable =
        gids.iter().filter(|own| own.port.state == PortState::Active && !own.flavour.is_link_local);
    let homes = routable.filter_map(|own| own.home).filter(|home| home.interface(node).up);
    let mut homes: SmallVec<[_; 16]> = homes.dedup().collect();
    homes.sort_unstable();
    homes.dedup();
    homes.iter().map(|&socket| (socket, socket.address(node))).collect()
}

impl RoceNetworks {
    /// `attachments` are the nodes' [`addresses`].
    pub(super) fn find(attachments: Vec<Attachment>, routes: &[&Routes]) -> Self {
        let mut labels = vec![(None, None); attachments.len()];
        let mut wide = Vec::new();
        for (group, id) in find_networks(routes, &attachments, &[Routing::Bound]).iter().zip(0..) {
            let is_wide = group.nodes * 2 >= routes.len();
            for &member in &group.members {
                let (network, subnet) = &mut labels[member];
                // A rack's subnet in a routed fabric is of no use, and would make a shape a rack.
                if group.is_subnet && (is_wide || network.is_none()) {
                    *subnet = Some(id);
                }
                network.get_or_insert(id);
            }
            let numbers = group.members.iter().map(|&member| number(attachments[member].ip()));
            if is_wide && let MinMaxResult::MinMax(low, high) = numbers.minmax() {
                let subnet = Span::of(&attachments[group.members[0]].address);
                wide.push((id, if group.is_subnet { subnet } else { Span(low, high) }));
            }
        }
        Self { attachments, labels, wide }
    }

    /// Each node's, in the order of its addresses.
    pub(super) fn labels(&self) -> impl Iterator<Item = (usize, Label)> {
        self.attachments.iter().map(|own| own.node).zip(self.labels.iter().copied())
    }

    /// The network of an address that a container's host holds.
    pub(super) fn around(&self, address: IpAddr) -> Option<u32> {
        self.wide.iter().find(|(_, span)| span.holds(Span::at(address))).map(|&(id, _)| id)
    }

    /// Where a node's attachments are.
    pub(super) fn of_node(&self, node: usize) -> Range<usize> {
        let before = |node| self.attachments.partition_point(|own| own.node < node);
        before(node)..before(node + 1)
    }

    /// `of_node` is what [`Self::of_node`] gives.
    pub(super) fn addresses<'a>(
        &self,
        of_node: &Range<usize>,
        gids: impl Iterator<Item = RoceGid<'a>>,
    ) -> SmallVec<[PortAddress; 4]> {
        let on = |interface: usize| {
            let own = &self.attachments[of_node.clone()];
            let before = |place| own.partition_point(|own| own.socket.interface < place);
            of_node.start + before(interface)..of_node.start + before(interface + 1)
        };
        let address = |RoceGid { gid, flavour, interface, home, .. }| {
            let mut own = interface.map_or(0..0, on);
            let ip =
                |(network, subnet): Label| (network.map(NetworkId::Ip), subnet.map(NetworkId::Ip));
            let unknown = (Some(NetworkId::Unknown), Some(NetworkId::Unknown));
            let (origin, (network, subnet)) = if flavour.is_link_local {
                // It leads where its interface's subnet does, and no further.
                let is_held = home.is_some() || interface.is_none();
                let origin = if is_held { Origin::LinkLocal } else { Origin::Unconfigured };
                (origin, own.next().map_or(unknown, |first| ip(self.labels[first])))
            } else if let Some(socket) = home {
                let found = own.find(|&at| self.attachments[at].socket == socket);
                (Origin::Own, found.map_or((None, None), |at| ip(self.labels[at])))
            } else {
                let known = self.around(gid.address());
                (Origin::Host, known.map_or(unknown, |id| ip((Some(id), Some(id)))))
            };
            let is_routed = !flavour.is_v1 && !flavour.is_link_local;
            PortAddress {
                gid: Some(gid.index),
                flavour: Some(flavour),
                origin,
                home,
                network: if is_routed { network } else { subnet },
                subnet,
                has_failed: false,
            }
        };
        gids.map(address).collect()
    }
}

fn is_addressed(row: &PortRow<'_>) -> bool {
    row.addresses
        .iter()
        .any(|own| own.flavour.is_some() && own.origin < Origin::LinkLocal && !own.has_failed)
}

/// Where a node has nothing better at that rate, a link-local GID is how it was meant to work.
pub(super) fn trust_unconfigured_gids(rows: &mut [PortRow<'_>]) {
    let addressed = rows.iter().filter(|row| row.fault.is_none() && is_addressed(row));
    let fastest = addressed.map(|row| row.rate).max();
    for row in rows.iter_mut().filter(|row| Some(row.rate) > fastest) {
        let unconfigured =
            row.addresses.iter_mut().filter(|own| own.origin == Origin::Unconfigured);
        unconfigured.for_each(|address| address.origin = Origin::LinkLocal);
    }
}

/// A port with no address is taken to be cabled like the ports at its position that have one.
/// Where those share their subnet with nobody, it may be the neighbour that they lack.
pub(super) fn place_unaddressed_ports(shapes: &mut [Shape<'_>]) {
    let is_link_local = |own: &PortAddress| own.flavour.is_some_and(|own| own.is_link_local);
    let placed = shapes.iter().flat_map(|shape| {
        shape.ports.iter().filter(|row| row.fault.is_none()).filter_map(|row| {
            let network = row.addresses.iter().find(|own| is_link_local(own))?.network?;
            Some((row.position(), (network, shape.size())))
        })
    });
    let usual = |networks: Vec<(NetworkId, usize)>| {
        let known = networks.into_iter().filter(|(network, _)| *network != NetworkId::Unknown);
        tally::commonest(known).unwrap_or(NetworkId::Unknown)
    };
    let by_position = placed.into_group_map().into_iter();
    let usual: FxHashMap<_, _> =
        by_position.map(|(position, own)| (position, usual(own))).collect();
    for Shape { ports, inventory, .. } in shapes {
        // Where the other rails need a router, a link-local GID is unlikely to reach a peer.
        let mut addresses = ports.iter().flat_map(|row| &row.addresses);
        let is_routed = addresses.any(|own| own.origin == Origin::Own && own.network != own.subnet);
        for row in ports {
            let Some(&network) = usual.get(&row.position()) else { continue };
            let mut homes =
                row.addresses.iter().filter_map(|own| Some(own.home?.address(inventory)));
            let is_point_to_point = homes.any(|own| own.max_prefix_len() - own.prefix_len() <= 2);
            let is_alone =
                row.addresses.iter().all(|own| own.network.is_none() || own.origin == Origin::Host);
            let is_unplaced = |own: &PortAddress| match own.network {
                None => network == NetworkId::Unknown && is_alone && !is_point_to_point,
                Some(own) => own == NetworkId::Unknown,
            };
            for address in
                row.addresses.iter_mut().filter(|own| is_link_local(own) && is_unplaced(own))
            {
                address.network =
                    Some(network).filter(|&own| own != NetworkId::Unknown || !is_routed);
                address.subnet = address.network;
            }
        }
    }
}

//! Partial inventories, in which the planner finds no fault in what the tools did not show.

use std::net::{IpAddr, Ipv6Addr};

use itertools::Itertools;
use railcheck_model::{
    Context, Device, FORMAT, Gid, GidType, Inventory, Link, Port, PortState, hostlist,
};

use super::node::{self, Node};

/// Leads to a network that is not known, and so to every peer.
const ANY_GID: Gid = Gid {
    index: 0,
    gid: Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 1),
    kind: GidType::V2,
    interface: None,
};

/// In the order of their names, which stands in for their positions.
pub(super) fn ports(node: &Node) -> impl Iterator<Item = &node::Port> {
    node.ports.iter().sorted_by(|a, b| {
        hostlist::compare(&a.device.name, &b.device.name).then(a.number.cmp(&b.number))
    })
}

/// The GID that libraries take when left alone: the first of RoCE v2 and IPv4.
pub(super) fn default_gid(gids: &[Gid]) -> Option<&Gid> {
    gids.iter().find(|gid| gid.kind != GidType::V1 && gid.address().is_ipv4())
}

/// Its table if that is whole, or else what the kernel makes of its interface's addresses.
fn gids(node: &Node, port: &node::Port) -> Option<Vec<Gid>> {
    let is_usable = !port.may_have_more_gids || default_gid(&port.gids).is_some();
    if is_usable && !port.gids.is_empty() {
        let typed = |gid: &Gid| match gid.kind {
            GidType::Other => Gid { kind: GidType::V2, ..gid.clone() },
            _ => gid.clone(),
        };
        return Some(port.gids.iter().map(typed).collect());
    }
    let interface =
        node.interfaces.iter().find(|own| Some(&own.name) == port.interface.as_ref())?;
    let gids = interface.addresses.iter().zip(1..).map(|(address, index)| Gid {
        index,
        gid: match address.addr() {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        },
        interface: Some(interface.name.clone()),
        ..ANY_GID
    });
    Some(gids.collect_vec()).filter(|gids| default_gid(gids).is_some())
}

fn working_roce(node: &Node) -> impl Iterator<Item = &node::Port> {
    node.ports.iter().filter(|port| port.may_be_active() && port.link() == Some(Link::Roce))
}

/// Whether the GIDs of every working RoCE port are known, with the subnet of each IPv4 one.
pub(super) fn shows_addresses(node: &Node) -> bool {
    let has_subnet = |gid: &Gid| {
        let mut own = node.interfaces.iter().flat_map(|interface| &interface.addresses);
        !gid.address().is_ipv4() || own.any(|own| own.addr() == gid.address())
    };
    working_roce(node).all(|port| gids(node, port).is_some_and(|gids| gids.iter().all(has_subnet)))
}

fn infiniband<'a>(nodes: &[&'a Node]) -> impl Iterator<Item = &'a node::Port> {
    let ports = nodes.iter().flat_map(|node| &node.ports);
    ports.filter(|port| port.may_be_active() && port.link() == Some(Link::Infiniband))
}

/// Whether the GIDs of every working InfiniBand port are known, which also show its routers.
pub(super) fn shows_prefixes(nodes: &[&Node]) -> bool {
    let is_default = |gid: &Gid| gid.gid.segments()[..4] == ANY_GID.gid.segments()[..4];
    // A router needs prefixes other than the default, so such a table hides nothing.
    infiniband(nodes).all(|port| {
        port.gids.first().is_some_and(|first| is_default(first) || !port.may_have_more_gids)
    })
}

fn inventory(node: &Node, rdma: Vec<Device>, has_interfaces: bool) -> Inventory {
    Inventory {
        format: FORMAT,
        node: node.name.clone(),
        interfaces: if has_interfaces { node.interfaces.clone() } else { Vec::new() },
        routes: Vec::new(),
        rdma,
        gaps: Vec::new(),
        context: Context::default(),
    }
}

pub(super) fn of_interfaces(nodes: &[&Node]) -> Vec<Inventory> {
    let mut all = nodes.iter().map(|node| inventory(node, Vec::new(), true)).collect_vec();
    level_mtus(&mut all);
    all
}

/// A measure that only some hosts show is left out for all, so that it sets none apart.
pub(super) fn of_ports(nodes: &[&Node], with_addresses: bool) -> Vec<Inventory> {
    let working = || nodes.iter().flat_map(|node| &node.ports).filter(|port| port.may_be_active());
    let has_rates = working().all(|port| port.rate().is_some());
    let has_mtus = working().all(|port| port.mtu.is_some());
    let has_managers = infiniband(nodes).all(|port| port.sm_lid.is_some());
    let has_prefixes = shows_prefixes(nodes);
    let port = |node: &Node, port: &node::Port| {
        let link = port.link()?;
        let gids = match link {
            Link::Roce => gids(node, port).filter(|_| with_addresses).unwrap_or(vec![ANY_GID]),
            _ if !has_prefixes => Vec::new(),
            _ => port.gids.iter().map(|gid| Gid { kind: GidType::Ib, ..gid.clone() }).collect(),
        };
        Some(Port {
            port: port.number,
            link,
            state: port.state().unwrap_or(PortState::Active),
            physical: port.physical.clone().filter(|_| !port.may_be_active()),
            rate: port.rate().filter(|_| has_rates),
            mtu: port.mtu.filter(|_| has_mtus),
            sm_lid: port.sm_lid.filter(|_| has_managers),
            gids,
            ..Port::default()
        })
    };
    let of_node = |node: &&Node| {
        let by_device = ports(node).chunk_by(|port| &port.device.name);
        let devices = by_device.into_iter().map(|(name, own)| Device {
            name: name.clone(),
            ports: own.filter_map(|own| port(node, own)).collect(),
            unusable: node.has_no_devices.then(|| "`ibv_devinfo` finds no device".into()),
            ..Device::default()
        });
        inventory(node, devices.filter(|own| !own.ports.is_empty()).collect(), with_addresses)
    };
    let mut all = nodes.iter().map(of_node).collect_vec();
    level_mtus(&mut all);
    all
}

fn level_mtus(inventories: &mut [Inventory]) {
    if inventories.iter().flat_map(|node| &node.interfaces).any(|interface| interface.mtu == 0) {
        let interfaces = inventories.iter_mut().flat_map(|node| &mut node.interfaces);
        interfaces.for_each(|interface| interface.mtu = 1500);
    }
}

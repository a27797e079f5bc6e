//! What tells two nodes apart by their own inventories: all that a later step can read, less the
//! names and addresses.

use std::{
    hash::{Hash, Hasher},
    net::IpAddr,
};

use ipnet::IpNet;
use itertools::Itertools;
use railcheck_model::{Context, Device, Interface, Inventory, Link, Port};

use super::{
    infiniband::{self, routable_gid},
    roce::RoceGid,
    routes::Routes,
    span::is_ipv6_link_local,
};

pub(super) type Likeness = [u8; blake3::OUT_LEN];

struct Bytes(Vec<u8>);

impl Hasher for Bytes {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn write_usize(&mut self, number: usize) {
        self.write_u16(number as u16);
    }

    fn finish(&self) -> u64 {
        unreachable!("the bytes go to a longer hash")
    }
}

/// Absent if the node must be a shape of its own.
pub(super) fn likeness(
    node: &Inventory,
    routes: &Routes,
    roce_gids: &[RoceGid<'_>],
) -> Option<Likeness> {
    if roce_gids.chunk_by(|a, b| std::ptr::eq(a.port, b.port)).any(may_need_a_range) {
        return None;
    }
    let bytes = &mut Bytes(Vec::with_capacity(4096));
    (node.interfaces.len(), node.rdma.len(), roce_gids.len()).hash(bytes);
    for (place, interface) in node.interfaces.iter().enumerate() {
        let Interface { name, kind, up, mtu, speed_mbps, addresses, arp, bridge, .. } = interface;
        (name, kind, up, mtu, speed_mbps, bridge.is_some(), addresses.len()).hash(bytes);
        arp.map(|arp| (arp.ignore, arp.filter)).hash(bytes);
        (routes.has_default(place), routes.has_source_rule(place)).hash(bytes);
        for address in addresses.iter().map(IpNet::addr) {
            let is_link_local = matches!(address, IpAddr::V4(own) if own.is_link_local());
            (address.is_ipv4(), address.is_loopback()).hash(bytes);
            (is_link_local, is_ipv6_link_local(address)).hash(bytes);
        }
    }
    for device in &node.rdma {
        let Device { name, driver, pci, pci_id, gpu, gpu_path, unusable, ports, .. } = device;
        (name, driver, pci, pci_id, gpu, gpu_path).hash(bytes);
        (unusable.is_some(), device.manages_nvswitch, ports.len()).hash(bytes);
        ports.iter().for_each(|port| hash_port(port, bytes));
    }
    for RoceGid { gid, flavour, interface, home, .. } in roce_gids {
        (gid.index, flavour, interface, home.map(|home| home.address)).hash(bytes);
    }
    hash_context(node, bytes);
    Some(blake3::hash(&bytes.0).into())
}

fn hash_port(own: &Port, bytes: &mut Bytes) {
    let Port { port, link, state, rate, mtu, interface, pkeys, gids, unreadable_gids, .. } = own;
    (port, link, state, rate, own.rate_is_nominal, mtu, interface).hash(bytes);
    (pkeys, unreadable_gids, gids.len(), routable_gid(own).is_some()).hash(bytes);
    (*link != Link::Roce).then(|| infiniband::address(own).network).hash(bytes);
    for gid in gids {
        (gid.index, gid.kind, gid.interface.is_some(), gid.address().is_unspecified()).hash(bytes);
    }
}

fn hash_context(node: &Inventory, bytes: &mut Bytes) {
    let Context {
        env,
        memlock_bytes,
        hostname_addresses,
        peer_memory,
        nvlink_domain,
        gpus,
        nccl,
        ucx,
        openmpi,
        intelmpi,
        libfabric,
        nvshmem,
        byteps,
        vllm,
        sglang,
        pod: _,
    } = &node.context;
    (env, memlock_bytes, peer_memory, nvlink_domain, gpus).hash(bytes);
    (nccl, ucx, openmpi, intelmpi, libfabric, nvshmem, byteps, vllm, sglang).hash(bytes);
    hostname_addresses.as_ref().map(Vec::len).hash(bytes);
    for address in hostname_addresses.iter().flatten() {
        let mut own = node.interfaces.iter().flat_map(|interface| &interface.addresses);
        (address.is_loopback(), own.position(|own| own.addr() == *address)).hash(bytes);
    }
}

/// Only an address range can tell two GIDs of one flavour apart on every port at once.
fn may_need_a_range(of_port: &[RoceGid<'_>]) -> bool {
    let routable = of_port.iter().map(|own| own.flavour).filter(|own| !own.is_link_local);
    routable.tuple_combinations().any(|(a, b)| a == b)
}

/// How each of a node's addresses and GIDs lies to each of these networks.
pub(super) fn relations(node: &Inventory, named: &[IpNet]) -> Vec<bool> {
    let mut relations = Vec::new();
    for other in named {
        for own in node.interfaces.iter().flat_map(|interface| &interface.addresses) {
            relations.extend([other.contains(&own.addr()), own.contains(&other.addr())]);
        }
        let gids = node.ports().flat_map(|(_, port)| &port.gids);
        relations.extend(gids.map(|gid| other.contains(&gid.address())));
    }
    relations
}

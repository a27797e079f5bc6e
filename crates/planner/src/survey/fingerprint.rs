//! What tells one shape of node from another: all that a later step can read, less the addresses.

use std::{
    hash::{Hash, Hasher},
    net::IpAddr,
};

use ipnet::IpNet;
use itertools::Itertools;
use railcheck_model::{Context, Device, Interface, Port};

use super::{
    infiniband::routable_gid,
    shape::{Origin, PortRow, Shape},
    span::is_ipv6_link_local,
};

/// How far the later steps depend on a node's own addresses.
pub(crate) enum AddressUse {
    /// Only through how they lie to these, which the policy or some variable names.
    Against(Vec<IpNet>),
    /// They go into its settings, so each node is a shape of its own.
    Spelt,
}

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
pub(super) fn fingerprint(shape: &Shape<'_>, address_use: &AddressUse) -> Option<blake3::Hash> {
    let AddressUse::Against(named) = address_use else { return None };
    if shape.ports.iter().any(may_need_a_range) {
        return None;
    }
    let bytes = &mut Bytes(Vec::with_capacity(4096));
    let relate = |own: IpNet, bytes: &mut Bytes| {
        let address = own.addr();
        let is_link_local = matches!(address, IpAddr::V4(own) if own.is_link_local());
        let kind =
            [address.is_ipv4(), address.is_loopback(), is_link_local, is_ipv6_link_local(address)];
        bytes.write(&kind.map(u8::from));
        for other in named {
            (other.contains(&address), own.contains(&other.addr())).hash(bytes);
        }
    };
    let node = shape.inventory;
    (node.interfaces.len(), shape.ports.len(), &shape.sockets, &shape.default_routes).hash(bytes);
    for Interface { name, kind, up, mtu, speed_mbps, addresses, bridge, .. } in &node.interfaces {
        (name, kind, up, mtu, speed_mbps, bridge.is_some(), addresses.len()).hash(bytes);
        addresses.iter().for_each(|&address| relate(address, bytes));
    }
    for row in &shape.ports {
        let Device { name, driver, pci, pci_id, gpu, gpu_path, unusable, .. } = row.device;
        let Port { port, link, state, rate, interface, pkeys, gids, unreadable_gids, .. } =
            row.port;
        (name, driver, pci, pci_id, gpu, gpu_path, unusable.is_some()).hash(bytes);
        (port, link, state, rate, interface, pkeys, unreadable_gids, gids.len()).hash(bytes);
        (row.rate, row.mtu, row.fault, row.has_loose_arp, &row.addresses).hash(bytes);
        routable_gid(row.port).is_some().hash(bytes);
        for gid in gids {
            (gid.index, gid.kind).hash(bytes);
            named.iter().for_each(|other| other.contains(&gid.address()).hash(bytes));
        }
    }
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
    Some(blake3::hash(&bytes.0))
}

/// Only an address range can tell two GIDs of one flavour apart on every port at once.
fn may_need_a_range(row: &PortRow<'_>) -> bool {
    let routable = row.addresses.iter().filter(|address| address.origin < Origin::LinkLocal);
    routable.tuple_combinations().any(|(a, b)| a.flavour == b.flavour)
}

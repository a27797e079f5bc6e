//! What addresses suggest when no netmask comes with them. All of it is a guess.

use std::net::IpAddr;

use ipnet::IpNet;

/// The defaults of Docker, Podman and libvirt.
const BRIDGES: [[u8; 4]; 3] = [[172, 17, 0, 1], [10, 88, 0, 1], [192, 168, 122, 1]];

fn network(address: IpAddr, ipv4_bits: u8, ipv6_bits: u8) -> IpNet {
    IpNet::new_assert(address, if address.is_ipv4() { ipv4_bits } else { ipv6_bits }).trunc()
}

/// As NCCL takes it in its subnet-aware routing.
pub(crate) fn subnet(address: IpAddr) -> IpNet {
    network(address, 24, 64)
}

/// One routed fabric is unlikely to hold both.
pub(crate) fn are_unrelated(one: IpAddr, other: IpAddr) -> bool {
    network(one, 8, 16) != network(other, 8, 16)
}

pub(crate) fn is_link_local(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}

pub(crate) fn stays_on_host(address: IpAddr) -> bool {
    address.is_loopback() || BRIDGES.map(IpAddr::from).contains(&address)
}

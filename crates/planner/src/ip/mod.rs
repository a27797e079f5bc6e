//! IP networks: which addresses reach each other, and which network carries control traffic.

mod common;
mod faults;
mod network;
mod reach;
mod routes;

use std::net::IpAddr;

pub(crate) use common::{Networks, can_be_listed};
use ipnet::IpNet;
use itertools::Itertools;
pub(crate) use network::Network;
use railcheck_model::Interface;
pub(crate) use reach::{Routing, find_networks};
pub(crate) use routes::Routes;

/// One address of one node.
#[derive(Clone, Copy)]
pub(crate) struct Attachment<'a> {
    pub(crate) node: usize,
    pub(crate) interface: &'a Interface,
    pub(crate) address: IpNet,
}

impl<'a> Attachment<'a> {
    pub(crate) fn ip(&self) -> IpAddr {
        self.address.addr()
    }

    pub(crate) fn name(&self) -> &'a str {
        &self.interface.name
    }

    /// The value of the libraries' address family variables.
    pub(crate) fn family(&self) -> &'static str {
        family_name(self.ip().is_ipv6())
    }
}

/// A node's own, among attachments that are in node order.
fn of_node<'s, 'a>(attachments: &'s [Attachment<'a>], node: usize) -> &'s [Attachment<'a>] {
    let rest = &attachments[attachments.partition_point(|it| it.node < node)..];
    &rest[..rest.iter().take_while(|it| it.node == node).count()]
}

fn nodes_of(attachments: &[Attachment]) -> impl Iterator<Item = usize> {
    attachments.iter().map(|it| it.node).dedup()
}

pub(crate) fn family_name(is_ipv6: bool) -> &'static str {
    if is_ipv6 { "AF_INET6" } else { "AF_INET" }
}

pub(crate) fn is_ipv6_link_local(address: IpAddr) -> bool {
    matches!(address, IpAddr::V6(address) if address.is_unicast_link_local())
}

/// The smallest network that holds all the addresses, which are of one family.
pub(crate) fn supernet(addresses: impl IntoIterator<Item = IpAddr>) -> Option<IpNet> {
    let mut addresses = addresses.into_iter();
    let first = IpNet::from(addresses.next()?);
    addresses.try_fold(first, |network, address| {
        std::iter::successors(Some(network), IpNet::supernet).find(|it| it.contains(&address))
    })
}

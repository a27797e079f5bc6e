//! The part of the survey that needs no other node.

use std::net::IpAddr;

use itertools::Itertools;
use railcheck_model::{Inventory, hostlist};

use super::{
    ip,
    likeness::{Likeness, likeness},
    roce,
    routes::{Addresses, InterfaceNames, Routes},
};

/// What the planner works out of one inventory alone. It holds for any job and policy, so a
/// coordinator makes it when the inventory arrives.
#[derive(Debug)]
pub struct Outline {
    likeness: Option<Likeness>,
    routes: Routes,
    ip: Addresses,
    roce: Addresses,
    host_gids: Box<[IpAddr]>,
}

impl Outline {
    pub fn of(node: &Inventory) -> Self {
        let names = InterfaceNames::of(node);
        let routes = Routes::of(node, &names);
        let mut gids = Vec::with_capacity(node.ports().map(|(_, port)| port.gids.len()).sum());
        node.ports().for_each(|(_, port)| gids.extend(roce::gids(port, &names)));
        Self {
            likeness: likeness(node, &routes, &gids),
            routes,
            ip: ip::addresses(node),
            roce: roce::addresses(node, &gids),
            host_gids: gids
                .iter()
                .filter(|own| own.is_hosts())
                .map(|own| own.gid.address())
                .collect(),
        }
    }
}

/// The nodes of a job, in the order of their names. Everywhere else, a node is its place here.
pub struct Job<'a> {
    pub(crate) nodes: Vec<&'a Inventory>,
    outlines: Vec<&'a Outline>,
}

impl<'a> Job<'a> {
    /// The inventories are valid, of distinct nodes, and at least one. Each has its own outline.
    pub fn of(nodes: impl IntoIterator<Item = (&'a Inventory, &'a Outline)>) -> Self {
        let sorted =
            nodes.into_iter().sorted_by_cached_key(|(node, _)| hostlist::sort_key(&node.node));
        let (nodes, outlines) = sorted.unzip();
        Self { nodes, outlines }
    }

    pub(crate) fn keeping(&self, keep: impl Fn(usize) -> bool) -> Self {
        let kept = (0..self.nodes.len()).filter(|&node| keep(node));
        let (nodes, outlines) = kept.map(|node| (self.nodes[node], self.outlines[node])).unzip();
        Self { nodes, outlines }
    }

    /// Few nodes, which between them show all that the job's do, apart from names and addresses.
    pub(crate) fn specimens(&self) -> Vec<&'a Inventory> {
        let all = self.likenesses().zip(&self.nodes);
        all.dedup_by(|a, b| a.0.is_some() && a.0 == b.0).map(|(_, &node)| node).collect()
    }

    pub(super) fn likenesses(&self) -> impl Iterator<Item = Option<&'a Likeness>> {
        self.outlines.iter().map(|own| own.likeness.as_ref())
    }

    pub(super) fn routes(&self) -> Vec<&'a Routes> {
        self.outlines.iter().map(|own| &own.routes).collect()
    }

    pub(super) fn ip_addresses(&self) -> impl Iterator<Item = &'a Addresses> + Clone {
        self.outlines.iter().map(|own| &own.ip)
    }

    pub(super) fn roce_addresses(&self) -> impl Iterator<Item = &'a Addresses> + Clone {
        self.outlines.iter().map(|own| &own.roce)
    }

    pub(super) fn host_gids(&self) -> impl Iterator<Item = (usize, IpAddr)> {
        let by_node = self.outlines.iter().enumerate();
        by_node.flat_map(|(node, own)| own.host_gids.iter().map(move |&address| (node, address)))
    }
}

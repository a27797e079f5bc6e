//! Step 1. A row for each port and interface: its state, its network, and how that is known.
//! It knows nothing of libraries or policy.

mod infiniband;
mod ip;
mod likeness;
mod outline;
mod partition;
mod ports;
mod probed;
mod reach;
mod roce;
mod routes;
mod shape;
mod span;

use std::ops::Range;

pub(crate) use infiniband::{routable_gid, subnet_prefix};
pub(crate) use ip::attachments;
use ipnet::IpNet;
use itertools::Itertools;
pub use outline::{Job, Outline};
pub(crate) use probed::Probed;
use railcheck_model::Inventory;
use railcheck_workers::Workers;
pub(crate) use routes::Attachment;
pub(crate) use shape::{
    Flavour, NetworkId, Origin, PortAddress, PortRow, Segment, Shape, SocketRow, can_be_listed,
};
pub(crate) use span::{is_ipv6_link_local, supernet};

use self::{ip::IpNetworks, partition::Partition, roce::RoceNetworks, routes::attach};
use crate::tally;

/// How far the later steps depend on a node's own addresses.
pub(crate) enum AddressUse {
    /// Only through how they lie to these, which the policy or some variable names.
    Against(Vec<IpNet>),
    /// They go into its settings, so each node is a shape of its own.
    Spelt,
}

pub(crate) struct Survey<'a> {
    pub(crate) job: &'a Job<'a>,
    /// The job's.
    pub(crate) nodes: &'a [&'a Inventory],
    /// In the order of their first nodes. Everywhere else, a shape is its place in this list.
    pub(crate) shapes: Vec<Shape<'a>>,
    /// For each node.
    pub(crate) shape_of: Vec<usize>,
    /// IP networks that leave some node out, the widest first.
    pub(crate) partial_networks: Vec<Vec<Attachment>>,
    pub(crate) probed: &'a Probed,
    pub(crate) workers: Workers,
}

impl<'a> Survey<'a> {
    pub(crate) fn of(job: &'a Job<'a>, probed: &'a Probed, address_use: &AddressUse) -> Self {
        let (nodes, routes) = (&job.nodes[..], job.routes());
        let workers = Workers::for_nodes(nodes.len());
        let mut of_each_kind = job.specimens().into_iter().flat_map(Inventory::ports);
        let has_ipoib = of_each_kind.any(|(_, port)| port.interface.is_some());
        let (ip, roce) = workers.both(
            || {
                IpNetworks::find(
                    attach(job.ip_addresses()),
                    (nodes, &routes),
                    has_ipoib,
                    probed,
                    workers,
                )
            },
            || RoceNetworks::find(attach(job.roce_addresses()), &routes),
        );

        let mut partition = Partition::new(nodes.len());
        partition.split(job.likenesses().enumerate().map(|(node, own)| (node, own.ok_or(node))));
        partition.split(ip.rows());
        partition.split(roce.labels());
        partition.split(job.host_gids().map(|(node, address)| (node, roce.around(address))));
        let probed_as = |node: usize| probed.nodes.get(&nodes[node].node);
        partition.split((0..nodes.len()).filter_map(|node| Some((node, probed_as(node)?))));
        partition.split(match address_use {
            AddressUse::Spelt => (0..nodes.len()).map(|node| (node, Err(node))).collect(),
            AddressUse::Against(named) => workers
                .map(0..nodes.len(), |node| (node, Ok(likeness::relations(nodes[node], named)))),
        });
        let (members, shape_of) = partition.finish();

        let mut shapes = workers.map(members, |members| {
            let first = members[0];
            let (inventory, routes) = (nodes[first], routes[first]);
            let interfaces = 0..inventory.interfaces.len();
            Shape {
                nodes: members,
                inventory,
                ports: ports::rows((first, inventory, routes), &roce, probed_as(first)),
                sockets: ip.rows_of(first),
                default_routes: interfaces.filter(|&own| routes.has_default(own)).collect(),
            }
        });
        ports::keep_ordinals_of_absent_cards(&mut shapes);
        infiniband::join_subnets(&mut shapes, nodes.len());
        roce::place_unaddressed_ports(&mut shapes);
        if nodes.len() == 1 {
            // With no peer to fall short of, its ports are judged as if they all reached one.
            for address in shapes[0].ports.iter_mut().flat_map(|row| &mut row.addresses) {
                address.network = Some(NetworkId::Unknown);
            }
        }
        Self { job, nodes, shapes, shape_of, partial_networks: ip.partial, probed, workers }
    }

    /// The number of nodes.
    pub(crate) fn size(&self) -> usize {
        self.nodes.len()
    }

    /// Every shape.
    pub(crate) fn all(&self) -> Range<usize> {
        0..self.shapes.len()
    }

    pub(crate) fn those(&self, test: impl Fn(usize) -> bool) -> Vec<usize> {
        self.all().filter(|&shape| test(shape)).collect()
    }

    /// One value for each shape, worked out on several cores if there are many.
    pub(crate) fn each<T: Send>(&self, work: impl Fn(usize) -> T + Send + Sync) -> Vec<T> {
        Workers::for_nodes(self.shapes.len()).map(self.all(), work)
    }

    /// Each shape's value with its number of nodes, for a [`tally`].
    pub(crate) fn weighed<T>(
        &self,
        value: impl Fn(usize) -> T,
    ) -> impl Iterator<Item = (T, usize)> {
        self.all().map(move |shape| (value(shape), self.shapes[shape].size()))
    }

    /// How many nodes pass a test of their shape.
    pub(crate) fn count(&self, test: impl Fn(usize) -> bool) -> usize {
        self.weighed(test).filter(|(passes, _)| *passes).map(|(_, nodes)| nodes).sum()
    }

    pub(crate) fn is_majority(&self, nodes: usize) -> bool {
        nodes * 2 > self.size()
    }

    pub(crate) fn is_at_least_half(&self, nodes: usize) -> bool {
        nodes * 2 >= self.size()
    }

    /// The shapes whose value is not the commonest: none if all agree, and all if no value leads.
    /// A shape with no value has no say.
    pub(crate) fn odd<T: Ord>(&self, value: impl Fn(usize) -> Option<T>) -> Vec<usize> {
        let known = self.weighed(&value).filter_map(|(value, nodes)| Some((value?, nodes)));
        let leader = tally::leader(known);
        self.those(|shape| value(shape).is_some_and(|own| Some(own) != leader))
    }

    /// The nodes of these shapes, in rising order.
    pub(crate) fn nodes_of(&self, shapes: &[usize]) -> Vec<usize> {
        let nodes = shapes.iter().unique().flat_map(|&shape| &self.shapes[shape].nodes);
        nodes.copied().sorted().collect()
    }

    /// Whether no node's interfaces are unknown.
    pub(crate) fn knows_interfaces(&self) -> bool {
        self.shapes.iter().all(|shape| !shape.inventory.interfaces.is_empty())
    }
}

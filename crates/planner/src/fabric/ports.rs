//! Each node's ports of one link layer, and why some cannot be used.

use std::ops::Range;

use ipnet::IpNet;
use railcheck_model::{Device, Gid, Interface, Inventory, Link, Pkey, Port, PortState, Rate};

use crate::{
    ip::{Attachment, can_be_listed},
    job::Job,
    scope::Scope,
};

/// The kernel's default limit, too low for any collective library's buffers.
const TOO_LITTLE_MEMLOCK: u64 = 8 << 20;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Fault {
    Inactive,
    CannotOpen,
    Memlock,
    FailedProbe,
    /// A RoCE port whose address `--include` or `--exclude` leaves out.
    Excluded,
    /// A RoCE port with only link-local GIDs.
    Unaddressed,
    /// A RoCE port whose GIDs are not this node's, or not of its peers' version and family.
    NoFittingGid,
    OutsidePartition,
}

/// A port, with what the planner has settled about it.
pub(crate) struct Member<'a> {
    pub(crate) device: &'a Device,
    pub(crate) port: &'a Port,
    /// On RoCE, the GID to use and where its address is configured.
    pub(crate) gid: Option<(&'a Gid, &'a Interface, IpNet)>,
    /// On InfiniBand, the shared partition's entry, unless the table could not be read.
    pub(crate) pkey: Option<Pkey>,
    /// Equal for ports that connect. `None` for one that connects to no other node.
    pub(crate) network: Option<u32>,
    /// The port's place in verbs order.
    pub(crate) order: u16,
    /// Its place among the ports beside the same GPU, working or not.
    pub(super) seat: u16,
    pub(super) fault: Option<Fault>,
    /// Copies of what every step reads, since reaching into the inventories misses the cache.
    gpu: Option<u16>,
    rate: Option<Rate>,
    mtu: Option<u32>,
    gid_index: Option<u16>,
}

impl<'a> Member<'a> {
    pub(crate) fn name(&self) -> String {
        format!("{}:{}", self.device.name, self.port.port)
    }

    pub(crate) fn gid_index(&self) -> Option<u16> {
        self.gid_index
    }

    pub(crate) fn address(&self) -> Option<&IpNet> {
        self.gid.as_ref().map(|(.., address)| address)
    }

    pub(crate) fn rate(&self) -> Rate {
        self.rate.unwrap_or_default()
    }

    /// The active MTU.
    pub(crate) fn mtu(&self) -> Option<u32> {
        self.mtu
    }

    pub(super) fn gpu(&self) -> Option<u16> {
        self.gpu
    }

    /// Where the port does not say, its rate is its interface's.
    pub(super) fn rate_on(&self, interface: &Interface) -> Option<Rate> {
        self.rate.or_else(|| Some(Rate { mbps: interface.speed_mbps? }))
    }

    /// Where the port does not say, its MTU is its interface's, less 96 bytes of headers.
    pub(super) fn use_gid(&mut self, gid: &'a Gid, index: u16, home: Attachment<'a>) {
        let interface = home.interface;
        self.gid = Some((gid, interface, home.address));
        self.gid_index = Some(index);
        self.rate = self.rate_on(interface);
        self.mtu = self
            .mtu
            .or_else(|| Some(1 << interface.mtu.saturating_sub(96).clamp(256, 4096).ilog2()));
    }

    /// The IP address that rdma_cm would reach this port by.
    pub(crate) fn attachment(&self, job: &Job<'a>, node: usize) -> Option<Attachment<'a>> {
        if let Some((_, interface, address)) = self.gid {
            return Some(Attachment { node, interface, address });
        }
        let interface =
            job.nodes[node].interface(self.port.interface.as_ref()?).filter(|it| it.up)?;
        Some(Attachment { node, interface, address: *interface.addresses.first()? })
    }

    pub(super) fn position(&self) -> (Option<u16>, u16) {
        (self.gpu, self.seat)
    }
}

pub(crate) struct Ports<'a> {
    pub(super) link: Link,
    /// In node order.
    pub(super) members: Vec<Member<'a>>,
    starts: Vec<usize>,
}

impl<'a> Ports<'a> {
    /// Those of each of `links` that some node has a port of.
    pub(super) fn collect(
        job: &Job<'a>,
        scope: &Scope,
        links: impl Iterator<Item = Link>,
    ) -> Vec<Self> {
        let mut all: Vec<_> =
            links.map(|link| Self { link, members: Vec::new(), starts: vec![0] }).collect();
        let devices = job.nodes.iter().map(|node| node.rdma.len()).sum();
        for node in &job.nodes {
            for ((device, port), order) in node.ports().zip(0..) {
                if let Some(ports) = all.iter_mut().find(|it| it.link == port.link)
                    && can_be_listed(&device.name)
                    && scope.allows_port(node, device, port)
                {
                    if ports.members.is_empty() {
                        ports.members.reserve(devices);
                    }
                    ports.add(device, port, order, fault(job, node, device, port));
                }
            }
            all.iter_mut().for_each(|it| it.starts.push(it.members.len()));
        }
        all.retain(|it| !it.members.is_empty());
        all
    }

    /// Gives the last node one more port.
    fn add(&mut self, device: &'a Device, port: &'a Port, order: u16, fault: Option<Fault>) {
        let own = &self.members[self.starts[self.starts.len() - 1]..];
        self.members.push(Member {
            device,
            port,
            gid: None,
            pkey: None,
            network: None,
            order,
            seat: own.iter().filter(|it| it.gpu == device.gpu).count() as u16,
            fault,
            gpu: device.gpu,
            rate: port.rate,
            mtu: port.mtu,
            gid_index: None,
        });
    }

    pub(super) fn range(&self, node: usize) -> Range<usize> {
        self.starts[node]..self.starts[node + 1]
    }

    pub(super) fn of(&self, node: usize) -> &[Member<'a>] {
        &self.members[self.range(node)]
    }

    /// The ports without a fault, each with its node and its index in `members`.
    pub(super) fn working(&self) -> impl Iterator<Item = (usize, usize, &Member<'a>)> {
        let all = (0..self.starts.len() - 1)
            .flat_map(move |node| self.range(node).map(move |at| (node, at, &self.members[at])));
        all.filter(|(.., member)| member.fault.is_none())
    }

    /// Lets probes overrule inference about which ports connect.
    pub(super) fn relabel_as_probed(&mut self, job: &Job) {
        for node in job.all().filter(|_| job.known.corrects_networks()) {
            let range = self.range(node);
            for member in &mut self.members[range] {
                if let Some(network) =
                    job.known.network_of(job.name(node), &member.device.name, member.port.port)
                {
                    member.network = Some(u32::MAX - network);
                }
            }
        }
    }
}

pub(super) fn low_memlock(node: &Inventory) -> Option<u64> {
    node.context.memlock_bytes.filter(|&limit| limit <= TOO_LITTLE_MEMLOCK)
}

fn fault(job: &Job, node: &Inventory, device: &Device, port: &Port) -> Option<Fault> {
    if port.state != PortState::Active {
        Some(Fault::Inactive)
    } else if device.unusable.is_some() {
        Some(Fault::CannotOpen)
    } else if low_memlock(node).is_some() {
        Some(Fault::Memlock)
    } else {
        job.known.has_failed(&node.node, &device.name, port.port).then_some(Fault::FailedProbe)
    }
}

//! What a library takes on one node.

use std::{fmt, net::IpAddr};

use railcheck_model::{Device, Gid, Interface, Link, PartitionKey, Port};

#[derive(Debug, Clone)]
pub struct Selection<'a> {
    /// Where it listens for TCP, in its own order. Empty if that cannot be told.
    pub sockets: Vec<Socket<'a>>,
    pub data: Data<'a>,
    /// A choice that is fatal unless all nodes make it alike: what is chosen, and the value.
    pub shared: Option<(&'static str, &'a str)>,
}

impl<'a> Selection<'a> {
    pub(crate) fn new(sockets: Vec<Socket<'a>>, data: Data<'a>) -> Self {
        Self { sockets, data, shared: None }
    }

    /// The RDMA ports that carry the data, if the library picks them itself.
    pub fn endpoints(&self) -> &[Endpoint<'a>] {
        match &self.data {
            Data::Rdma(endpoints) => endpoints,
            _ => &[],
        }
    }
}

/// What carries the job's data between nodes.
#[derive(Debug, Clone)]
pub enum Data<'a> {
    /// All of the selection's sockets.
    Tcp,
    /// At least one port, in the order in which the library pairs them with its peer's.
    Rdma(Vec<Endpoint<'a>>),
    /// A fabric whose devices are left to its vendor's plugin or provider.
    Vendor(Link),
    /// The library starts, with nothing by which to reach another node.
    Nothing,
    /// It depends on something that no inventory shows.
    Unknown,
}

impl<'a> Data<'a> {
    pub(crate) fn rdma_or(endpoints: Vec<Endpoint<'a>>, otherwise: Self) -> Self {
        if endpoints.is_empty() { otherwise } else { Self::Rdma(endpoints) }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Socket<'a> {
    pub interface: &'a Interface,
    pub address: IpAddr,
}

impl<'a> Socket<'a> {
    /// The first address that fits, which is all that a library takes of a named interface.
    pub(crate) fn first(interface: &'a Interface, fits: impl Fn(&IpAddr) -> bool) -> Option<Self> {
        let address = interface.addresses.iter().map(|network| network.addr()).find(fits)?;
        Some(Self { interface, address })
    }
}

/// An RDMA port, as a library would address it.
#[derive(Debug, Clone, Copy)]
pub struct Endpoint<'a> {
    pub device: &'a Device,
    pub port: &'a Port,
    /// On RoCE. Absent if the slot that the library takes is empty.
    pub gid: Option<&'a Gid>,
    /// On InfiniBand, if the port's table is known. Zero if the slot that it takes is empty.
    pub pkey: Option<PartitionKey>,
}

impl<'a> Endpoint<'a> {
    /// Asks for a GID only on RoCE, and for a P_Key only on InfiniBand.
    pub(crate) fn new(
        (device, port): (&'a Device, &'a Port),
        gid: impl FnOnce(&'a Port) -> Option<&'a Gid>,
        pkey: impl FnOnce(&'a Port) -> Option<PartitionKey>,
    ) -> Self {
        let is_partitioned = port.link == Link::Infiniband && !port.pkeys.is_empty();
        Self {
            device,
            port,
            gid: (port.link == Link::Roce).then(|| gid(port)).flatten(),
            pkey: is_partitioned.then(|| pkey(port).unwrap_or(PartitionKey(0))),
        }
    }
}

impl fmt::Display for Endpoint<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.device.name, self.port.port)
    }
}

pub(crate) fn gid_at(port: &Port, index: i64) -> Option<&Gid> {
    port.gids.iter().find(|gid| i64::from(gid.index) == index)
}

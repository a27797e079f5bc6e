//! What a library takes on one node. Ports and interfaces are named by their place in the
//! inventory, so one prediction serves every node of the same shape.

use std::net::IpAddr;

use ipnet::IpNet;
use railcheck_model::{Interface, Inventory, Link, Pkey};

use crate::nccl::GpuNics;

/// The variable whose value keeps the library from starting, or leaves it no way to a peer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Failure(pub &'static str);

/// In the library's own order. Empty if it opens none, or if no inventory shows which.
pub type Sockets = Result<Vec<Socket>, Failure>;

#[derive(Debug, Clone, PartialEq)]
pub struct Prediction<'a> {
    pub sockets: Sockets,
    pub socket_use: SocketUse,
    pub data: Result<Data, Failure>,
    /// A choice that all nodes must make alike, such as a plugin. Absent if it is not known.
    pub variant: Option<&'a str>,
}

impl Prediction<'_> {
    pub(crate) fn tcp(sockets: Sockets, socket_use: SocketUse) -> Self {
        Self { sockets, socket_use, data: Ok(Data::Tcp), variant: None }
    }

    pub fn verbs(&self) -> Option<&Verbs> {
        match &self.data {
            Ok(Data::Verbs(verbs)) => Some(verbs),
            _ => None,
        }
    }

    pub fn ends(&self) -> &[End] {
        self.verbs().map_or(&[], |verbs| &verbs.ends)
    }
}

/// Which of a library's sockets must reach its peers'.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SocketUse {
    /// It bootstraps on the first, and sends on no other.
    First,
    /// It bootstraps on the first, and sends on all, in any order.
    FirstAndEach,
    Each,
    /// Each is joined to the peer's of the same position.
    InOrder,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Socket {
    pub interface: usize,
    pub address: usize,
}

impl Socket {
    /// The first address that fits, which is all that a library takes of a named interface.
    pub(crate) fn first(
        (place, interface): (usize, &Interface),
        fits: impl Fn(IpAddr) -> bool,
    ) -> Option<Self> {
        let address = interface.addresses.iter().position(|address| fits(address.addr()))?;
        Some(Self { interface: place, address })
    }

    pub fn interface(self, node: &Inventory) -> &Interface {
        &node.interfaces[self.interface]
    }

    pub fn address(self, node: &Inventory) -> IpNet {
        self.interface(node).addresses[self.address]
    }
}

/// What carries the job's data between nodes.
#[derive(Debug, Clone, PartialEq)]
pub enum Data {
    Tcp,
    Verbs(Verbs),
    /// A plugin or provider drives these ports in its own way.
    Vendor(Link, Vec<usize>),
    /// It depends on something that no inventory shows.
    Unknown,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Verbs {
    /// At least one, in the order in which the library pairs them with its peer's.
    pub ends: Vec<End>,
    pub pairing: Pairing,
    /// Only of NCCL, on a node whose GPUs are known.
    pub gpus: Option<GpuNics>,
    pub needs_equal_mtus: bool,
    pub needs_equal_fusion: bool,
    pub crosses_routers: bool,
    pub traffic_class: u8,
    pub service_level: u8,
}

impl Verbs {
    pub(crate) fn new(ends: Vec<End>, pairing: Pairing) -> Self {
        Self {
            ends,
            pairing,
            gpus: None,
            needs_equal_mtus: false,
            needs_equal_fusion: false,
            crosses_routers: true,
            traffic_class: 0,
            service_level: 0,
        }
    }
}

/// How a library decides which of its ports talks to which of a peer's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Pairing {
    /// The same position on both, though some traffic goes between positions if it `may_cross`.
    Position { may_cross: bool },
    /// As `Position`, under a topology file that was not read.
    UnknownPosition { may_cross: bool },
    /// The port whose address shares this many bits with the peer's. In IPv6, always 64.
    Subnet { prefix_length: u8 },
    /// Any two that it believes to connect.
    Reachable { keeps_to_subnet: bool },
    /// Each process takes one, which must reach whichever its peers take.
    Any,
}

/// A port, as a library would address it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct End {
    /// Its place in [`Inventory::ports`].
    pub port: usize,
    /// On RoCE, the index that it takes. That slot may be empty.
    pub gid: Option<u16>,
    /// The user's settings lead to this GID, rather than the library's default.
    pub is_gid_chosen: bool,
    /// On InfiniBand, unless the table is not known. Its key is zero if the slot is empty.
    pub pkey: Option<Pkey>,
    pub gpu: Option<u16>,
    /// Equal for ports that the library fuses into one device.
    pub fused_as: usize,
    /// The address that rdma_cm reaches an InfiniBand port by, if the library goes that way.
    pub ipoib: Option<Socket>,
}

impl End {
    pub(crate) fn plain(port: usize, gpu: Option<u16>) -> Self {
        Self { port, gid: None, is_gid_chosen: false, pkey: None, gpu, fused_as: port, ipoib: None }
    }
}

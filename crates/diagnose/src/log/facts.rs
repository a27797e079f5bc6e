//! What one line of a log can show.

use std::net::IpAddr;

use railcheck_model::{Library, Text, Version};

/// Something that a library chose or found.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) enum Fact {
    Version(Library, Version),
    Bootstrap(Socket),
    /// NCCL's transport, such as `IB`, `Socket` or a plugin's name.
    Network(Text),
    /// In the order of NCCL's device numbers.
    Ports(Vec<RdmaPort>),
    Sockets(Vec<Socket>),
    Connection(Connection),
    Setting(&'static str, Text),
    /// One of its communicators has met on several hosts.
    Hosts(u32),
    NoRdma(NoRdma),
    PortWentDown(Text),
    /// A transport of UCX, and its device.
    Lane(Text, Text),
    /// libfabric's provider.
    Provider(Text),
    /// It has chosen an address that leads to no other host.
    LocalProviderAddress(IpAddr),
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Socket {
    pub(crate) interface: Text,
    pub(crate) address: IpAddr,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct RdmaPort {
    /// Such as `mlx5_0:1`.
    pub(crate) name: Text,
    pub(crate) is_roce: bool,
}

/// The sending end of one of NCCL's RDMA connections.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Connection {
    /// Its place in [`Fact::Ports`].
    pub(crate) device: usize,
    pub(crate) mtu: u32,
    /// The index and its address, on RoCE.
    pub(crate) gid: Option<(u16, IpAddr)>,
}

/// The most telling comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum NoRdma {
    CannotOpen,
    NoLibibverbs,
    NoDevice,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Error {
    /// An RDMA end met a TCP end.
    TransportsDiffer,
    LinkLayersDiffer,
    VersionsDiffer,
    PmlsDiffer,
    MessageSizesDiffer,
    RanksClash,
    RanksAbsent,
    /// The peer's address did not resolve, so nothing was sent.
    NoRdmaPath(Gids),
    BadGid(Gids),
    GidTypeUnreadable,
    Unacknowledged(Gids),
    /// A peer's packet was too long for this end.
    BadLength,
    CannotPinMemory,
    NoPartition,
    Dial(Dialler, Option<IpAddr>, DialFailure),
    /// Gloo says this at both ends, the one that dials and the one that listens.
    NeverConnected,
    /// The kernel gave up on a TCP connection that had been made.
    StreamStalled,
    /// A connection reached another rank than the one that was dialled.
    WrongProcess,
    NoTransportToPeer,
    /// UCX has no route from a RoCE port to the one that it is paired with.
    UnroutedRail,
    /// UCX has shared memory and nothing else.
    OnlyLocalTransports,
    UcxLacks(UcxLack),
    NoSuchInterface,
    NoSuchTransport,
    NoUcxPml,
    /// libfabric could not take in the addresses of its peers.
    AddressTable,
    NoRdmaVan,
    UnknownVan,
    RdmaAddressUnresolved,
    /// BytePS, at its own address.
    CannotBind,
    /// What follows on every other host when one has failed.
    PeerLeft(Option<IpAddr>),
    /// A failure that does not give its cause.
    Unexplained,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Gids {
    pub(crate) local: Option<IpAddr>,
    pub(crate) remote: Option<IpAddr>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Dialler {
    /// PyTorch, of the address that the user gave it.
    Store,
    /// Gloo, of what a peer's hostname resolves to.
    Gloo,
    /// A library that picks an interface.
    Other,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum DialFailure {
    Refused,
    NoRoute,
    NoAnswer,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum UcxLack {
    /// It was asked for RDMA, and has none to offer.
    Rdma,
    Dc,
    /// Any other network device or transport that was named.
    Named,
}

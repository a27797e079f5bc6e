//! What the planner finds, as data. Only `report` makes sentences of it.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::{
    Alternative, Basis, Code, Gap, GidType, Library, LibraryShare, Link, PartitionKey, Plan,
    Policy, PortState, Rate, Reasons, Severity, Text, Unused, Version, speed::PortSpeed,
};

/// The planner's answer. `report` words its causes, which makes it an [`Outcome`](crate::Outcome).
#[derive(Debug, Clone, PartialEq)]
pub struct Decision {
    pub policy: Policy,
    /// Causes name nodes by their place in this list.
    pub nodes: Vec<Text>,
    /// One for each node if all are Kubernetes pods, and else none.
    pub pods: Vec<crate::Pod>,
    /// The gravest first.
    pub causes: Vec<(Grade, Cause)>,
    pub alternative: Option<Alternative>,
    /// Present exactly when no cause is an error.
    pub plan: Option<Plan>,
    pub reasons: Vec<Reasons>,
    pub bandwidth: Vec<PortSpeed>,
}

/// A cause's severity under the policy, and what raised it to an error.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Grade {
    pub severity: Severity,
    pub is_denied: bool,
    /// The network on which the job would crawl, if it were let.
    pub crawls_on: Option<NetworkName>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Cause {
    pub kind: CauseKind,
    /// The odd nodes, or all if none stands out. In rising order.
    pub nodes: Vec<usize>,
    /// The library that it concerns, if it does not concern the whole job.
    pub library: Option<Library>,
    /// Each thing that was seen, with the nodes that show it.
    pub evidence: Vec<(Seen, Vec<usize>)>,
}

/// An IP network, by its commonest interface name and its speed at the slowest node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NetworkName {
    pub interface: Text,
    pub rate: Option<Rate>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum CauseKind {
    /// `joined` nodes have a network that the named ones are not on. Zero if none stands out.
    NoCommonNetwork {
        joined: usize,
    },
    OnlyLinkLocalNetwork,
    InterfacesUnknown,
    /// With `instead`, that network was passed over for this one.
    InterfaceMtus {
        network: NetworkName,
        instead: Option<NetworkName>,
    },
    Diverted {
        network: NetworkName,
        instead: Option<NetworkName>,
    },
    OffFasterNetwork {
        rate: Rate,
        used: NetworkName,
    },
    HostnameUnreachable,

    /// The job gets `rails` of the `usual` number. `is_cut_off`: these nodes have none at all.
    MissingPorts {
        link: Link,
        reason: Unused,
        is_cut_off: bool,
        rails: usize,
        usual: usize,
    },
    RdmaOnFewNodes {
        link: Link,
    },
    SlowPorts {
        rate: Rate,
    },
    /// `kept` is absent if the uneven rails stay in the plan.
    RailMtus {
        uneven: usize,
        kept: Option<usize>,
    },
    CrossedRails,
    /// `is_doubtful`: they stand beside addressed rails, and nobody asked for them.
    LinkLocalRails {
        is_doubtful: bool,
    },
    ArpFlux,
    PeerMemoryDiffers,
    Switchless {
        is_ring: bool,
        is_usable: bool,
    },

    /// `is_explained`: another cause already blames the nodes.
    LibraryLosesRails {
        reason: Unused,
        kept: usize,
        of: usize,
        is_explained: bool,
    },
    LibraryLacks(Lack),
    VersionsDiffer,
    PluginsDiffer,
    DcDiffers,
    /// `is_mended`: the plan makes them agree.
    SettingsDiffer {
        names: Vec<&'static str>,
        is_mended: bool,
    },
    /// `was_broken`: the inherited values cannot work, rather than merely take in too much.
    Overridden {
        names: Vec<&'static str>,
        was_broken: bool,
    },
    /// The plan relies on a library that was not seen being a recent one.
    VersionAssumed,
    /// The plan relies on a feature that the user turned on in a release without it.
    PatchAssumed {
        name: &'static str,
    },
    /// The library works alone, and the plan had less to offer.
    LeftAlone,
    /// No setting that the plan knows makes the library's ends meet.
    Unmended(Mismatch),

    InclusionMatchesNothing,
    /// `basis` is that of what the job `gets`. `has_faults`: other causes explain it.
    DemandUnmet {
        gets: LibraryShare,
        basis: Basis,
        has_faults: bool,
    },

    ProbeFailed {
        is_rdma: bool,
        failure: ProbeFailure,
    },
    /// Some of the plan's paths were not tested, or failed too rarely to be believed.
    Unproven {
        has_failure: bool,
    },
    SampledInsteadOfFull {
        most: usize,
    },
    /// `is_located`: the ports were slow with good partners too, so the fault is theirs.
    SlowPath {
        is_rdma: bool,
        is_located: bool,
    },
    /// `--probe bandwidth` has no rate for some ports.
    Unmeasured,
}

/// What keeps a library from RDMA that works.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lack {
    /// It is built without it.
    Build,
    /// No plugin for this fabric was seen, though the job may bring one.
    Plugin(Link),
    /// `NCCL_NET` names a plugin that was not seen.
    NamedPlugin,
    /// rdma_cm needs IP addresses on the ports, in one network.
    Addresses,
    /// BytePS's scheduler is outside the job, at an address on no rail.
    Scheduler(IpAddr),
    /// Open MPI will not choose UCX on these cards or under its settings.
    UcxPml,
    /// It cannot send over TCP, and the job has no RDMA.
    Tcp,
    /// Its GPU-driven transport skips devices for their names.
    DeviceNames,
}

/// Why a library's ends do not meet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mismatch {
    /// It cannot start, or reach anyone, with this variable as it is.
    Setting(&'static str),
    Interfaces,
    Transports,
    /// Its plugin, provider or the like.
    Variants,
    Ports,
    Gids,
    Partitions,
    Mtus,
    Fusion,
    /// Some traffic goes from one rail to another, which it does not reach.
    Crossing,
    /// The subnets by which it chooses ports are not the networks that they are on.
    Subnets,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ProbeFailure {
    Unreachable,
    LosesLargePackets,
    Miscabled,
    Detoured,
}

/// An interface with port 0, or an RDMA device with its port.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PortName(pub Text, pub u8);

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Seen {
    Ports(Vec<PortName>, PortFact),
    /// All that it has of the kind of port in question. May be nothing.
    OnlyPorts(Vec<PortName>),
    OnlyLinks(Vec<Link>),
    Memlock(u64),
    Gap(Gap),
    /// Its first few usable interfaces.
    Subnets(Vec<(Text, IpNet)>),
    InterfaceMtu(Text, u32),
    BestRoute {
        by: Text,
        instead_of: Text,
    },
    SharedSubnet(Vec<Text>),
    Hostname(Option<IpAddr>),
    Build {
        version: Option<Version>,
        path: Option<Text>,
    },
    Plugin(Option<Text>),
    HasDc(bool),
    /// Those that the job may use, by their place on the node.
    Gpus(Vec<u16>),
    Setting(Setting),
    Replaced(Setting, Option<Text>),
}

/// A variable as the job inherits it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Setting {
    pub name: &'static str,
    pub value: Option<Text>,
    pub is_from_file: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum PortFact {
    Inactive(PortState, Option<Text>),
    Closed(Text),
    Unused(Unused),
    /// The version of its best GID, and whether that is IPv4.
    GidKind(GidType, bool),
    Partitions(Vec<PartitionKey>),
    InSubnet(IpNet),
    LinkLocal,
    Managed {
        sm_lid: Option<u32>,
        prefix: Option<u64>,
    },
    Rate(Rate),
    Mtu {
        own: u32,
        usual: u32,
    },
    NeedsGid(u16),
    /// It sits beside `gpu`, and its rail sits at this other port on a usual node.
    Crossed {
        gpu: Option<u16>,
        usual: PortName,
        usual_gpu: Option<u16>,
    },
    LosesLargePackets,
    /// A probe found it on the rail of this port of this node.
    LeadsTo(PortName, Text),
    /// `peers` is empty if it reaches none. `error` is absent for a timeout.
    NoPath {
        sends: bool,
        receives: bool,
        peers: Vec<Text>,
        error: Option<Text>,
        /// The GID index that failed, if another of the port's works.
        gid: Option<u16>,
    },
    /// Traffic for it arrives on this interface: its own if `is_receiver`, or else the peer's.
    Detour {
        by: Text,
        is_receiver: bool,
    },
    NotProbed(Option<Text>),
    FailedOnce,
    Slow {
        sends: bool,
        /// The node at the other end, if either may be at fault.
        peer: Option<Text>,
        rate: Rate,
        loss_percent: Option<u8>,
        expected: Option<Expected>,
    },
    Unmeasured(Text),
}

/// The rate that a slow path falls short of.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Expected {
    OfOthers(Rate),
    OfLink(Rate),
}

impl CauseKind {
    pub fn code(&self) -> Code {
        match self {
            Self::NoCommonNetwork { .. } | Self::OnlyLinkLocalNetwork => Code::NoCommonNetwork,
            Self::InterfacesUnknown => Code::InventoryIncomplete,
            Self::InterfaceMtus { .. } | Self::RailMtus { .. } => Code::MtuMismatch,
            Self::Diverted { .. } => Code::RouteMismatch,
            Self::OffFasterNetwork { .. } => Code::RailMissing,
            Self::HostnameUnreachable => Code::HostnameUnreachable,
            Self::MissingPorts { reason, is_cut_off, .. } => match (reason, is_cut_off) {
                (Unused::CannotOpen, _) => Code::RdmaUnusable,
                (Unused::Memlock, _) => Code::MemlockLow,
                (Unused::OtherPartition, _) => Code::PkeyMismatch,
                (Unused::NotRequested, _) => Code::SettingsDiffer,
                (Unused::NoGid, true) => Code::GidUnusable,
                (Unused::Unreachable, true) => Code::FabricSplit,
                (_, true) => Code::MixedFabric,
                (_, false) => Code::RailMissing,
            },
            Self::RdmaOnFewNodes { .. } => Code::MixedFabric,
            Self::SlowPorts { .. } => Code::LinkSlow,
            Self::CrossedRails => Code::RailsCrossed,
            Self::ArpFlux => Code::ArpFlux,
            Self::Switchless { is_usable: true, .. } => Code::Switchless,
            Self::Switchless { is_usable: false, .. } => Code::FabricSplit,
            Self::LibraryLosesRails { reason, .. } => match reason {
                Unused::Crossed | Unused::OtherGpus => Code::RailsCrossed,
                Unused::UnequalMtu => Code::MtuMismatch,
                Unused::GidIndex => Code::GidUnusable,
                Unused::PkeyIndex => Code::PkeyMismatch,
                Unused::Isolated => Code::FabricSplit,
                _ => Code::LibraryLacksRdma,
            },
            Self::LibraryLacks(_) => Code::LibraryLacksRdma,
            Self::PeerMemoryDiffers
            | Self::VersionsDiffer
            | Self::PluginsDiffer
            | Self::DcDiffers => Code::LibraryMismatch,
            Self::SettingsDiffer { .. } => Code::SettingsDiffer,
            Self::Overridden { .. } => Code::SettingOverridden,
            Self::VersionAssumed | Self::PatchAssumed { .. } => Code::VersionAssumed,
            Self::LeftAlone | Self::Unmended(_) => Code::PlanWithheld,
            Self::InclusionMatchesNothing | Self::DemandUnmet { .. } => Code::RequirementUnmet,
            Self::ProbeFailed { failure, .. } => match failure {
                ProbeFailure::Unreachable => Code::ProbeFailed,
                ProbeFailure::LosesLargePackets => Code::MtuMismatch,
                ProbeFailure::Miscabled => Code::RailsCrossed,
                ProbeFailure::Detoured => Code::RouteMismatch,
            },
            Self::SlowPath { .. } => Code::SlowPath,
            Self::LinkLocalRails { .. }
            | Self::Unmeasured
            | Self::Unproven { .. }
            | Self::SampledInsteadOfFull { .. } => Code::ProbeIncomplete,
        }
    }
}

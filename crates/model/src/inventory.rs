//! What a node has.

use std::net::{IpAddr, Ipv6Addr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{
    Context, Counters, PartitionKey, Pcie, Rate, Text, capped::at_most, limits,
    outcome::is_default, spelling::words,
};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inventory {
    pub format: u32,
    pub node: Text,
    /// In kernel order. Empty if they are not known.
    #[serde(default, deserialize_with = "at_most::<{ limits::INTERFACES }, _, _>")]
    pub interfaces: Vec<Interface>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(deserialize_with = "at_most::<{ limits::ROUTES }, _, _>")]
    pub routes: Vec<Route>,
    /// In verbs order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(deserialize_with = "at_most::<{ limits::RDMA_PORTS }, _, _>")]
    pub rdma: Vec<Device>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(deserialize_with = "at_most::<{ limits::GAPS }, _, _>")]
    pub gaps: Vec<Gap>,
    #[serde(default, skip_serializing_if = "Context::is_empty")]
    pub context: Context,
}

impl Inventory {
    pub fn interface(&self, name: &str) -> Option<&Interface> {
        self.interfaces.iter().find(|interface| interface.name == name)
    }

    /// Every RDMA port with its device, in verbs order.
    pub fn ports(&self) -> impl Iterator<Item = (&Device, &Port)> {
        self.rdma.iter().flat_map(|device| device.ports.iter().map(move |port| (device, port)))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Interface {
    pub name: Text,
    pub kind: InterfaceKind,
    /// Enabled, with carrier.
    pub up: bool,
    pub mtu: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub speed_mbps: Option<u32>,
    /// In kernel order. Libraries that are given an interface take its first address.
    #[serde(default)]
    #[serde(deserialize_with = "at_most::<{ limits::ADDRESSES }, _, _>")]
    pub addresses: Vec<IpNet>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arp: Option<Arp>,
    /// The bridge or Open vSwitch that this interface is a port of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bridge: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pcie: Option<Pcie>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counters: Option<Box<Counters>>,
}

impl Interface {
    /// Whether it has an address that means something beyond its own link.
    pub fn is_addressed(&self) -> bool {
        self.addresses.iter().any(|network| match network.addr() {
            IpAddr::V4(address) => !address.is_link_local(),
            IpAddr::V6(address) => !address.is_unicast_link_local(),
        })
    }

    /// False for those that come and go with containers.
    pub fn is_lasting(&self) -> bool {
        use InterfaceKind::{Bond, Ethernet, Ipoib, Macvlan, Veth, Vlan};
        matches!(self.kind, Ethernet | Ipoib | Bond)
            || matches!(self.kind, Vlan | Macvlan | Veth) && self.is_addressed()
    }
}

words! {
    #[derive(Default)]
    InterfaceKind {
        Ethernet = "ethernet",
        Ipoib = "ipoib",
        Bond = "bond",
        Vlan = "vlan",
        Macvlan = "macvlan",
        Bridge = "bridge",
        Veth = "veth",
        Tunnel = "tunnel",
        Loopback = "loopback",
        #[default]
        Other = "other",
    } else Other
}

/// The ARP settings in force on an interface: the larger of its own and those of `all`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Arp {
    pub ignore: u8,
    pub announce: u8,
    pub filter: bool,
}

/// One way out. A multipath route is one of these for each next hop.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    pub to: IpNet,
    pub interface: Text,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub via: Option<IpAddr>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub metric: u32,
    /// The source prefix of the policy rule that selects this route's table.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<IpNet>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Device {
    pub name: Text,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub driver: Option<Text>,
    /// PCI address, such as `0000:18:00.0`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pci: Option<Text>,
    /// Vendor and device, such as `15b3:1021`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pci_id: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pcie: Option<Pcie>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub firmware: Option<Text>,
    /// Index of the nearest GPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu: Option<u16>,
    /// How far that GPU is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_path: Option<GpuPath>,
    /// Its ports lead only to the board's own NVSwitches, and carry no job's traffic.
    #[serde(default, skip_serializing_if = "is_default")]
    pub manages_nvswitch: bool,
    /// Why this process cannot open the device.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unusable: Option<Text>,
    #[serde(deserialize_with = "at_most::<{ limits::RDMA_PORTS }, _, _>")]
    pub ports: Vec<Port>,
}

impl Device {
    /// The device's name alone where that is enough, so that names fold: `mlx5_[0-7]`.
    pub fn port_name(&self, port: &Port) -> Text {
        match self.ports.len() {
            1 => self.name.clone(),
            _ => format!("{}:{}", self.name, port.port).into(),
        }
    }
}

words! {
    /// What lies between a NIC and a GPU, in NCCL's words. The nearest comes first.
    GpuPath {
        /// One PCI switch.
        Pix = "pix",
        /// Several PCI switches.
        Pxb = "pxb",
        /// A CPU.
        Phb = "phb",
        /// The link between two NUMA nodes.
        Sys = "sys",
    } else Sys
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Port {
    pub port: u8,
    pub link: Link,
    pub state: PortState,
    /// The physical state of a port that is not active, such as `Polling`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub physical: Option<Text>,
    #[serde(rename = "rate_gbps", skip_serializing_if = "Option::is_none")]
    pub rate: Option<Rate>,
    /// The driver is known to report this rate whatever the link's speed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rate_is_nominal: bool,
    /// The active RDMA MTU, 256 to 4096.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mtu: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sm_lid: Option<u32>,
    /// The port's IPoIB interface.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interface: Option<Text>,
    /// Without empty slots.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(deserialize_with = "at_most::<{ limits::TABLE_ENTRIES }, _, _>")]
    pub pkeys: Vec<Pkey>,
    /// Without empty slots.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(deserialize_with = "at_most::<{ limits::TABLE_ENTRIES }, _, _>")]
    pub gids: Vec<Gid>,
    /// Slots that hold a GID whose value or type cannot be read. Empty slots are not among them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(deserialize_with = "at_most::<{ limits::TABLE_ENTRIES }, _, _>")]
    pub unreadable_gids: Vec<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counters: Option<Box<Counters>>,
}

impl Port {
    /// Only RoCE needs an IP address.
    pub fn is_addressed(&self) -> bool {
        self.link != Link::Roce || self.gids.iter().any(|entry| !entry.gid.is_unicast_link_local())
    }
}

words! {
    #[derive(Default)]
    Link {
        Infiniband = "infiniband",
        Roce = "roce",
        Iwarp = "iwarp",
        Efa = "efa",
        Slingshot = "slingshot",
        Omnipath = "omnipath",
        #[default]
        Other = "other",
    } else Other
}

impl Link {
    /// The name as prose spells it.
    pub fn title(self) -> &'static str {
        match self {
            Self::Infiniband => "InfiniBand",
            Self::Roce => "RoCE",
            Self::Iwarp => "iWARP",
            Self::Efa => "EFA",
            Self::Slingshot => "Slingshot",
            Self::Omnipath => "Omni-Path",
            Self::Other => "RDMA",
        }
    }
}

words! {
    #[derive(Default)]
    PortState {
        Active = "active",
        Down = "down",
        Init = "init",
        Armed = "armed",
        #[default]
        Other = "other",
    } else Other
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pkey {
    pub index: u16,
    pub key: PartitionKey,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gid {
    pub index: u16,
    pub gid: Ipv6Addr,
    #[serde(rename = "type")]
    pub kind: GidType,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interface: Option<Text>,
}

impl Gid {
    /// The IP address that a RoCE GID stands for.
    pub fn address(&self) -> IpAddr {
        self.gid.to_canonical()
    }
}

words! {
    GidType {
        Ib = "ib",
        V1 = "v1",
        V2 = "v2",
        Other = "other",
    } else Other
}

/// A fact that could not be read.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Gap {
    pub what: String,
    pub why: String,
}

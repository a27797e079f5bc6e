//! Why a verdict uses each port or leaves it out, and why it changes each variable.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Library, Link, Rate, Text, outcome::is_default, spelling::words};

/// The reasons for some nodes, which are all treated alike.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Reasons {
    pub nodes: Vec<Text>,
    /// Every RDMA port, in the inventory's order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<PortUse>,
    /// How many devices a finding says that these nodes lack altogether.
    #[serde(default, skip_serializing_if = "is_default")]
    pub absent_ports: usize,
    /// Every variable that the plan sets or unsets. Empty in a refusal.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub variables: Vec<VariableChange>,
}

/// What becomes of one port. In a refusal, what would have become of it.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PortUse {
    pub device: Text,
    pub port: u8,
    pub link: Link,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu: Option<u16>,
    /// The rate that the planner believes, which a driver may understate.
    #[serde(rename = "rate_gbps", skip_serializing_if = "Option::is_none")]
    pub rate: Option<Rate>,
    /// Its place among the plan's rails.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rail: Option<usize>,
    /// Why it is on no rail. Present exactly when `rail` is absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unused: Option<Unused>,
    /// How its use, or the reason against it, is known.
    pub basis: Basis,
    /// The libraries that send on it. One may keep its own choice of a port that is on no rail.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub libraries: Vec<Library>,
    /// The libraries that could use RDMA and leave this rail out.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub left_out_by: BTreeMap<Library, Unused>,
    /// What a finding holds against it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flaw: Option<Flaw>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct VariableChange {
    pub name: Text,
    /// Absent if it is unset.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<Text>,
    /// What the job would have had, from its environment or a config file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inherited: Option<Text>,
    pub purpose: Purpose,
    /// How the fault that it mends is known, or that the choice which it pins works.
    pub basis: Basis,
}

words! {
    /// How something is known, from the weakest.
    Basis {
        /// A rule of thumb. It chooses between things that all work, orders a probe, or informs.
        Guessed = "guessed",
        /// The inventories show it.
        Certain = "certain",
        /// It was tested on the wire.
        Probed = "probed",
    } else Guessed
}

words! {
    /// Why a port carries none of the job's data.
    Unused {
        /// It is not active.
        Down = "down",
        CannotOpen = "cannot-open",
        /// The node's locked-memory limit is too low for RDMA.
        Memlock = "memlock",
        /// It only manages the board's NVSwitches.
        Nvswitch = "nvswitch",
        /// The libraries cannot drive its kind, such as iWARP, or cannot spell its name.
        Unsupported = "unsupported",
        /// `--include`, `--exclude` or `--transport` leaves it out.
        Excluded = "excluded",
        /// The user's own device list leaves it out.
        NotRequested = "not-requested",
        ProbeFailed = "probe-failed",
        /// It has no GID that could carry traffic.
        NoGid = "no-gid",
        /// It is not in the InfiniBand partition that the others share.
        OtherPartition = "other-partition",
        /// Its network, or its kind of GID, reaches too few of the nodes.
        Unreachable = "unreachable",
        /// It works, but some node has no port to match it.
        Unmatched = "unmatched",
        /// Its GPU has a nearer port.
        Farther = "farther",
        /// It is slower than the rails, as storage and management ports are.
        Slower = "slower",
        /// Its GPU has a port on the main network, and this one leads to another.
        SideNetwork = "side-network",
        /// The job uses another kind of fabric, with more bandwidth.
        OtherFabric = "other-fabric",
        /// The nodes are cabled pairwise, and the library cannot choose a port by its peer.
        Switchless = "switchless",
        /// Its rail's ports differ in MTU, which the library cannot cope with.
        UnequalMtu = "unequal-mtu",
        /// Its rail sits at different positions on different nodes.
        Crossed = "crossed",
        /// The job holds different GPUs on different nodes, which would each take another rail.
        OtherGpus = "other-gpus",
        /// No setting selects the right GID here and on the node's other ports.
        GidIndex = "gid-index",
        /// Its partition sits at another index than on the node's other ports.
        PkeyIndex = "pkey-index",
        /// The library would connect it to ports of another, isolated network.
        Isolated = "isolated",
        /// The library takes no more ports.
        TooMany = "too-many",
        /// The library is built without RDMA, or its settings turn that off.
        LibraryOff = "library-off",
        /// The job is one node.
        Local = "local",
        Other = "other",
    } else Other
}

words! {
    /// What is wrong with a port, the gravest first.
    Flaw {
        /// It should be on a rail, and `unused` says why it is not.
        Lost = "lost",
        Crossed = "crossed",
        Slow = "slow",
        /// Its MTU differs from its rail's.
        Mtu = "mtu",
        Other = "other",
    } else Other
}

words! {
    /// What a change to a variable is for.
    Purpose {
        /// It states what the library would choose anyway.
        Pin = "pin",
        /// It puts the library on IP interfaces that reach every node.
        CommonNetwork = "common-network",
        /// It keeps the library to the ports that make rails.
        Rails = "rails",
        /// It selects GIDs that reach the peers'.
        Gid = "gid",
        /// It selects the partition that all nodes share.
        Partition = "partition",
        /// It makes every node start the same transport.
        OneTransport = "one-transport",
        /// It keeps the library on TCP, since it has no RDMA that reaches every node.
        Tcp = "tcp",
        /// It keeps traffic within each rail, since the rails do not reach each other.
        IsolatedRails = "isolated-rails",
        /// It has the library choose each port by its peer's subnet.
        CrossedRails = "crossed-rails",
        /// It has NCCL take each NIC to sit beside its rail's GPU.
        NicPlaces = "nic-places",
        /// It lets traffic leave a port's subnet, as routed rails need.
        RoutedRails = "routed-rails",
        /// It stops a fusion of ports that would differ between nodes or fail.
        Fusion = "fusion",
        /// It replaces a value with which the library cannot start.
        Unusable = "unusable",
        /// It gives all nodes one value, which they must share.
        Agreement = "agreement",
        /// It has torchrun meet on the control network. The node adds these itself.
        Torchrun = "torchrun",
        Other = "other",
    } else Other
}

//! A node's GPUs, which decide which NIC NCCL takes for what.

use std::{fmt, str::FromStr};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::{
    GpuPath, Misspelt, Text, capped::at_most, limits, outcome::is_default, spelling::words,
};

/// As NCCL sees them: its topology file overrules the PCI tree.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Gpus {
    /// In the order of their PCI addresses. Everywhere else, a GPU is its place in this list.
    #[serde(deserialize_with = "at_most::<{ limits::GPUS }, _, _>")]
    pub cards: Vec<Gpu>,
    /// Whether NVLink joins every two of those that the driver shows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nvlink: Option<bool>,
    /// The most that the first one's PCIe link can do on each lane, in GT/s.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pcie_speed: Option<u16>,
    #[serde(skip_serializing_if = "is_default")]
    pub cpu: CpuKind,
    /// railcheck runs in the job's own process, and can write it a topology file.
    #[serde(skip_serializing_if = "is_default")]
    pub takes_topology_file: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Gpu {
    /// What the job's nvidia-smi calls it. Absent if the job may not use it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub number: Option<u16>,
    /// The first GPU within each of these distances, which may be this one.
    pub pix: u16,
    pub pxb: u16,
    pub phb: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub socket: Option<u16>,
}

words! {
    /// The CPUs to which NCCL credits a link of their own speed between NUMA nodes.
    #[derive(Default)]
    CpuKind {
        Skylake = "skylake",
        SapphireRapids = "sapphire-rapids",
        EmeraldRapids = "emerald-rapids",
        Zen = "zen",
        Zen3 = "zen3",
        Zen5 = "zen5",
        #[default]
        Other = "other",
    } else Other
}

impl Gpus {
    /// Those that the job may use, each with its number.
    pub fn held(&self) -> impl Iterator<Item = (u16, u16)> + Clone {
        (0..).zip(&self.cards).filter_map(|(gpu, card)| Some((gpu, card.number?)))
    }

    pub fn distance(&self, a: u16, b: u16) -> GpuPath {
        match (self.card(a), self.card(b)) {
            (Some(a), Some(b)) if a.pix == b.pix => GpuPath::Pix,
            (Some(a), Some(b)) if a.pxb == b.pxb => GpuPath::Pxb,
            (Some(a), Some(b)) if a.phb == b.phb => GpuPath::Phb,
            _ => GpuPath::Sys,
        }
    }

    /// False if that is not known.
    pub fn share_a_socket(&self, a: u16, b: u16) -> bool {
        let socket = |gpu| self.card(gpu)?.socket;
        self.distance(a, b) <= GpuPath::Pxb || socket(a).is_some() && socket(a) == socket(b)
    }

    fn card(&self, gpu: u16) -> Option<&Gpu> {
        self.cards.get(usize::from(gpu))
    }
}

/// The GPU that each RDMA device is to serve, in NCCL's order: `mlx5_1=0,mlx5_0=1`.
/// It is all that a plan says of a topology file. The node writes the file itself.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NicGpus(pub Vec<(Text, u16)>);

impl NicGpus {
    pub const VARIABLE: &str = "RAILCHECK_NIC_GPUS";

    pub fn gpu_of(&self, device: &str) -> Option<u16> {
        self.0.iter().find(|(name, _)| name == device).map(|(_, gpu)| *gpu)
    }
}

impl FromStr for NicGpus {
    type Err = Misspelt;

    fn from_str(text: &str) -> Result<Self, Misspelt> {
        let entry = |entry: &str| {
            let (device, gpu) = entry.trim().rsplit_once('=')?;
            Some((device.into(), gpu.parse().ok()?))
        };
        let entries = text.split(',').map(entry).collect::<Option<_>>();
        entries.map(Self).ok_or_else(|| Misspelt::new(text, "a list such as mlx5_1=0,mlx5_0=1"))
    }
}

impl fmt::Display for NicGpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().format_with(",", |(name, gpu), f| f(&format_args!("{name}={gpu}"))).fmt(f)
    }
}

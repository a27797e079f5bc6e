//! Which NIC each of the job's GPUs receives on, and which it sends from.
//!
//! Nodes never compare these. Each works out its own from its PCI tree, and takes for granted that
//! a peer's are the same. tests/nccl holds this model to the real library.

use std::cmp::Reverse;

use itertools::Itertools;
use railcheck_model::{CpuKind, GpuPath, Gpus};

use super::{CROSS_NIC, DISABLE_INTRA, places::Place};
use crate::{environment::Environment, versions::Feature};

/// Hopper came with PCIe 5, which runs at this many GT/s.
const HOPPERS_PCIE_SPEED: u16 = 32;
/// With this many rails NVLink is what limits a ring, so that leaving by another NIC pays.
const RAILS_THAT_FILL_NVLINK: usize = 7;

/// A device as NCCL's search sees it. Fused ports are one.
pub(super) struct Nic<'a> {
    /// The `fused_as` of its ends.
    pub(super) id: usize,
    pub(super) place: Place<'a>,
    pub(super) mbps: u64,
    /// It has the first port that NCCL listed.
    pub(super) is_first: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct GpuNics {
    /// As they would be if the GPUs were kept together.
    pub whole: Routes,
    /// As they are. There are several if NCCL joins the node's own GPUs through the network.
    pub parts: Vec<Routes>,
    /// Its rings or trees must pass through a CPU, so they may also take NICs that are far from every GPU.
    pub may_take_far_nics: bool,
}

/// The GPUs that NCCL takes for one node. `N` names a NIC.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Routes<N = usize> {
    gpus: Vec<GpuRoutes<N>>,
    /// Every GPU sends from the NIC of the GPU here that has its peer's number.
    keeps_to_rails: bool,
    /// In a communicator of this many nodes, rings leave by one NIC and arrive at another.
    pub rings_cross_from: Option<usize>,
    /// Where the search for a tree comes to nothing, trees crawl over this NIC alone.
    pub tree_nic: Option<N>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct GpuRoutes<N> {
    number: u16,
    /// Its channels take these in turn.
    nics: Vec<N>,
    /// The node's other GPUs can send through it, over NVLink.
    relays: bool,
}

impl<N: PartialEq> Routes<N> {
    pub fn nics(&self) -> impl Iterator<Item = &N> {
        self.gpus.iter().flat_map(|gpu| &gpu.nics)
    }

    pub fn map<M>(&self, name: impl Fn(&N) -> M) -> Routes<M> {
        let gpu = |GpuRoutes { number, nics, relays }: &GpuRoutes<N>| GpuRoutes {
            number: *number,
            nics: nics.iter().map(&name).collect(),
            relays: *relays,
        };
        Routes {
            gpus: self.gpus.iter().map(gpu).collect(),
            keeps_to_rails: self.keeps_to_rails,
            rings_cross_from: self.rings_cross_from,
            tree_nic: self.tree_nic.as_ref().map(&name),
        }
    }

    /// As they would be under `NCCL_CROSS_NIC=0`.
    pub fn kept_to_rails(self) -> Self {
        Self { keeps_to_rails: true, rings_cross_from: None, ..self }
    }

    /// Whether each GPU here sends to each of the peer's from a NIC of the same name.
    pub fn reach(&self, peer: &Self) -> bool {
        self.tree_nic == peer.tree_nic
            && self.gpus.iter().cartesian_product(&peer.gpus).all(|(sender, receiver)| {
                let namesake = self.gpus.iter().find(|gpu| gpu.number == receiver.number);
                let from =
                    namesake.filter(|gpu| self.keeps_to_rails || gpu.relays).unwrap_or(sender);
                let channels = from.nics.iter().cycle().zip(receiver.nics.iter().cycle());
                channels.take(from.nics.len() * receiver.nics.len()).all(|(a, b)| a == b)
            })
    }
}

/// The nearest comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Way {
    Switches(GpuPath),
    /// Over NVLink, and then through the GPU beside it.
    Relayed,
    Cpus(GpuPath),
}

struct Search<'s> {
    environment: Environment<'s>,
    all: &'s Gpus,
    /// Each GPU that takes part, and its number.
    gpus: &'s [(u16, u16)],
    nics: &'s [Nic<'s>],
}

/// `nics` are in NCCL's order.
pub(super) fn gpu_nics(environment: Environment<'_>, nics: &[Nic<'_>]) -> Option<GpuNics> {
    let all = environment.node.context.gpus.as_ref()?;
    let held = all.held().collect_vec();
    if held.is_empty() || nics.iter().any(|nic| nic.place.gpu.is_none()) {
        return None;
    }
    let whole = Search { environment, all, gpus: &held, nics };
    // Where NICs are faster than the link between CPUs, it takes each CPU's GPUs for a node.
    let has_fast_nic = |&(gpu, _): &(u16, u16)| {
        nics.iter().any(|nic| {
            whole.distance(gpu, nic) <= GpuPath::Pxb && whole.mbps(nic) > whole.between_cpus()
        })
    };
    let splits = all.nvlink != Some(true)
        && environment.number(DISABLE_INTRA) != Some(1)
        && held.iter().all(has_fast_nic);
    let cpu = |(gpu, _): &(u16, u16)| splits.then(|| all.cards[usize::from(*gpu)].phb);
    let parts = held.iter().map(cpu).unique();
    let part = |own| held.iter().copied().filter(|gpu| cpu(gpu) == own).collect_vec();
    let parts = parts.map(|own| Search { gpus: &part(own), ..whole }.routes()).collect();
    Some(GpuNics { whole: whole.routes(), parts, may_take_far_nics: whole.passes_a_cpu() })
}

impl Search<'_> {
    fn routes(&self) -> Routes {
        let environment = self.environment;
        let may_relay = self.all.nvlink == Some(true)
            && environment.number("NCCL_PXN_DISABLE") != Some(1)
            && environment.node.context.peer_memory != Some(false);
        let is_beside = |gpu, nic: usize| self.distance(gpu, &self.nics[nic]) <= GpuPath::Pxb;
        let direct = self.gpus.iter().flat_map(|&gpu| {
            self.nics_of(gpu, &[]).into_iter().filter(move |&nic| is_beside(gpu.0, nic))
        });
        let relayed = direct.filter(|_| may_relay).unique().collect_vec();
        let gpu = |&(gpu, number): &(u16, u16)| {
            let nics = self.nics_of((gpu, number), &relayed);
            let relays = nics.iter().all(|nic| relayed.contains(nic));
            GpuRoutes { number, nics: nics.iter().map(|&nic| self.nics[nic].id).collect(), relays }
        };
        let gpus = self.gpus.iter().map(gpu).collect_vec();
        let rails = gpus.iter().flat_map(|gpu| &gpu.nics).unique().count();
        let cross_nic = environment.number(CROSS_NIC).unwrap_or(2);
        // Two rings that swap their NICs at every node meet again after an even number of nodes.
        let swaps = !environment.has(Feature::NcclCrossesFreely) && rails % gpus.len() == 0;
        let rings_cross_from = match cross_nic {
            _ if gpus.len() == 1 => None,
            0 => None,
            1 => Some(if swaps { 3 } else { 2 }),
            _ => (rails >= RAILS_THAT_FILL_NVLINK && !self.is_before_hopper()).then_some(3),
        };
        let tree_nic = self.nics.iter().find(|nic| nic.is_first && !self.finds_a_tree(&relayed));
        let tree_nic = tree_nic.map(|nic| nic.id);
        Routes { gpus, keeps_to_rails: cross_nic == 0, rings_cross_from, tree_nic }
    }

    fn is_before_hopper(&self) -> bool {
        self.all.pcie_speed.is_some_and(|speed| speed < HOPPERS_PCIE_SPEED)
    }

    /// Without NVLink, a ring does so to join two switches. Before Hopper a tree does so too, since
    /// two GPUs must receive on its NIC.
    fn passes_a_cpu(&self) -> bool {
        let trees = self.gpus.iter().counts_by(|(gpu, _)| self.all.cards[usize::from(*gpu)].pxb);
        let has_lone_gpu = self.is_before_hopper() && trees.values().contains(&1);
        trees.len() > 1 && (self.all.nvlink != Some(true) || has_lone_gpu)
    }

    /// A tree needs a NIC that two GPUs receive on. Some releases look for one no farther than the
    /// farthest NIC that a GPU sends on, which with NVLink is not far.
    fn finds_a_tree(&self, relayed: &[usize]) -> bool {
        let is_beside = |gpu: &&(u16, u16), nic| self.distance(gpu.0, nic) <= GpuPath::Pxb;
        let is_shared = |nic| self.gpus.iter().filter(|gpu| is_beside(gpu, nic)).count() > 1;
        !self.environment.has(Feature::NcclBoundsSearch)
            || self.environment.has(Feature::NcclAlwaysFindsTree)
            || !self.is_before_hopper()
            || self.gpus.len() == 1
            || relayed.len() < self.nics.len()
            || self.nics.iter().any(is_shared)
    }

    /// What NCCL reckons that a NIC carries, in a slot like the GPUs'.
    fn mbps(&self, nic: &Nic<'_>) -> u64 {
        const MBPS_FOR_EACH_GT: u64 = 12_000;
        self.all.pcie_speed.map_or(nic.mbps, |own| nic.mbps.min(u64::from(own) * MBPS_FOR_EACH_GT))
    }

    /// What NCCL reckons that the link between two NUMA nodes carries, in Mb/s.
    fn between_cpus(&self) -> u64 {
        let has = |feature| self.environment.has(feature);
        let gigabytes = match self.all.cpu {
            CpuKind::EmeraldRapids if has(Feature::NcclKnowsRapids) => 40,
            CpuKind::SapphireRapids if has(Feature::NcclKnowsRapids) => 22,
            CpuKind::Skylake | CpuKind::SapphireRapids | CpuKind::EmeraldRapids => 10,
            CpuKind::Zen5 if has(Feature::NcclSharesCards) => 32,
            CpuKind::Zen3 if has(Feature::NcclSharesCards) => 24,
            CpuKind::Zen | CpuKind::Zen3 | CpuKind::Zen5 => 16,
            CpuKind::Other => 6,
        };
        gigabytes * 8000
    }

    fn distance(&self, gpu: u16, nic: &Nic<'_>) -> GpuPath {
        let between = nic.place.gpu.map_or(GpuPath::Sys, |near| self.all.distance(near, gpu));
        between.max(nic.place.path.unwrap_or(GpuPath::Pix))
    }

    /// The best is the least: bandwidth counts first, and then the way.
    fn rank(&self, gpu: u16, nic: usize, relayed: &[usize]) -> (Reverse<u64>, Way) {
        let mbps = self.mbps(&self.nics[nic]);
        let (mbps, way) = match self.distance(gpu, &self.nics[nic]) {
            near @ (GpuPath::Pix | GpuPath::Pxb) => (mbps, Way::Switches(near)),
            _ if relayed.contains(&nic) => (mbps, Way::Relayed),
            GpuPath::Phb => (mbps, Way::Cpus(GpuPath::Phb)),
            GpuPath::Sys => (mbps.min(self.between_cpus()), Way::Cpus(GpuPath::Sys)),
        };
        (Reverse(mbps), way)
    }

    /// The GPUs that share some best NICs spread over them, starting at one that their number gives.
    fn nics_of(&self, (gpu, number): (u16, u16), relayed: &[usize]) -> Vec<usize> {
        let best = (0..self.nics.len()).min_set_by_key(|&nic| self.rank(gpu, nic, relayed));
        let sharers =
            self.gpus.iter().min_set_by_key(|(gpu, _)| self.rank(*gpu, best[0], &[])).len();
        let by_card = self.environment.has(Feature::NcclSharesCards);
        let is_one_card = |a: &usize, b: &usize| self.nics[*a].place == self.nics[*b].place;
        let shares = best.chunk_by(|a, b| by_card && is_one_card(a, b)).collect_vec();
        let (number, each) = (usize::from(number), shares.len().div_ceil(sharers));
        let is_within = !by_card && self.environment.has(Feature::NcclCountsWithinSwitch);
        let first = match if is_within { number % sharers } else { number } {
            own if shares.len().is_power_of_two() => {
                own.reverse_bits().checked_shr(usize::BITS - shares.len().ilog2()).unwrap_or(0)
            }
            own if by_card => own * each,
            own => own,
        };
        (0..each).flat_map(|nth| shares[(first + nth) % shares.len()]).copied().collect()
    }
}

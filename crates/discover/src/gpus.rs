//! A node's NVIDIA GPUs: how near each other they sit, and which of them the job may use.

use std::{fs, path::Path};

use itertools::Itertools;
use railcheck_model::{CpuKind, Gpu, GpuPath, Text, limits};
use rustix::fs::{Access, access};

use crate::{
    pci::{Position, Slot},
    sysfs,
};

/// What a process has to go by, besides sysfs.
pub(crate) struct Sight<'a> {
    /// Where `proc` and `dev` are.
    pub(crate) root: &'a Path,
    pub(crate) cuda_visible_devices: Option<&'a str>,
}

/// Without a `sight`, as for a daemon, the job may use them all.
pub(crate) fn describe(
    sys: &Path,
    gpus: &[(Slot, Position)],
    sight: Option<Sight<'_>>,
) -> Option<Vec<Gpu>> {
    let is_nvidia =
        |(slot, _): &(Slot, _)| sys.join("bus/pci/drivers/nvidia").join(slot.address()).exists();
    if !(1..=limits::GPUS).contains(&gpus.len()) || !gpus.iter().all(is_nvidia) {
        return None;
    }
    let addresses = gpus.iter().map(|(slot, _)| slot.address()).collect_vec();
    let numbers = sight.and_then(|sight| sight.numbers(&addresses));
    let card = |(place, (_, own)): (u16, &(Slot, Position))| {
        let first_within = |path: GpuPath| {
            let mut earlier = (0..place).zip(gpus);
            earlier.find(|(_, (_, other))| own.path_to(other) <= path).map_or(place, |near| near.0)
        };
        Gpu {
            number: numbers.as_ref().map_or(Some(place), |all| all[usize::from(place)]),
            pix: first_within(GpuPath::Pix),
            pxb: first_within(GpuPath::Pxb),
            phb: first_within(GpuPath::Phb),
            socket: socket(sys, own),
        }
    };
    Some((0..).zip(gpus).map(card).collect())
}

/// As in `32.0 GT/s PCIe`.
pub(crate) fn pcie_speed(gpu: &Slot) -> Option<u16> {
    gpu.attribute("max_link_speed")?.split(['.', ' ']).next()?.parse().ok()
}

/// From `cpu:type:x86,ven0002fam0019mod0001:...`, by NCCL's own limits.
pub(crate) fn cpu_kind(modalias: &str) -> Option<CpuKind> {
    let field = |name| u16::from_str_radix(modalias.split_once(name)?.1.get(..4)?, 16).ok();
    Some(match (field(",ven")?, field("fam")?, field("mod")?) {
        (0, 6, 0xcf..) => CpuKind::EmeraldRapids,
        (0, 6, 0x8f..) => CpuKind::SapphireRapids,
        (0, 6, 0x55..) => CpuKind::Skylake,
        (2, 0x1a.., _) => CpuKind::Zen5,
        (2, 0x19, _) => CpuKind::Zen3,
        (2, ..) => CpuKind::Zen,
        _ => CpuKind::Other,
    })
}

/// A socket may be several NUMA nodes. Where sysfs shows no more, each counts as a socket.
pub(crate) fn socket(sys: &Path, position: &Position) -> Option<u16> {
    const UNSEEN_PACKAGES: u16 = 1000;
    let node: u16 = position.numa_node.as_ref()?.parse().ok()?;
    let system = sys.join("devices/system");
    let package = || {
        let cpus = sysfs::text(system.join(format!("node/node{node}/cpulist"))).ok()?;
        let first = cpus.split([',', '-']).next()?;
        sysfs::value(system.join(format!("cpu/cpu{first}/topology/physical_package_id"))).ok()
    };
    package().or(node.checked_add(UNSEEN_PACKAGES))
}

impl Sight<'_> {
    /// For each GPU, its number if the job may use it. `None` if that cannot be told.
    fn numbers(&self, addresses: &[Text]) -> Option<Vec<Option<u16>>> {
        // The driver numbers only those that a cgroup or a container leaves it.
        let shown = addresses.iter().filter_map(|address| Some((address, self.uuid(address)?)));
        let shown = shown.collect_vec();
        let named = |entry: &str| match entry.trim().parse::<usize>() {
            Ok(number) => Some(number).filter(|&number| number < shown.len()),
            Err(_) => {
                shown.iter().positions(|(_, uuid)| uuid.starts_with(entry)).exactly_one().ok()
            }
        };
        // CUDA stops at the first entry that names no GPU.
        let held = match self.cuda_visible_devices {
            Some(list) => list.split(',').map_while(named).collect(),
            None => (0..shown.len()).collect_vec(),
        };
        let number = |address: &Text| {
            let number = shown.iter().position(|(own, _)| *own == address)?;
            held.contains(&number).then_some(number as u16)
        };
        (!held.is_empty()).then(|| addresses.iter().map(number).collect())
    }

    /// Of a GPU that this process may open. Opening one would wake it, which can take seconds.
    fn uuid(&self, address: &str) -> Option<String> {
        let folder = self.root.join("proc/driver/nvidia/gpus").join(address);
        let information = fs::read_to_string(folder.join("information")).ok()?;
        let field = |name| information.lines().find_map(|line| line.strip_prefix(name));
        let minor: u16 = field("Device Minor:")?.trim().parse().ok()?;
        access(self.root.join(format!("dev/nvidia{minor}")), Access::READ_OK).ok()?;
        Some(field("GPU UUID:").unwrap_or("").trim().into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of four GPUs, whose minors run against their addresses.
    fn numbers(device_nodes: &[u16], cuda_visible_devices: Option<&str>) -> Option<String> {
        let root = tempfile::tempdir().unwrap();
        let addresses = (0..4).map(|gpu| Text::from(format!("0000:{gpu}1:00.0"))).collect_vec();
        fs::create_dir(root.path().join("dev")).unwrap();
        for (gpu, address) in addresses.iter().enumerate() {
            let folder = root.path().join("proc/driver/nvidia/gpus").join(address);
            fs::create_dir_all(&folder).unwrap();
            let text = format!("GPU UUID: \t GPU-{gpu}abc\nDevice Minor: \t {}\n", 3 - gpu);
            fs::write(folder.join("information"), text).unwrap();
        }
        for minor in device_nodes {
            fs::write(root.path().join(format!("dev/nvidia{minor}")), "").unwrap();
        }
        let numbers = Sight { root: root.path(), cuda_visible_devices }.numbers(&addresses)?;
        Some(numbers.iter().map(|own| own.map_or("-".into(), |own| own.to_string())).collect())
    }

    #[test]
    fn hidden_gpus_renumber_the_rest_and_the_variable_does_not() {
        let all = [0, 1, 2, 3];
        assert_eq!(numbers(&all, None).unwrap(), "0123");
        assert_eq!(numbers(&[0, 2], None).unwrap(), "-0-1");
        assert_eq!(numbers(&all, Some("3, 1")).unwrap(), "-1-3");
        assert_eq!(numbers(&[0, 2], Some("1")).unwrap(), "---1");
        assert_eq!(numbers(&all, Some("GPU-2a,7,0")).unwrap(), "--2-");
    }

    #[test]
    fn a_cpu_is_known_by_its_vendor_family_and_model() {
        let kind = |id| cpu_kind(&format!("cpu:type:x86,{id}:feature:,0000"));
        assert_eq!(kind("ven0000fam0006mod008F"), Some(CpuKind::SapphireRapids));
        assert_eq!(kind("ven0002fam0019mod0011"), Some(CpuKind::Zen3));
        assert_eq!(cpu_kind("cpu:type:aarch64:feature:,0000"), None);
    }

    #[test]
    fn a_process_that_shows_no_gpu_says_nothing_of_its_job() {
        assert_eq!(numbers(&[], None), None);
        for list in ["", "-1", "MIG-0abc", "GPU-"] {
            assert_eq!(numbers(&[0, 1, 2, 3], Some(list)), None, "{list}");
        }
    }
}

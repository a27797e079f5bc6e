//! Where cards sit in the PCI tree.

use std::{
    cmp::Reverse,
    path::{Path, PathBuf},
};

use railcheck_model::Text;

use crate::sysfs;

const GPU_DRIVERS: [&str; 2] = ["nvidia", "amdgpu"];

/// A PCI function.
pub(super) struct Slot {
    /// Its folder under /sys/devices, whose path names every bridge above it.
    folder: PathBuf,
    numa_node: Option<u32>,
}

impl Slot {
    /// The function that a device is, or is part of.
    pub(super) fn of(device: &Path) -> Option<Self> {
        let real = device.canonicalize().ok()?;
        let folder = real.ancestors().find(|folder| is_pci_address(&name(folder)))?;
        Some(Self { folder: folder.into(), numa_node: sysfs::value(folder.join("numa_node")).ok() })
    }

    pub(super) fn address(&self) -> Text {
        name(&self.folder)
    }

    pub(super) fn id(&self) -> Option<Text> {
        let [vendor, device] =
            ["vendor", "device"].map(|it| sysfs::text(self.folder.join(it)).ok());
        Some(format!("{}:{}", vendor?.strip_prefix("0x")?, device?.strip_prefix("0x")?).into())
    }

    /// The GPU that shares the most bridges with it, then one on its NUMA node, then the first.
    pub(super) fn nearest(&self, gpus: &[Self]) -> Option<u16> {
        let (index, _) = gpus.iter().enumerate().min_by_key(|(_, gpu)| {
            let shared = self.folder.iter().zip(&gpu.folder).take_while(|(a, b)| a == b).count();
            (Reverse(shared), self.numa_node != gpu.numa_node)
        })?;
        index.try_into().ok()
    }
}

/// In the order of their addresses, as nvidia-smi numbers them.
pub(super) fn gpus(sys: &Path) -> Vec<Slot> {
    let mut gpus: Vec<Slot> = gpu_links(sys).filter_map(|link| Slot::of(&link)).collect();
    gpus.sort_by_key(Slot::address);
    gpus
}

pub(crate) fn has_gpus(sys: &Path) -> bool {
    gpu_links(sys).next().is_some()
}

fn gpu_links(sys: &Path) -> impl Iterator<Item = PathBuf> {
    GPU_DRIVERS.iter().flat_map(|driver| {
        let folder = sys.join("bus/pci/drivers").join(driver);
        let names = sysfs::names(&folder).unwrap_or_default().into_iter();
        names.filter(|name| is_pci_address(name)).map(move |name| folder.join(name))
    })
}

fn name(folder: &Path) -> Text {
    folder.file_name().unwrap_or_default().to_string_lossy().into()
}

/// As in `0000:18:00.0`.
pub(super) fn is_pci_address(name: &str) -> bool {
    name.chars().filter(|c| !c.is_ascii_hexdigit()).eq("::.".chars())
}

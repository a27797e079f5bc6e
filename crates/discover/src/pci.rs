//! Where cards sit in the PCI tree, and how far apart NCCL takes them to be.

use std::{
    iter,
    path::{Path, PathBuf},
};

use railcheck_model::{GpuPath, Text};

use crate::sysfs;

const GPU_DRIVERS: [&str; 2] = ["nvidia", "amdgpu"];

/// A PCI function, by its folder under /sys/devices, whose path names every bridge above it.
#[derive(Clone)]
pub(crate) struct Slot(PathBuf);

impl Slot {
    /// The function that a device is, or is part of.
    pub(crate) fn of(device: &Path) -> Option<Self> {
        let real = device.canonicalize().ok()?;
        real.ancestors().find(|folder| is_pci_address(&name(folder))).map(|own| Self(own.into()))
    }

    pub(crate) fn at(sys: &Path, address: &str) -> Option<Self> {
        is_pci_address(address).then(|| Self::of(&sys.join("bus/pci/devices").join(address)))?
    }

    pub(crate) fn address(&self) -> Text {
        name(&self.0)
    }

    pub(crate) fn attribute(&self, name: &str) -> Option<Text> {
        sysfs::text(self.0.join(name)).ok()
    }

    pub(crate) fn id(&self) -> Option<Text> {
        let [vendor, device] = ["vendor", "device"].map(|name| self.attribute(name));
        Some(format!("{}:{}", vendor?.strip_prefix("0x")?, device?.strip_prefix("0x")?).into())
    }

    /// A switch is two bridges, and goes by the upper one. A lone bridge is a CPU's root port.
    fn switch(&self) -> Option<Self> {
        let mut bridges = self.0.ancestors().skip(1).take_while(|up| is_pci_address(&name(up)));
        bridges.nth(1).map(|upstream| Self(upstream.into()))
    }

    /// `overridden` gives the position of a function or switch that a topology file has moved.
    pub(crate) fn position(&self, overridden: impl Fn(&str) -> Option<Position>) -> Position {
        let mut switches = Vec::new();
        let mut top = self.clone();
        let mut position = loop {
            if let Some(position) = overridden(&top.address()) {
                break position;
            }
            let Some(switch) = top.switch() else {
                break Position { numa_node: top.attribute("numa_node"), switches: Vec::new() };
            };
            switches.push(Switch::new(switch.address(), |name| switch.attribute(name)));
            top = switch;
        };
        position.switches.extend(switches.into_iter().rev());
        position
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Switch {
    pub(crate) address: Text,
    /// For a part of a Broadcom switch, its device id and the first digit of its subsystem's.
    broadcom: Option<(u16, u16)>,
}

impl Switch {
    pub(crate) fn new(address: Text, attribute: impl Fn(&str) -> Option<Text>) -> Self {
        const BROADCOM: u16 = 0x1000;
        let id = |name| u16::from_str_radix(attribute(name)?.strip_prefix("0x")?, 16).ok();
        let is_broadcom =
            ["vendor", "subsystem_vendor"].iter().all(|name| id(name) == Some(BROADCOM));
        let broadcom = is_broadcom.then(|| Some((id("device")?, id("subsystem_device")? >> 12)));
        Self { address, broadcom: broadcom.flatten() }
    }

    /// Broadcom's PEX88000 and PEX89000 show one chip as two levels, which NCCL folds into one.
    fn is_part_of(&self, upper: &Self) -> bool {
        matches!(
            upper.broadcom.zip(self.broadcom),
            Some(((0xc010, 0xa), (0xc010, 0xa)) | ((0xc030, 0), (0xc030, 1)))
        )
    }
}

/// What lies between a card and its CPU.
#[derive(Debug, Clone)]
pub(crate) struct Position {
    pub(crate) numa_node: Option<Text>,
    /// From the CPU down.
    pub(crate) switches: Vec<Switch>,
}

impl Position {
    /// Of equally near GPUs the first, so that equally near cards name the same one.
    pub(crate) fn nearest(&self, gpus: &[Self]) -> Option<(u16, GpuPath)> {
        let (path, gpu) = gpus.iter().map(|gpu| self.path_to(gpu)).zip(0..).min()?;
        Some((gpu, path))
    }

    pub(crate) fn path_to(&self, other: &Self) -> GpuPath {
        let (own, others) = (self.chips(), other.chips());
        match own.first() {
            Some(_) if own.last() == others.last() => GpuPath::Pix,
            Some(top) if others.first() == Some(top) => GpuPath::Pxb,
            _ if self.numa_node == other.numa_node => GpuPath::Phb,
            _ => GpuPath::Sys,
        }
    }

    fn chips(&self) -> Vec<&Text> {
        let mut switches = self.switches.iter().peekable();
        let next_chip = || {
            let upper = switches.next()?;
            switches.next_if(|lower| lower.is_part_of(upper));
            Some(&upper.address)
        };
        iter::from_fn(next_chip).collect()
    }
}

/// In the order of their addresses, as nvidia-smi numbers them.
pub(crate) fn gpus(sys: &Path) -> Vec<Slot> {
    let links = GPU_DRIVERS.iter().flat_map(|driver| driven_by(sys, driver));
    let mut gpus: Vec<Slot> = links.filter_map(|link| Slot::of(&link)).collect();
    gpus.sort_by_key(Slot::address);
    gpus
}

pub(crate) fn has_gpus(sys: &Path) -> bool {
    GPU_DRIVERS.iter().any(|driver| driven_by(sys, driver).next().is_some())
}

pub(crate) fn driven_by(sys: &Path, driver: &str) -> impl Iterator<Item = PathBuf> + use<> {
    let folder = sys.join("bus/pci/drivers").join(driver);
    let names = sysfs::names(&folder).unwrap_or_default().into_iter();
    names.filter(|name| is_pci_address(name)).map(move |name| folder.join(name))
}

fn name(folder: &Path) -> Text {
    folder.file_name().unwrap_or_default().to_string_lossy().into()
}

/// As in `0000:18:00.0`.
pub(crate) fn is_pci_address(name: &str) -> bool {
    name.chars().filter(|c| !c.is_ascii_hexdigit()).eq("::.".chars())
}

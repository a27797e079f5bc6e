//! RDMA devices: what sysfs says of them, and whether this process can open them.

mod access;
mod device;
mod nvswitch;
mod port;
#[cfg(test)]
mod tests;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use itertools::Itertools;
use railcheck_model::{Device, Interface, Link, Port, PortState, Rate, Text, limits};

use access::{Access, Verbs};
pub(crate) use access::{Libibverbs, verbs_file};
use device::Described;

use crate::{
    net::{Network, is_in_use},
    pci,
    reading::{Gaps, LONG_DEADLINE, Reading},
    sysfs,
};

const VERBS_CLASS: &str = "class/infiniband";
const SLINGSHOT_CLASS: &str = "class/cxi";
/// Before Linux 6.6 the kernel gave every link of these above 40 Gb/s as 100, and mana's always.
const NOMINAL_RATE_DRIVERS: [&str; 5] = ["bnxt_en", "bnxt_re", "hns3", "ice", "mana"];
const NOMINAL_MBPS: u32 = 100_000;

/// Devices that are being read. Each asks its own firmware, so all are read at once.
pub(crate) struct Pending {
    sys: PathBuf,
    devices: Vec<(Text, Reading<Described>, Reading<Access>)>,
    gaps: Gaps,
}

pub(crate) fn start(sys: &Path, verbs: Arc<dyn Verbs>) -> Pending {
    let mut gaps = Gaps::default();
    let mut folders = Vec::new();
    for class in [VERBS_CLASS, SLINGSHOT_CLASS].map(|class| sys.join(class)) {
        let names = gaps.keep(class.display(), sysfs::names(&class)).unwrap_or_default();
        folders.extend(names.into_iter().map(|name| (class.join(&name), name)));
    }
    if folders.len() > limits::RDMA_PORTS {
        folders.sort_by_cached_key(|(folder, _)| folder.join("device/physfn").exists());
        gaps.trim("RDMA devices", &mut folders, limits::RDMA_PORTS);
        folders.sort();
    }
    let devices = folders.into_iter().map(|(folder, name)| {
        let (verbs, same_folder) = (verbs.clone(), folder.clone());
        let what = format!("whether {name} opens");
        let access = Reading::start(what, LONG_DEADLINE, move |gaps| {
            access::check(&same_folder, verbs.as_ref(), gaps)
        });
        let what = format!("ports of {name}");
        (name, Reading::start(what, LONG_DEADLINE, move |gaps| device::read(&folder, gaps)), access)
    });
    Pending { sys: sys.into(), devices: devices.collect(), gaps }
}

impl Pending {
    /// The devices in verbs order, then those that verbs does not list.
    pub(crate) fn finish(self, network: &mut Network, gaps: &mut Gaps) -> Vec<Device> {
        gaps.append(self.gaps);
        if self.devices.is_empty() {
            return Vec::new();
        }
        let gpus = pci::gpus(&self.sys).iter().map(|gpu| gpu.position(|_| None)).collect_vec();
        let mut devices = Vec::new();
        for (name, described, access) in self.devices {
            let described = described.finish(gaps).unwrap_or_default();
            let access = access.finish(gaps).unwrap_or_default();
            let (gpu, gpu_path) = described.position.and_then(|own| own.nearest(&gpus)).unzip();
            let mut device =
                Device { name, gpu, gpu_path, unusable: access.unusable, ..described.device };
            for port in &mut device.ports {
                port.mtu = access
                    .mtus
                    .iter()
                    .find(|(number, _)| *number == port.port)
                    .map(|(_, mtu)| *mtu);
                join_to_interface(port, network);
                port.rate_is_nominal = has_nominal_rate(device.driver.as_deref(), port, network);
            }
            devices.push((access.position.unwrap_or(usize::MAX), device));
        }
        devices.sort_by_key(|(position, _)| *position);
        let mut devices: Vec<Device> = devices.into_iter().map(|(_, device)| device).collect();
        nvswitch::mark_whole_cards(&mut devices);
        trim_ports(&mut devices, gaps);
        devices
    }
}

/// Where there are too many, keeps those that a job could use.
fn trim_ports(devices: &mut [Device], gaps: &mut Gaps) {
    let ranked = devices.iter().enumerate().flat_map(|(at, device)| {
        let rank = move |port: &Port| {
            (port.gids.is_empty(), port.state != PortState::Active, port.port, at)
        };
        device.ports.iter().map(rank)
    });
    let mut kept = ranked.sorted().map(|(.., number, at)| (at, number)).collect_vec();
    gaps.trim("RDMA ports", &mut kept, limits::RDMA_PORTS);
    for (at, device) in devices.iter_mut().enumerate() {
        device.ports.retain(|port| kept.contains(&(at, port.port)));
    }
}

fn has_nominal_rate(driver: Option<&str>, port: &Port, network: &Network) -> bool {
    let mut carriers = network.interfaces.iter().filter(|interface| {
        port.gids.iter().any(|gid| gid.interface.as_ref() == Some(&interface.name))
    });
    driver.is_some_and(|driver| NOMINAL_RATE_DRIVERS.contains(&driver))
        && port.rate == Some(Rate { mbps: NOMINAL_MBPS })
        && !carriers.any(|interface| interface.speed_mbps == Some(NOMINAL_MBPS))
}

/// Fills in what only the port's network interface can tell.
fn join_to_interface(port: &mut Port, network: &mut Network) {
    let named = |name: &Text| network.interfaces.iter().find(|interface| interface.name == name);
    match port.link {
        Link::Roce if port.mtu.is_none() => {
            let carrier = port.gids.iter().find_map(|gid| named(gid.interface.as_ref()?));
            port.mtu = carrier.and_then(roce_mtu);
        }
        Link::Slingshot => {
            if let Some(interface) = port.interface.as_ref().and_then(named) {
                port.state = if interface.up { PortState::Active } else { PortState::Down };
                port.rate = interface.speed_mbps.map(|mbps| Rate { mbps });
            }
        }
        Link::Infiniband | Link::Omnipath => join_to_ipoib(port, network),
        _ => {}
    }
}

/// The kernel's rule, for a device that cannot be opened and asked.
fn roce_mtu(interface: &Interface) -> Option<u32> {
    const HEADER_BYTES: u32 = 96;
    [4096, 2048, 1024, 512, 256].into_iter().find(|mtu| mtu + HEADER_BYTES <= interface.mtu)
}

/// An IPoIB interface's address ends in its port's GUID. A port has one for each partition.
fn join_to_ipoib(port: &mut Port, network: &mut Network) {
    let guid = port.gids.first().map(|first| first.gid.to_bits() as u64);
    let own =
        network.ipoib.iter().filter(|(_, port_guid)| Some(*port_guid) == guid).map(|(at, _)| *at);
    for at in own.clone() {
        // Older kernels give IPoIB no speed.
        let interface = &mut network.interfaces[at];
        let rate = port.rate.filter(|_| interface.up);
        interface.speed_mbps = interface.speed_mbps.or(rate.map(|rate| rate.mbps));
    }
    let best = own.map(|at| &network.interfaces[at]).min_by_key(|interface| !is_in_use(interface));
    port.interface = best.map(|interface| interface.name.clone());
}

/// The files that change when a port does, for a watcher that must stay cheap.
pub(crate) fn port_states(sys: &Path) -> Vec<(PathBuf, Option<Text>)> {
    let class = sys.join(VERBS_CLASS);
    let within = |folder: PathBuf| {
        sysfs::names(&folder).unwrap_or_default().into_iter().map(move |name| folder.join(name))
    };
    let ports = within(class).flat_map(|device| within(device.join("ports")));
    let files =
        ports.flat_map(|port| ["state", "rate", "lid", "sm_lid"].map(|file| port.join(file)));
    files.map(|file| (file.clone(), sysfs::text(file).ok())).collect()
}

#[cfg(feature = "fuzz")]
pub(crate) fn fuzz(text: &str) {
    port::fuzz(text);
}

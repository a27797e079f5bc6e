//! What shows a link's condition: its PCIe link, its firmware and its error counters.
//!
//! A counter is a question to the card's firmware, so no job's start reads any of this.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use itertools::Itertools;
use railcheck_model::{
    Context, CounterRule, Counters, FORMAT, InterfaceKind, Inventory, Pcie, PcieLink, PortState,
    Text, limits,
};

use crate::{
    SYS, context, net,
    pci::is_pci_address,
    rdma,
    reading::{Gaps, LONG_DEADLINE, Reading},
    sysfs,
};

const COUNTERS_DEADLINE: Duration = Duration::from_secs(2);
const GENERATIONS: [&str; 7] = ["2.5", "5", "8", "16", "32", "64", "128"];

/// The id of this boot, and the seconds since it.
pub fn boot_clock() -> std::io::Result<(Text, u64)> {
    let seconds = sysfs::parsed("/proc/uptime", |text| text.split('.').next()?.parse().ok())?;
    Ok((sysfs::text("/proc/sys/kernel/random/boot_id")?, seconds))
}

/// The ports and interfaces, without the wait for a name server or for nvidia-smi.
pub fn links_alone(node: &str) -> Inventory {
    let (sys, mut gaps) = (Path::new(SYS), Gaps::default());
    let devices = rdma::start(sys, Arc::new(rdma::Libibverbs::default()));
    let network = Reading::start("interfaces", LONG_DEADLINE, |gaps| net::read(sys, gaps));
    let mut network = network.finish(&mut gaps).unwrap_or_default();
    let mut rdma = devices.finish(&mut network, &mut gaps);
    crate::kubernetes::excuse_withheld(&mut rdma);
    Inventory {
        format: FORMAT,
        node: node.into(),
        rdma,
        interfaces: network.interfaces,
        routes: network.routes,
        gaps: gaps.into_list(),
        context: Context { peer_memory: context::peer_memory(sys), ..Context::default() },
    }
}

/// Adds the cards' firmware and PCIe links, which hardly ever change.
pub fn add_cards(inventory: &mut Inventory) {
    let sys = Path::new(SYS);
    for device in &mut inventory.rdma {
        let folder = sys.join("class/infiniband").join(&device.name);
        device.firmware = sysfs::text(folder.join("fw_ver")).ok().filter(|text| !text.is_empty());
        // An idle card may have slowed its link to save power.
        if device.ports.iter().any(|port| port.state == PortState::Active) {
            device.pcie = pcie(&folder.join("device"));
        }
    }
    for interface in &mut inventory.interfaces {
        if interface.up && interface.kind == InterfaceKind::Ethernet {
            interface.pcie = pcie(&sys.join("class/net").join(&interface.name).join("device"));
        }
    }
}

/// Adds the totals of the links that are up. The ports are asked at once.
pub fn add_counters(inventory: &mut Inventory) {
    let sys = Path::new(SYS);
    let mut readings = Vec::new();
    for device in &mut inventory.rdma {
        let folder = sys.join("class/infiniband").join(&device.name);
        // Asking an NVSwitch bridge floods the kernel's log. A virtual function's wire is its card's.
        if device.manages_nvswitch || folder.join("device/physfn").exists() {
            continue;
        }
        for port in device.ports.iter_mut().filter(|port| port.state == PortState::Active) {
            let what = format!("counters of {}:{}", device.name, port.port);
            let folder = folder.join("ports").join(port.port.to_string());
            let reading = Reading::start(what, COUNTERS_DEADLINE, move |_| read(&folder, false));
            readings.push((&mut port.counters, reading));
        }
    }
    let mut interfaces = inventory.interfaces.iter_mut().collect_vec();
    interfaces.retain(|interface| interface.up && interface.is_lasting());
    let folders: Vec<PathBuf> =
        interfaces.iter().map(|interface| sys.join("class/net").join(&interface.name)).collect();
    let of_interfaces = Reading::start("counters of interfaces", COUNTERS_DEADLINE, move |_| {
        folders.iter().map(|folder| read(folder, true)).collect_vec()
    });
    let mut gaps = Gaps::default();
    for (counters, reading) in readings {
        *counters = reading.finish(&mut gaps).flatten();
    }
    let read = of_interfaces.finish(&mut gaps).unwrap_or_default();
    interfaces.into_iter().zip(read).for_each(|(interface, read)| interface.counters = read);
    inventory.gaps.extend(gaps.into_list());
    inventory.gaps.truncate(limits::GAPS);
}

/// A driver may lack a counter, or show `N/A (no PMA)` in its place.
fn read(folder: &Path, is_interface: bool) -> Option<Box<Counters>> {
    let rules = CounterRule::ALL.iter().filter(|rule| rule.is_of_interface == is_interface);
    let total =
        |rule: &CounterRule| Some((rule.name().into(), sysfs::value(folder.join(rule.file)).ok()?));
    let counters = Counters { totals: rules.filter_map(total).collect(), ..Counters::default() };
    (!counters.totals.is_empty()).then(|| counters.into())
}

/// A switch is two bridges, so every second function on the way up is a link's lower end.
fn pcie(device: &Path) -> Option<Pcie> {
    let is_function = |folder: &&Path| {
        folder.file_name().is_some_and(|name| is_pci_address(&name.to_string_lossy()))
    };
    let real = device.canonicalize().ok()?;
    let functions = real.ancestors().take_while(is_function).collect_vec();
    let mut links = functions.chunks(2).map(|ends| {
        let now = link(ends[0], "current")?;
        // A virtual machine may not show the slot, which can be slower than the card.
        let both = link(ends[0], "max").zip(ends.get(1).and_then(|upper| link(upper, "max")));
        let best = both.map_or(now, |(lower, upper)| PcieLink {
            generation: lower.generation.min(upper.generation),
            width: lower.width.min(upper.width),
        });
        Some(Pcie { now, best: if best.rate() < now.rate() { now } else { best } })
    });
    let own = links.next()??;
    let fallen_behind = links.flatten().filter(Pcie::is_degraded);
    [own].into_iter().chain(fallen_behind).min_by_key(|link| link.now.rate())
}

/// A speed reads `16.0 GT/s PCIe`, on old kernels `16 GT/s`, or `Unknown`.
fn link(function: &Path, which: &str) -> Option<PcieLink> {
    let speed = sysfs::text(function.join(format!("{which}_link_speed"))).ok()?;
    let transfers = speed.split(' ').next()?.trim_end_matches(".0");
    let (generation, _) = (1..).zip(GENERATIONS).find(|(_, known)| *known == transfers)?;
    let width = sysfs::value(function.join(format!("{which}_link_width"))).ok()?;
    (1..=32).contains(&width).then_some(PcieLink { generation, width })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// From the CPU down, each function's speed and width, now and at most.
    fn found(functions: &[[&str; 4]]) -> Option<String> {
        let root = tempfile::tempdir().unwrap();
        let mut folder = root.path().join("pci0000:00");
        for (bus, values) in functions.iter().enumerate() {
            folder.push(format!("0000:0{bus}:00.0"));
            fs::create_dir_all(&folder).unwrap();
            let files = ["current", "max"].iter().cartesian_product(["speed", "width"]);
            for ((which, what), value) in files.zip(values) {
                fs::write(folder.join(format!("{which}_link_{what}")), value).unwrap();
            }
        }
        pcie(&folder).map(|pcie| format!("{} of {}", pcie.now, pcie.best))
    }

    #[test]
    fn a_link_is_held_to_what_both_of_its_ends_can_do() {
        let (gen5, gen4) = ("32.0 GT/s PCIe", "16 GT/s");
        let (full, halved) = ([gen5, "16", gen5, "16"], [gen5, "8", gen5, "16"]);
        let (old_slot, slowed) = ([gen4, "16", gen4, "16"], [gen4, "16", gen5, "16"]);
        assert_eq!(found(&[full, full]).unwrap(), "5.0 x16 of 5.0 x16");
        assert_eq!(found(&[halved, halved]).unwrap(), "5.0 x8 of 5.0 x16");
        assert_eq!(found(&[old_slot, slowed]).unwrap(), "4.0 x16 of 4.0 x16");
        assert_eq!(found(&[slowed]).unwrap(), "4.0 x16 of 4.0 x16");
        assert_eq!(found(&[halved, halved, full, full]).unwrap(), "5.0 x8 of 5.0 x16");
        assert_eq!(found(&[old_slot, slowed, full, full]).unwrap(), "5.0 x16 of 5.0 x16");
        assert_eq!(found(&[full, ["Unknown", "0", gen5, "16"]]), None);
    }
}

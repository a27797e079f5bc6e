//! Reads what a node has into an inventory.
//!
//! Discovery stands in front of every job, so independent facts are read at once, each under a
//! deadline. It cannot fail: what cannot be read is recorded as a gap.

mod changes;
mod context;
mod gpus;
mod health;
mod kubernetes;
mod net;
mod nvlink;
mod pci;
mod rdma;
mod reading;
mod sysfs;
mod tool;
mod topology;

use std::{env, ffi::OsString, path::Path, sync::Arc};

use railcheck_model::{FORMAT, Gpus, Inventory, Library, NicGpus};
use rustix::fs::{Access, access};

pub use changes::Changes;
pub use context::{hostname, raise_memlock};
use gpus::Sight;
pub use health::{add_cards, add_counters, boot_clock, links_alone};
use pci::{Position, Slot};
use reading::{Gaps, LONG_DEADLINE, Reading};

const SYS: &str = "/sys";
/// NCCL needs it too, and most container runtimes share it with the host.
pub const TOPOLOGY_FOLDER: &str = "/dev/shm";

/// Whose view of the node is wanted.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Scope {
    /// A daemon's. Its variables, limits and libraries are not the job's, so they are left out.
    Host,
    /// A prolog's. It has the job's variables and limits, but a container may bring other libraries.
    BeforeJob,
    /// This process's, as a command will inherit it.
    Job {
        /// Empty if it is not known.
        command: Vec<OsString>,
        /// To be looked for even if nothing shows that the command uses them.
        libraries: Vec<Library>,
    },
}

/// Blocks for some milliseconds, or for up to half a minute if a driver hangs.
pub fn discover(node: &str, scope: &Scope) -> Inventory {
    let sys = Path::new(SYS);
    let context = context::start(sys, scope);
    let devices = rdma::start(sys, Arc::new(rdma::Libibverbs::default()));
    let nvlink = nvlink::start(sys);
    let network = Reading::start("interfaces", LONG_DEADLINE, |gaps| net::read(sys, gaps));

    let mut gaps = Gaps::default();
    let mut network = network.finish(&mut gaps).unwrap_or_default();
    let mut rdma = devices.finish(&mut network, &mut gaps);
    let mut context = context.finish(&mut gaps);
    match scope {
        Scope::Host => kubernetes::excuse_withheld(&mut rdma),
        _ => context.pod = kubernetes::jobs_pod(),
    }
    let placed = match scope {
        Scope::Host => None,
        _ => topology::add_to(&mut context, sys, &rdma, &mut gaps),
    };
    if !rdma.is_empty() {
        let nvlink = nvlink.and_then(|reading| reading.finish(&mut Gaps::default())?);
        context.gpus = describe_gpus(sys, scope, placed, nvlink);
    }
    Inventory {
        format: FORMAT,
        node: node.into(),
        interfaces: network.interfaces,
        routes: network.routes,
        rdma,
        gaps: gaps.into_list(),
        context,
    }
}

/// `placed`: where a topology file puts them.
fn describe_gpus(
    sys: &Path,
    scope: &Scope,
    placed: Option<Vec<(Slot, Position)>>,
    nvlink: Option<bool>,
) -> Option<Gpus> {
    let unmoved = || pci::gpus(sys).into_iter().map(|gpu| (gpu.clone(), gpu.position(|_| None)));
    let list = env::var("CUDA_VISIBLE_DEVICES").ok();
    let sight = Sight { root: Path::new("/"), cuda_visible_devices: list.as_deref() };
    let placed = placed.unwrap_or_else(|| unmoved().collect());
    let cards = gpus::describe(sys, &placed, (*scope != Scope::Host).then_some(sight))?;
    let takes_topology_file =
        matches!(scope, Scope::Job { .. }) && access(TOPOLOGY_FOLDER, Access::WRITE_OK).is_ok();
    let cpu = sysfs::parsed(sys.join("devices/system/cpu/modalias"), gpus::cpu_kind);
    let pcie_speed = gpus::pcie_speed(&placed[0].0);
    Some(Gpus { cards, nvlink, pcie_speed, cpu: cpu.unwrap_or_default(), takes_topology_file })
}

/// The text of a topology file under which NCCL takes each device for its GPU's. Or else, why not.
pub fn topology_file(wanted: &NicGpus) -> Result<String, String> {
    topology::rearranged(Path::new(SYS), &discover("here", &Scope::BeforeJob), wanted)
}

#[cfg(feature = "fuzz")]
pub fn fuzz(bytes: &[u8]) {
    context::fuzz(bytes);
    let text = String::from_utf8_lossy(bytes);
    rdma::fuzz(&text);
    pci::is_pci_address(&text);
    topology::fuzz(&text);
    gpus::cpu_kind(&text);
    nvlink::joins_all(&text, |_| true);
}

#[cfg(test)]
mod tests {
    use railcheck_model::InterfaceKind;

    use super::*;

    #[test]
    fn this_machine_gives_a_valid_inventory_with_its_loopback() {
        let inventory =
            discover("here", &Scope::Job { command: Vec::new(), libraries: Vec::new() });
        inventory.validate().unwrap();
        let loopback = inventory.interface("lo").unwrap();
        assert_eq!((loopback.kind, loopback.up), (InterfaceKind::Loopback, true));
        assert_eq!(loopback.addresses[0], "127.0.0.1/8".parse().unwrap());
    }
}

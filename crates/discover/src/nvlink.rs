//! Whether NVLink joins a node's own GPUs.

use std::{path::Path, process::Command, time::Duration};

use itertools::Itertools;

use crate::{
    pci,
    reading::{Gaps, Reading},
    sysfs, tool,
};

const WHAT: &str = "NVLink between the GPUs";
/// Short, since a plan that lacks the answer only sets one variable more.
const DEADLINE: Duration = Duration::from_millis(500);

/// It matters only with several GPUs and several NICs. nvidia-smi is slow, so it is asked last.
pub(crate) fn start(sys: &Path) -> Option<Reading<Option<bool>>> {
    let gpus = pci::driven_by(sys, "nvidia").collect_vec();
    if gpus.len() < 2 || sysfs::names(sys.join("class/infiniband")).ok()?.len() < 2 {
        return None;
    }
    let has_switch = pci::driven_by(sys, "nvidia-nvswitch").next().is_some();
    Some(Reading::start(WHAT, DEADLINE * 2, move |_| {
        let mut command = Command::new("nvidia-smi");
        command.args(["nvlink", "-p"]);
        let is_gpu = |address: &str| gpus.iter().any(|gpu| gpu.ends_with(address));
        // A container or a sandbox may well lack the tool, which is no fault.
        let ask =
            || tool::output(command, "nvidia-smi, for NVLink", DEADLINE, &mut Gaps::default());
        has_switch.then_some(true).or_else(|| joins_all(&ask()?, is_gpu))
    }))
}

/// Under each GPU stand the PCI addresses that its links lead to. One that is no GPU's is a switch.
pub(crate) fn joins_all(listing: &str, is_gpu: impl Fn(&str) -> bool) -> Option<bool> {
    let mut peers: Vec<Vec<String>> = Vec::new();
    for line in listing.lines() {
        if line.starts_with("GPU ") {
            peers.push(Vec::new());
        } else if let Some(address) = line.split_whitespace().find(|word| pci::is_pci_address(word))
        {
            // Its domain has eight digits, where sysfs has four.
            peers.last_mut()?.push(address[address.len().saturating_sub(12)..].to_lowercase());
        }
    }
    let reaches_all = |own: &Vec<String>| {
        own.iter().any(|peer| !is_gpu(peer)) || own.iter().unique().count() + 1 >= peers.len()
    };
    (peers.len() > 1).then(|| peers.iter().all(reaches_all))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each GPU's peers, by their buses. The GPUs are on buses A1 to A4.
    fn joined(gpus: &[&[&str]]) -> Option<bool> {
        let gpu = |peers: &&[&str]| {
            let links = peers.iter().map(|bus| format!("\t Link 0: 00000000:{bus}:00.0\n"));
            format!("GPU 0: NVIDIA A100 (UUID: GPU-0)\n{}", links.format(""))
        };
        joins_all(&gpus.iter().map(gpu).join(""), |address| address.starts_with("0000:a"))
    }

    #[test]
    fn a_switch_or_a_full_mesh_joins_all_gpus_and_bridged_pairs_do_not() {
        assert_eq!(joined(&[&["FE"], &["FE"], &["FE"]]), Some(true));
        assert_eq!(joined(&[&["A2", "A3"], &["A1", "A3"], &["A1", "A2"]]), Some(true));
        assert_eq!(joined(&[&["A2", "A2", "A2"], &["A1"], &["A4"], &["A3"]]), Some(false));
        assert_eq!(joined(&[&[], &[]]), Some(false));
        assert_eq!(joined(&[]), None);
    }
}

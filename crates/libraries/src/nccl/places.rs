//! Where NCCL takes each RDMA device to be: by the plan, by a topology file, or by the PCI tree.

use itertools::Itertools;
use railcheck_model::{Device, GpuPath, NicGpus, NicPlace};

use crate::environment::Environment;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Place<'a> {
    /// Its nearest GPU.
    pub(super) gpu: Option<u16>,
    pub(super) path: Option<GpuPath>,
    /// Of two equally near cards, NCCL takes the lesser first.
    pub(super) order: (Option<usize>, Option<&'a str>),
}

/// One for each of the node's devices.
pub(super) fn places(environment: Environment<'_>) -> Vec<Place<'_>> {
    let devices = &environment.node.rdma;
    let own = devices.iter().map(|device| unplanned(environment, device)).collect_vec();
    let wanted = environment.value(NicGpus::VARIABLE).and_then(|list| list.parse().ok());
    let Some(NicGpus(wanted)) = wanted else { return own };
    // A card goes as a whole, to where its first device in the list is wanted.
    let card_of = |name| card(environment, devices.iter().find(|device| device.name == name)?);
    let cards = wanted.iter().map(|(name, gpu)| (card_of(name), *gpu)).collect_vec();
    let planned = |(device, place): (&Device, &Place<'_>)| {
        let own_card = Some(card(environment, device)?);
        let (nth, (_, gpu)) = cards.iter().find_position(|(card, _)| *card == own_card)?;
        let beside = own.iter().filter(|other| other.gpu == Some(*gpu));
        let path = beside.filter_map(|other| other.path).min().or(place.path);
        Some(Place { gpu: Some(*gpu), path, order: (Some(devices.len() + nth), None) })
    };
    devices.iter().zip(&own).map(|both| planned(both).unwrap_or(*both.1)).collect()
}

/// The GPU that a device really sits beside, as far as the node's own topology file says.
pub fn nearest_gpu(environment: Environment<'_>, device: &Device) -> Option<(u16, GpuPath)> {
    let place = unplanned(environment, device);
    place.gpu.zip(place.path)
}

fn unplanned<'a>(environment: Environment<'a>, device: &'a Device) -> Place<'a> {
    let devices = &environment.node.rdma;
    let file = environment.node.context.nccl.as_ref().and_then(|nccl| nccl.topology.as_ref());
    let nics = file.map_or(&[][..], |file| &file.nics);
    let own_card = card(environment, device);
    let is_on_card = |nic: &NicPlace| {
        let mut same = devices.iter().filter(|other| other.name == nic.device);
        same.any(|other| {
            other.name == device.name || own_card.is_some() && card(environment, other) == own_card
        })
    };
    match nics.iter().find(|nic| nic.device == device.name) {
        Some(nic) => Place {
            gpu: Some(nic.gpu),
            path: Some(nic.gpu_path),
            order: (nics.iter().position(is_on_card), None),
        },
        // Without GPUs nothing shows a PCI tree, and the order of the devices is all there is.
        None => Place {
            gpu: device.gpu,
            path: device.gpu_path,
            order: (None, own_card.filter(|_| environment.node.context.gpus.is_some())),
        },
    }
}

/// The part of a PCI address that NCCL goes by.
fn card<'a>(environment: Environment<'_>, device: &'a Device) -> Option<&'a str> {
    let end = if environment.number("NCCL_IB_MERGE_VFS") == Some(0) { '.' } else { ':' };
    Some(device.pci.as_ref()?.rsplit_once(end)?.0)
}

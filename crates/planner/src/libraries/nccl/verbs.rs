//! NCCL on InfiniBand and RoCE: which ports it gets, and with which GID and partition.

use railcheck_model::{Code, Inventory, LibraryShare, Port, Transport, Version};

use super::{pairing, releases, selects, transport};
use crate::{
    fabric::{Rail, with_one_value},
    job::count_of,
    libraries::{
        Setup,
        devices::{DeviceList, port_list},
        gids,
        settings::number,
    },
    note::Note,
};

const PKEY: &str = "NCCL_IB_PKEY";
pub(super) const HCA: DeviceList = DeviceList {
    variable: "NCCL_IB_HCA",
    selects: |value, device, port| selects(value, device, Some(port)),
};

pub(in crate::libraries) fn partition_asked_for(node: &Inventory, port: &Port) -> Option<u16> {
    let index = number(node, PKEY)?;
    port.pkeys.iter().find(|it| i64::from(it.index) == index).map(|it| it.key.partition())
}

/// `None` if NCCL cannot use the plan's fabric at all.
pub(super) fn configure(setup: &mut Setup) -> Option<LibraryShare> {
    let job = setup.job;
    let releases = releases(job);
    let (fabric, rails) = HCA.narrow(setup);
    let is_roce = fabric.transport == Transport::Roce;
    if fabric.is_switchless && !pairing::routes_by_subnet(job, &rails, false) {
        let message = "this NCCL cannot choose a port by its peer, as a fabric without a switch needs, so it uses TCP";
        setup.note(Note::warning(
            Code::LibraryLacksRdma,
            job.all().collect(),
            message.into(),
            "use NCCL 2.30.7 or later",
        ));
        return None;
    }
    let has_plugin = transport::use_verbs(setup);
    let rails = match fabric.is_switchless {
        true => rails,
        false if is_roce => gids::NCCL.reachable(setup, rails, releases),
        false => in_one_partition_slot(setup, rails),
    };
    let mut rails = pairing::pair(setup, fabric, rails, has_plugin);
    rails.truncate(if releases.some_before(Version(2, 18, 5)) { 16 } else { 32 });

    let corrections = job.each(|node| {
        let severity = HCA.correction(job.nodes[node], node, &rails)?;
        Some((severity, ["=", &port_list(&rails, node)].concat()))
    });
    for (node, correction) in corrections.into_iter().enumerate() {
        if let Some((severity, list)) = correction {
            setup.settings.set_at(severity, node, HCA.variable, list);
        }
        let index = if is_roce { Some(0) } else { rails[0][node].pkey.map(|it| it.index) };
        if let Some(index) =
            index.filter(|&it| i64::from(it) != number(job.nodes[node], PKEY).unwrap_or(0))
        {
            setup.settings.set(node, PKEY, index);
        }
    }
    if is_roce {
        gids::NCCL.steer(setup, &rails, releases);
    }
    Some(setup.take(fabric, rails.len()))
}

/// `NCCL_IB_PKEY` is one table index for all of a node's ports.
fn in_one_partition_slot<'a>(setup: &mut Setup<'_, 'a>, rails: Vec<Rail<'a>>) -> Vec<Rail<'a>> {
    let job = setup.job;
    let index = |rail: &Rail, node: usize| rail[node].pkey.map_or(0, |it| it.index);
    let uneven =
        job.those(|node| rails.iter().any(|rail| index(rail, node) != index(&rails[0], node)));
    if uneven.is_empty() {
        return rails;
    }
    let kept = with_one_value(&rails, |it| Some(it.pkey.map_or(0, |it| it.index)));
    let message = format!(
        "the shared partition sits at different P_Key indexes on the ports of {}, so NCCL keeps {} of {}",
        job.who(&uneven),
        kept.len(),
        count_of(rails.len(), "rail")
    );
    let remedy = "have the subnet manager give all of a node's ports the same partitions";
    setup.note(Note::warning(Code::PkeyMismatch, uneven, message, remedy).costly());
    kept
}

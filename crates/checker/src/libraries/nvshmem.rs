//! NVSHMEM.

use itertools::Itertools;
use railcheck_model::Link;

use super::{
    nccl_gid::{self, GidRule},
    nccl_names::{self, Filter},
};
use crate::{Checked, Data, Endpoint, Node, Selection};

const GID_VARIABLES: nccl_gid::Variables = [
    "NVSHMEM_IB_GID_INDEX",
    "NVSHMEM_IB_ADDR_FAMILY",
    "NVSHMEM_IB_ROCE_VERSION_NUM",
    "NVSHMEM_IB_ADDR_RANGE",
];

pub(super) fn select(node: Node<'_>) -> Checked<Selection<'_>> {
    let variable = "NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME";
    let family = node.value("NVSHMEM_BOOTSTRAP_UID_SOCK_FAMILY").or(Some("AF_INET"));
    // An MPI or PMI bootstrap opens no socket of its own, so a default proves nothing.
    let sockets = match node.value(variable) {
        Some(_) => nccl_names::sockets(node, variable, family, |it| it.up)?,
        None => Vec::new(),
    };
    let list = node.value("NVSHMEM_HCA_LIST").or_else(|| node.value("NVSHMEM_HCA_PE_MAPPING"));
    let Some(list) = list else { return Ok(Selection::new(sockets, Data::Unknown)) };
    // A leading `=` is read as part of the first name.
    if list.starts_with('=') {
        return Ok(Selection::new(sockets, Data::Nothing));
    }
    let filter = Filter::new(list, usize::MAX).exact();
    let gid = GidRule::read(node, GID_VARIABLES, true);
    // A process takes the NIC nearest its GPU.
    let ports =
        node.open_ports().sorted_by_key(|(device, _)| device.gpu).filter(|(device, port)| {
            matches!(port.link, Link::Infiniband | Link::Roce)
                && filter.admits(&device.name, Some(port.port))
        });
    let endpoint = |it| Endpoint { pkey: None, ..Endpoint::new(it, |it| gid.pick(it), |_| None) };
    Ok(Selection::new(sockets, Data::rdma_or(ports.map(endpoint).collect(), Data::Nothing)))
}

//! One module for each library's way of choosing.

mod byteps;
mod gloo;
mod libfabric;
mod nccl;
mod nccl_gid;
mod nccl_names;
mod nvshmem;
mod openmpi;
mod ucx;
mod ucx_tls;

use railcheck_model::Library;
pub(crate) use ucx_tls::enabled as ucx_transports;

use crate::{Checked, Data, Node, Selection};

pub(crate) fn select(node: Node<'_>, library: Library) -> Checked<Selection<'_>> {
    let host =
        |variable| Ok(Selection::new(Vec::from_iter(node.own_socket(variable)?), Data::Unknown));
    match library {
        Library::Nccl => nccl::select(node),
        Library::Gloo => gloo::select(node),
        Library::Ucx => ucx::select(node),
        Library::OpenMpi => openmpi::select(node),
        Library::IntelMpi => libfabric::select_for_intel_mpi(node),
        Library::Libfabric => libfabric::select(node),
        Library::Nvshmem => nvshmem::select(node),
        Library::Byteps => byteps::select(node),
        Library::Vllm => host("VLLM_HOST_IP"),
        Library::Sglang => host("SGLANG_HOST_IP"),
    }
}

/// The library that a variable belongs to.
pub(crate) fn reader_of(variable: &str) -> Option<Library> {
    Some(match variable.split('_').next()? {
        "NCCL" => Library::Nccl,
        "GLOO" | "TP" => Library::Gloo,
        "UCX" => Library::Ucx,
        "OMPI" => Library::OpenMpi,
        "I" => Library::IntelMpi,
        "FI" => Library::Libfabric,
        "NVSHMEM" => Library::Nvshmem,
        "DMLC" => Library::Byteps,
        "VLLM" => Library::Vllm,
        "SGLANG" => Library::Sglang,
        _ => return None,
    })
}

/// A comma list that a leading `^` turns into a deny list: whether it is one, and its entries.
fn list(value: &str) -> (bool, impl Iterator<Item = &str> + Clone) {
    let denied = value.strip_prefix('^');
    (denied.is_some(), denied.unwrap_or(value).split(',').filter(|entry| !entry.is_empty()))
}

/// Whether such a list lets something through.
fn admits(value: &str, names_it: impl FnMut(&str) -> bool) -> bool {
    let (denies, mut entries) = list(value);
    entries.any(names_it) != denies
}

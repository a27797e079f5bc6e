//! One model of each communication library: what it takes on one node, given its variables.
//!
//! The planner asks before it changes anything, and again afterwards. A model knows nothing of
//! other nodes. Its judges are the real library and the tests' hidden wiring.

pub mod byteps;
mod environment;
pub mod gids;
pub mod gloo;
pub mod libfabric;
mod lists;
pub mod nccl;
pub mod nvshmem;
pub mod openmpi;
mod prediction;
mod requests;
pub mod ucx;
mod versions;

pub use environment::{Changes, Environment, addresses_named};
pub use prediction::{Data, End, Failure, Pairing, Prediction, Socket, SocketUse, Sockets, Verbs};
use railcheck_model::{Context, Library};
pub use requests::{DeviceList, Requests, SubnetRouting};
pub use versions::{Feature, older_releases};

/// What a library takes on a node.
pub fn predict(library: Library, environment: Environment<'_>) -> Prediction<'_> {
    let host = |variable| Prediction::tcp(environment.own_address(variable), SocketUse::Each);
    match library {
        Library::Nccl => nccl::predict(environment),
        Library::Gloo => Prediction::tcp(gloo::sockets(environment), SocketUse::InOrder),
        Library::Ucx => ucx::predict(environment),
        Library::OpenMpi => openmpi::predict(environment),
        Library::IntelMpi => libfabric::predict_intel_mpi(environment),
        Library::Libfabric => libfabric::predict(environment),
        Library::Nvshmem => nvshmem::predict(environment),
        Library::Byteps => byteps::predict(environment),
        Library::Vllm => host("VLLM_HOST_IP"),
        Library::Sglang => host("SGLANG_HOST_IP"),
    }
}

/// What the user's settings ask of a library on a node.
pub fn requests(library: Library, environment: Environment<'_>) -> Requests<'_> {
    let names = |variables: &[&str]| variables.iter().any(|name| environment.has_value(name));
    let tcp = |variables| Requests { names_interfaces: names(variables), ..Requests::default() };
    match library {
        Library::Nccl => nccl::requests(environment),
        Library::Gloo => tcp(&[gloo::INTERFACES]),
        Library::Ucx => ucx::requests(environment),
        Library::OpenMpi => openmpi::requests(environment),
        Library::IntelMpi => libfabric::intel_mpi_requests(environment),
        Library::Libfabric => libfabric::requests(environment),
        Library::Nvshmem => nvshmem::requests(environment),
        Library::Byteps => byteps::requests(environment),
        Library::Vllm => tcp(&["VLLM_HOST_IP"]),
        Library::Sglang => tcp(&["SGLANG_HOST_IP"]),
    }
}

/// Whether discovery found the library. It never looks for Gloo.
pub fn is_found(library: Library, context: &Context) -> bool {
    match library {
        Library::Nccl => context.nccl.is_some(),
        Library::Ucx => context.ucx.is_some(),
        Library::OpenMpi => context.openmpi.is_some(),
        Library::IntelMpi => context.intelmpi.is_some(),
        Library::Libfabric => context.libfabric.is_some(),
        Library::Nvshmem => context.nvshmem.is_some(),
        Library::Byteps => context.byteps.is_some(),
        Library::Vllm => context.vllm.is_some(),
        Library::Sglang => context.sglang.is_some(),
        Library::Gloo => false,
    }
}

/// The libraries whose settings can change what this one does.
pub fn reads_variables_of(library: Library) -> &'static [Library] {
    match library {
        Library::IntelMpi => &[Library::Libfabric, Library::Ucx],
        Library::Libfabric => &[Library::IntelMpi],
        _ => builds_on(library),
    }
}

/// The libraries that this one may run on, which therefore get settings too.
pub fn builds_on(library: Library) -> &'static [Library] {
    match library {
        Library::OpenMpi | Library::IntelMpi => &[Library::Ucx],
        _ => &[],
    }
}

#[cfg(test)]
mod tests;

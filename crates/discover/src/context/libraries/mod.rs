//! The communication libraries that a command would load.

mod byteps;
mod conf;
mod libfabric;
mod mpi;
mod nccl;
mod search;
mod tool;
mod ucx;
mod version;

use railcheck_model::{Context, Library, Release};

use super::{job::JobEnvironment, program::Program};
use crate::reading::Gaps;
use search::Search;

pub(super) const WHAT: &str = "the job's libraries";

/// A context with only its libraries filled in.
pub(super) fn read(job: &JobEnvironment, gaps: &mut Gaps) -> Context {
    let mut search = Search::new(job);
    let servers = servers(&search);
    if matches!(search.program, Program::Container) {
        gaps.note(WHAT, "they are in a container; run railcheck inside it");
        return servers;
    }
    for step in &job.call().unseen {
        gaps.note(WHAT, format!("those that {step} brings were not seen; run railcheck after it"));
    }
    // An MPI library loads UCX or libfabric only as it starts, so it must be looked at first.
    let (openmpi, intelmpi) = mpi::read(&mut search, gaps);
    let is_behind_mpi = openmpi.is_some() || intelmpi.is_some();
    Context {
        nccl: nccl::read(&search, gaps),
        ucx: ucx::read(&search, intelmpi.is_some(), gaps),
        libfabric: libfabric::read(&search, is_behind_mpi, gaps),
        nvshmem: nvshmem(&search),
        byteps: byteps::read(&search),
        openmpi,
        intelmpi,
        ..servers
    }
}

fn servers(search: &Search) -> Context {
    let python = search.program.python();
    let is_installed =
        |library: Library| python.is_some_and(|python| python.package(library.as_str()).is_some());
    let used = railcheck_launcher::servers(&search.job.around, is_installed);
    let found = |library| used.contains(&library).then(Release::default);
    Context { vllm: found(Library::Vllm), sglang: found(Library::Sglang), ..Context::default() }
}

/// Only what is known without finding the libraries.
pub(super) fn read_settings(job: &JobEnvironment, gaps: &mut Gaps) -> Context {
    Context { nccl: nccl::read_settings(job, gaps), ..Context::default() }
}

/// PyTorch installs it for everyone, so its wheel alone does not show that a job uses it.
fn nvshmem(search: &Search) -> Option<Release> {
    let has_package =
        |name| search.program.python().and_then(|python| python.package(name)).is_some();
    let is_used = search.is_hinted(Library::Nvshmem)
        || ["deep_ep", "nvshmem", "pplx_kernels"].into_iter().any(has_package);
    let library = search.library("libnvshmem_host.so.3", is_used)?;
    Some(Release { version: version::by_name(&library) })
}

#[cfg(feature = "fuzz")]
pub(super) fn fuzz(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    for parse in [conf::nccl, conf::ucx, conf::openmpi] {
        parse(&text, &mut |_| ());
    }
    let _ = (ucx::first_version(&text), ucx::transports(&text), libfabric::providers(&text));
    let _ = (mpi::admits(&text, "ucx"), super::loader::stem(&text));
    version::after(bytes, "v ");
    version::alone(bytes, 1..=9);
}

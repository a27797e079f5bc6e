//! libfabric.

use railcheck_model::{Libfabric, Library, Text};

use super::{search::Search, tool, version};
use crate::reading::Gaps;

pub(super) fn read(search: &Search, is_behind_mpi: bool, gaps: &mut Gaps) -> Option<Libfabric> {
    let is_hinted = search.is_hinted(Library::Libfabric);
    // Open MPI links it but seldom uses it, and Intel MPI's own settings steer its copy.
    let library =
        search.library("libfabric.so.1", is_hinted).filter(|_| is_hinted || !is_behind_mpi)?;
    // Listing providers starts each of them, which can take a third of a second.
    let is_needed = search.job.named.contains(&Library::Libfabric)
        || (!is_behind_mpi && search.loader.loaded("libfabric").is_some());
    let listing =
        is_needed.then(|| tool::ask(&library, ["fi_info", "-l"], search.job, gaps)).flatten();
    let providers = providers(&listing.unwrap_or_default());
    Some(Libfabric { version: version::alone(&library.constants(), 1..=9), providers })
}

pub(super) fn providers(listing: &str) -> Vec<Text> {
    let names = listing.lines().filter_map(|line| line.strip_suffix(':'));
    names.filter(|name| !name.starts_with("ofi_hook")).map(Text::from).collect()
}

//! The host's name and its GPUDirect support.

use std::{net::IpAddr, path::Path};

use dns_lookup::LookupErrorKind::{Again, Fail, NoData, NoName};
use itertools::Itertools;

use crate::{pci, reading::Gaps};

pub(super) const OWN_NAME: &str = "addresses of the host's name";

/// The files by which NCCL and RCCL know that a peer-memory module is loaded.
const PEER_MEMORY_SIGNS: [&str; 5] = [
    "module/nvidia_peermem/version",
    "kernel/mm/memory_peers/nvidia-peermem/version",
    "kernel/mm/memory_peers/nv_mem/version",
    "kernel/mm/memory_peers/nv_mem_nc/version",
    "kernel/mm/memory_peers/amdkfd/version",
];

/// The name that the kernel has for this host.
pub fn hostname() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

pub(super) fn resolve(gaps: &mut Gaps) -> Option<Vec<IpAddr>> {
    match dns_lookup::lookup_host(&hostname()) {
        // With no name server to ask, a library gets nothing either.
        Err(error) if matches!(error.kind(), NoName | NoData | Again | Fail) => Some(Vec::new()),
        answer => Some(gaps.keep(OWN_NAME, answer)?.unique().collect()),
    }
}

pub(crate) fn peer_memory(sys: &Path) -> Option<bool> {
    pci::has_gpus(sys).then(|| PEER_MEMORY_SIGNS.iter().any(|sign| sys.join(sign).exists()))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn peer_memory_is_known_only_where_there_are_gpus() {
        let sys = tempfile::tempdir().unwrap();
        let add = |path| fs::create_dir_all(sys.path().join(path)).unwrap();
        add("bus/pci/drivers/nvidia/module");
        assert_eq!(peer_memory(sys.path()), None);
        add("bus/pci/drivers/nvidia/0000:18:00.0");
        assert_eq!(peer_memory(sys.path()), Some(false));
        add("module/nvidia_peermem/version");
        assert_eq!(peer_memory(sys.path()), Some(true));
    }
}

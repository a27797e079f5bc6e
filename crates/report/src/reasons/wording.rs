//! The sentences for the words of a verdict's reasons.

use itertools::Itertools;
use railcheck_model::{Basis, Flaw, PortUse, Purpose, Unused, hostlist};

use crate::phrase::{self, count};

/// `all 64 nodes`, `gpu[1-2,4] (3 nodes)` or `gpu3`.
pub(super) fn nodes(names: &[&str], job_size: usize) -> String {
    let list = || hostlist::brief(names.iter().copied());
    match names.len() {
        1 => list(),
        all if all == job_size => format!("all {}", count(all, "node")),
        some => format!("{} ({})", list(), count(some, "node")),
    }
}

/// `InfiniBand, 400 Gb/s`.
pub(crate) fn kind(port: &PortUse) -> String {
    let rate = port.rate.map(|rate| format!(", {rate}")).unwrap_or_default();
    format!("{}{rate}", port.link.title())
}

/// Whether a port is used and why, and then a line for each thing that qualifies that.
pub(crate) fn port(port: &PortUse) -> Vec<String> {
    let senders = port.libraries.iter().copied().map(phrase::library).join(", ");
    let known = basis(port.basis);
    let mut lines = match (port.unused, senders.is_empty()) {
        (None, true) => vec![format!("on a rail, but no library sends on it ({known})")],
        (None, false) => vec![format!("used by {senders} ({known})")],
        (Some(why), true) => vec![format!("unused: {} ({known})", unused(why))],
        (Some(why), false) => vec![
            format!("on no rail: {} ({known})", unused(why)),
            format!("used all the same by {senders}"),
        ],
    };
    for (library, why) in &port.left_out_by {
        lines.push(format!("not by {}: {}", phrase::library(*library), unused(*why)));
    }
    lines.extend(port.flaw.map(|found| format!("fault: {}", flaw(found))));
    lines
}

pub(super) fn basis(basis: Basis) -> &'static str {
    match basis {
        Basis::Guessed => "guessed",
        Basis::Certain => "from the inventories",
        Basis::Probed => "probed",
    }
}

pub(crate) fn unused(why: Unused) -> &'static str {
    match why {
        Unused::Down => "it is not active",
        Unused::CannotOpen => "its device cannot be opened",
        Unused::Memlock => "the locked-memory limit is too low for RDMA",
        Unused::Nvswitch => "it only manages the board's NVSwitches",
        Unused::Unsupported => "its kind or its name is not supported",
        Unused::Excluded => "--include, --exclude or --transport leaves it out",
        Unused::NotRequested => "your own device list leaves it out",
        Unused::ProbeFailed => "it failed its probe",
        Unused::NoGid => "it has no GID that could carry traffic",
        Unused::OtherPartition => "it is not in the partition that the others share",
        Unused::Unreachable => "it reaches too few of the nodes",
        Unused::Unmatched => "some node has no port to match it",
        Unused::Farther => "its GPU has a nearer port",
        Unused::Slower => "it is slower than the rails",
        Unused::SideNetwork => "it leads to another network than its GPU's main port",
        Unused::OtherFabric => "another kind of fabric has more bandwidth",
        Unused::Switchless => "the nodes are cabled pairwise, which needs a port chosen by peer",
        Unused::UnequalMtu => "the ports of its rail differ in MTU",
        Unused::OtherGpus => "the job holds different GPUs on different nodes",
        Unused::Crossed => "its rail sits at different positions on different nodes",
        Unused::GidIndex => "no one setting selects the right GID here and on the other ports",
        Unused::PkeyIndex => "its partition sits at another index than on the other ports",
        Unused::Isolated => "it would be connected to ports of an isolated network",
        Unused::TooMany => "the library takes no more ports",
        Unused::LibraryOff => "the library is built or set up without RDMA",
        Unused::Local => "the job is one node",
        Unused::Other => "for a reason that this version has no words for",
    }
}

fn flaw(flaw: Flaw) -> &'static str {
    match flaw {
        Flaw::Lost => "it should be on a rail",
        Flaw::Crossed => "it is cabled to another rail than on the other nodes",
        Flaw::Slow => "it is slower than it should be",
        Flaw::Mtu => "its MTU differs from its rail's",
        Flaw::Other => "see the findings",
    }
}

pub(super) fn purpose(purpose: Purpose) -> &'static str {
    match purpose {
        Purpose::Pin => "mends nothing: it states what the library would choose anyway",
        Purpose::CommonNetwork => "puts the library on interfaces that reach every node",
        Purpose::Rails => "keeps the library to the ports that make rails",
        Purpose::Gid => "selects GIDs that reach those of the peers",
        Purpose::Partition => "selects the partition that all nodes share",
        Purpose::OneTransport => "makes every node start the same transport",
        Purpose::Tcp => "keeps the library on TCP, since it has no RDMA that reaches every node",
        Purpose::IsolatedRails => "keeps traffic within each rail, since the rails are isolated",
        Purpose::NicPlaces => "puts each NIC beside its rail's GPU, since rails are crossed",
        Purpose::CrossedRails => "chooses each port by its peer's subnet, since rails are crossed",
        Purpose::RoutedRails => "lets traffic leave a port's subnet, as routed rails need",
        Purpose::Fusion => "stops a fusion of ports that would differ between nodes or fail",
        Purpose::Unusable => "does away with a value with which the library cannot start",
        Purpose::Agreement => "gives all nodes one value, which they must share",
        Purpose::Torchrun => "has torchrun's nodes meet on the control network",
        Purpose::Other => "is for something that this version has no words for",
    }
}

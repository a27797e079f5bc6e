//! Which job a process belongs to, and its place in it, from what its launcher left around it.
//!
//! All that is read comes through [`Surroundings`]. The rest is pure.

mod command;
mod files;
mod identity;
mod inference;
mod latecomers;
mod launched;
mod launchers;
mod options;
mod settlement;
mod surroundings;
#[cfg(test)]
mod tests;
mod torchrun;

use itertools::Itertools;

pub use command::{Call, Place};
pub use files::Files;
pub use identity::{Alone, Flags, Identity, Inferred, Meeting, Munge, Pdsh, Rendezvous, identify};
pub use launched::misfit;
pub use launchers::{allocation, servers};
pub use settlement::{Addresses, Settlement, launchers_head, settle};
pub use surroundings::Surroundings;
pub use torchrun::{torchrun_head, torchrun_port, torchrun_timeout};

/// Each of these is bad usage or input.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{name} is {value:?}: {cause}")]
    Malformed { name: String, value: String, cause: String },
    #[error("{launcher} did not set {name}")]
    Unset { launcher: &'static str, name: &'static str },
    #[error(
        "{asked} does not tell {}: pass {}",
        .needs.iter().map(|need| need.fact()).join(" or "),
        .needs.iter().map(|need| need.flag()).join(" and ")
    )]
    Unknown { asked: &'static str, needs: Vec<Need> },
    #[error("node rank {rank} is outside a job of {count} nodes, whose ranks start at 0")]
    RankOutside { rank: u32, count: u32 },
    #[error("Flux does not tell how many tasks share a node: start them with --tasks-per-node")]
    UnevenTasks,
}

/// Something that only the user can tell.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Job,
    Size,
    Rendezvous,
    /// `Size` and `Rendezvous`, as a Kubernetes manifest tells them.
    PodCount,
    Subdomain,
}

impl Need {
    fn fact(self) -> &'static str {
        match self {
            Self::Job => "which job this is",
            Self::Size => "how many nodes the job has",
            Self::Rendezvous => "where the nodes can meet",
            Self::PodCount => "how many pods the job has",
            Self::Subdomain => "where the pods can meet",
        }
    }

    fn flag(self) -> &'static str {
        match self {
            Self::Job => "--job ID",
            Self::Size => "--nnodes N",
            Self::Rendezvous => "--rendezvous HOST (the job's first node)",
            Self::PodCount => "RAILCHECK_NNODES in the container's env",
            Self::Subdomain => {
                "a headless Service's name as the pod's spec.subdomain (with hostNetwork, the \
                 first pod's DNS name as RAILCHECK_RENDEZVOUS)"
            }
        }
    }
}

//! What a job's logs, or the pasted output of network tools, show.

use std::net::IpAddr;

use serde::Serialize;

use crate::{Code, Finding, Text, spelling::words};

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Diagnosis {
    pub format: u32,
    pub conclusion: Conclusion,
    /// The likeliest cause first.
    pub findings: Vec<LikelyCause>,
    /// What the input leaves open, each with the way to find out.
    pub unknown: Vec<String>,
    /// What is worth knowing, and is no fault.
    pub notes: Vec<String>,
    /// The command that would tell the most.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
    /// In the order of their names.
    pub hosts: Vec<HostChoices>,
}

words! {
    Conclusion {
        /// There is a finding.
        Fault = "fault",
        /// There is none, and nothing is left open.
        NoFaultSeen = "no-fault-seen",
        Unclear = "unclear",
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct LikelyCause {
    #[serde(flatten)]
    pub finding: Finding,
    /// Other causes that would leave the same lines.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub could_also_be: Vec<Code>,
}

/// What one host's libraries took. Whatever is empty was not shown.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct HostChoices {
    pub name: Text,
    /// Each a library and its release, such as `NCCL 2.27.7`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub versions: Vec<Text>,
    /// The one that NCCL bootstraps on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interface: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<IpAddr>,
    /// In the libraries' words, such as `IB`, `Socket` or `rc_mlx5`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub transports: Vec<Text>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<ChosenDevice>,
}

/// An RDMA port, or an interface of a TCP transport.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct ChosenDevice {
    pub name: Text,
    /// Such as `RoCE`, or in pasted output `InfiniBand, down`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gid_index: Option<u16>,
    /// That of the GID, or of the interface.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<IpAddr>,
}

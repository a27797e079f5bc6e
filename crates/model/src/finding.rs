//! Coded statements about some nodes.

use serde::{Deserialize, Serialize};

use crate::{
    Misspelt, Text,
    outcome::is_default,
    spelling::{intern, words},
};

words! {
    Code {
        NodeMissing = "node-missing",
        JobMismatch = "job-mismatch",
        NoCommonNetwork = "no-common-network",
        MixedFabric = "mixed-fabric",
        RequirementUnmet = "requirement-unmet",
        FabricSplit = "fabric-split",
        RailMissing = "rail-missing",
        RailsCrossed = "rails-crossed",
        LinkSlow = "link-slow",
        SlowPath = "slow-path",
        MtuMismatch = "mtu-mismatch",
        GidUnusable = "gid-unusable",
        PkeyMismatch = "pkey-mismatch",
        RdmaUnusable = "rdma-unusable",
        MemlockLow = "memlock-low",
        LibraryLacksRdma = "library-lacks-rdma",
        LibraryMismatch = "library-mismatch",
        SettingsDiffer = "settings-differ",
        SettingOverridden = "setting-overridden",
        HostnameUnreachable = "hostname-unreachable",
        WrongInterface = "wrong-interface",
        RouteMismatch = "route-mismatch",
        ProbeFailed = "probe-failed",
        ProbeIncomplete = "probe-incomplete",
        ArpFlux = "arp-flux",
        Switchless = "switchless",
        VersionAssumed = "version-assumed",
        PlanWithheld = "plan-withheld",
        InventoryIncomplete = "inventory-incomplete",
        LinkDown = "link-down",
        LinkFlapping = "link-flapping",
        LinkErrors = "link-errors",
        PcieDegraded = "pcie-degraded",
        LayoutMismatch = "layout-mismatch",
    }
    or Newer
}

impl Code {
    /// A code as a coordinator gave it, which this build may not know.
    pub fn received(text: &str) -> Result<Self, Misspelt> {
        text.parse().or_else(|_| intern(text).map(Self::Newer))
    }
}

words! {
    /// Ordered with the gravest first.
    Severity {
        /// A fault that no plan works around.
        Error = "error",
        /// A fault that the plan works around at a cost.
        Warning = "warning",
        Info = "info",
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub code: Code,
    pub severity: Severity,
    /// The odd nodes, or all if none stands out.
    pub nodes: Vec<Text>,
    /// How many names were cut from `nodes` to keep one node's copy of the verdict small.
    #[serde(default, skip_serializing_if = "is_default")]
    pub more_nodes: usize,
    /// One line that names the nodes.
    pub message: String,
    /// A few lines, each a host list, two spaces, and what was seen there.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub evidence: Vec<String>,
    /// Absent only at `info`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
}

//! What a job asks of the planner.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    net::IpAddr,
    str::FromStr,
};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use crate::{
    Code, Misspelt, Text, Version,
    outcome::is_default,
    spelling::{serde_as_text, words},
};

/// Sets, so that two nodes that list the same things in another order ask for the same.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Policy {
    pub transport: TransportPolicy,
    #[serde(skip_serializing_if = "is_default")]
    pub min_rails: u16,
    /// Empty means NCCL, Gloo and whichever others were found.
    #[serde(skip_serializing_if = "is_default")]
    pub libs: BTreeSet<Library>,
    /// Versions that the caller states, for nodes whose inventory does not show that library.
    #[serde(skip_serializing_if = "is_default")]
    pub lib_versions: BTreeMap<Library, Version>,
    #[serde(skip_serializing_if = "is_default")]
    pub include: BTreeSet<Selector>,
    #[serde(skip_serializing_if = "is_default")]
    pub exclude: BTreeSet<Selector>,
    #[serde(skip_serializing_if = "is_default")]
    pub deny: BTreeSet<Deny>,
    #[serde(skip_serializing_if = "is_default")]
    pub allow: BTreeSet<Code>,
    pub probe: ProbeMode,
    /// The launcher has `railcheck topology` start the ranks, so a plan may count on its files.
    #[serde(skip_serializing_if = "is_default")]
    pub topology_files: bool,
}

impl Policy {
    /// What binds a job that is starting. One of a single node crosses no network, so it can make
    /// no demand of one.
    pub fn for_job_of(&self, nodes: usize) -> Self {
        match nodes {
            1 => Self { transport: TransportPolicy::Auto, min_rails: 0, ..self.clone() },
            _ => self.clone(),
        }
    }
}

words! {
    #[derive(Default)]
    TransportPolicy {
        /// The fastest shared transport, but a refusal where TCP would make the job crawl.
        #[default]
        Auto = "auto",
        /// The fastest shared transport, whatever it is.
        Any = "any",
        Rdma = "rdma",
        Infiniband = "infiniband",
        Roce = "roce",
        Tcp = "tcp",
    }
}

words! {
    #[derive(Default)]
    ProbeMode {
        /// All pairs in a small job, a constant number of peers a node in a large one.
        #[default]
        Auto = "auto",
        Full = "full",
        Off = "off",
        /// As `Auto`, and then the speed of every port is measured.
        Bandwidth = "bandwidth",
    }
}

words! {
    Library {
        Nccl = "nccl",
        Gloo = "gloo",
        Ucx = "ucx",
        OpenMpi = "openmpi",
        IntelMpi = "intelmpi",
        Libfabric = "libfabric",
        Nvshmem = "nvshmem",
        Byteps = "byteps",
        Vllm = "vllm",
        Sglang = "sglang",
    }
}

/// Findings that refuse the job although a plan exists.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Deny {
    Warnings,
    Code(Code),
}

impl FromStr for Deny {
    type Err = Misspelt;

    fn from_str(text: &str) -> Result<Self, Misspelt> {
        if text.trim().eq_ignore_ascii_case("warnings") {
            return Ok(Self::Warnings);
        }
        text.parse().map(Self::Code)
    }
}

impl fmt::Display for Deny {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Warnings => f.write_str("warnings"),
            Self::Code(code) => code.fmt(f),
        }
    }
}

serde_as_text!(Deny);

/// Picks interfaces or RDMA ports by name (`ens*`, `mlx5_?`, `mlx5_0:1`) or by address.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Selector {
    Glob(Text),
    Network(IpNet),
}

impl Selector {
    pub fn matches_name(&self, name: &str) -> bool {
        matches!(self, Self::Glob(glob) if WildMatch::new(glob).matches(name))
    }

    pub fn matches_address(&self, address: IpAddr) -> bool {
        matches!(self, Self::Network(network) if network.contains(&address))
    }
}

impl FromStr for Selector {
    type Err = Misspelt;

    fn from_str(text: &str) -> Result<Self, Misspelt> {
        let text = text.trim();
        if let Ok(address) = text.parse::<IpAddr>() {
            return Ok(Self::Network(address.into()));
        }
        if text.contains('/') {
            let network = text.parse::<IpNet>().map(|network| Self::Network(network.trunc()));
            return network.map_err(|_| Misspelt::new(text, "a CIDR such as 10.1.0.0/16"));
        }
        if text.is_empty() || text.len() > 128 || text.contains(['[', '{', '^', '=', ' ']) {
            return Err(Misspelt::new(text, "a name, with * and ? as its only wildcards"));
        }
        Ok(Self::Glob(text.into()))
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Glob(glob) => glob.fmt(f),
            Self::Network(network) => network.fmt(f),
        }
    }
}

serde_as_text!(Selector);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_match_whole_names_or_addresses() {
        let selector = |text: &str| text.parse::<Selector>().unwrap();
        assert!(selector("mlx5_?").matches_name("mlx5_1"));
        assert!(!selector("mlx5_1").matches_name("mlx5_10"));
        assert!(selector("10.1.2.3/16").matches_address([10, 1, 0, 9].into()));
        assert!(!selector("10.1.0.8").matches_address([10, 1, 0, 9].into()));
        for text in ["10.1.0.0/33", "", "^docker0", "mlx5_[0-3]"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }

    #[test]
    fn an_unknown_word_lists_the_choices() {
        assert_eq!("RoCE".parse(), Ok(TransportPolicy::Roce));
        assert_eq!(
            "fast".parse::<ProbeMode>().unwrap_err().to_string(),
            "\"fast\" is not one of auto, full, off, bandwidth"
        );
    }
}

//! What shows a link's condition, and what can be wrong with one node.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    str::FromStr,
};

use serde::{Deserialize, Serialize};

use crate::{Code, Link, Misspelt, Rate, Severity, Text, spelling::serde_as_text};

/// The generation and the number of lanes of a PCIe link.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PcieLink {
    pub generation: u8,
    pub width: u8,
}

impl PcieLink {
    /// Before the packets' own headers.
    pub fn rate(self) -> Rate {
        let lane_mbps = match self.generation {
            0 | 1 => 2000,
            2 => 4000,
            later => 7877 << (later.min(8) - 3),
        };
        Rate { mbps: lane_mbps * u32::from(self.width) }
    }
}

impl FromStr for PcieLink {
    type Err = Misspelt;

    /// Takes `Gen5 x16` and `PCIe 5.0 x16` too.
    fn from_str(text: &str) -> Result<Self, Misspelt> {
        let bare = text.to_lowercase().replace([' ', ','], "").replace('×', "x");
        let read = || {
            let (generation, width) =
                bare.trim_start_matches("pcie").trim_start_matches("gen").split_once('x')?;
            let (generation, width) =
                (generation.trim_end_matches(".0").parse().ok()?, width.parse().ok()?);
            let is_real = (1..=8).contains(&generation) && (1..=32).contains(&width);
            is_real.then_some(Self { generation, width })
        };
        read().ok_or_else(|| Misspelt::new(text, "a PCIe generation and width, such as 5.0 x16"))
    }
}

impl fmt::Display for PcieLink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.0 x{}", self.generation, self.width)
    }
}

serde_as_text!(PcieLink);

/// A card's PCIe link, or one above it that has fallen behind and is slower still.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pcie {
    pub now: PcieLink,
    /// What both ends of the link can do.
    pub best: PcieLink,
}

impl Pcie {
    pub fn is_degraded(&self) -> bool {
        self.now.rate() < self.best.rate()
    }
}

/// The error counters of a port or an interface, by their names in sysfs.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counters {
    /// An agent leaves these out, or it would publish at every error.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub totals: BTreeMap<Text, u64>,
    /// Those that have grown by their limit within the last hour.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub rising: BTreeSet<Text>,
}

/// How one counter is read and judged.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct CounterRule {
    /// Under an RDMA port's folder, or under an interface's.
    pub file: &'static str,
    pub is_of_interface: bool,
    /// This much growth within an hour is a fault.
    pub limit: u64,
    pub code: Code,
    /// A warning where a peer or a switch may be the cause.
    pub severity: Severity,
    /// The value at which InfiniBand's narrow counters stop.
    pub ceiling: Option<u64>,
}

impl CounterRule {
    pub const ALL: &[Self] = {
        use Code::{LinkErrors, LinkFlapping};
        use Severity::{Error, Warning};
        &[
            Self::of_port("counters/link_downed", 3, LinkFlapping, Error).up_to(0xff),
            Self::of_port("counters/symbol_error", 120, LinkErrors, Error).up_to(0xffff),
            Self::of_port("counters/local_link_integrity_errors", 1, LinkErrors, Error).up_to(0xf),
            Self::of_port("counters/excessive_buffer_overrun_errors", 1, LinkErrors, Error)
                .up_to(0xf),
            Self::of_port("counters/link_error_recovery", 20, LinkErrors, Warning).up_to(0xff),
            Self::of_port("counters/port_rcv_errors", 120, LinkErrors, Warning).up_to(0xffff),
            Self::of_port("hw_counters/local_ack_timeout_err", 3600, LinkErrors, Warning),
            Self::of_interface("carrier_down_count", 3, LinkFlapping, Error),
            Self::of_interface("statistics/rx_crc_errors", 120, LinkErrors, Warning),
        ]
    };

    const fn of_port(file: &'static str, limit: u64, code: Code, severity: Severity) -> Self {
        Self { file, is_of_interface: false, limit, code, severity, ceiling: None }
    }

    const fn of_interface(file: &'static str, limit: u64, code: Code, severity: Severity) -> Self {
        Self { is_of_interface: true, ..Self::of_port(file, limit, code, severity) }
    }

    const fn up_to(self, ceiling: u64) -> Self {
        Self { ceiling: Some(ceiling), ..self }
    }

    pub fn name(&self) -> &'static str {
        self.file.rsplit('/').next().unwrap_or(self.file)
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        Self::ALL.iter().find(|rule| rule.name() == name)
    }
}

/// What is known of one node's health.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Health {
    /// The section of the layout that it was held to, if any.
    pub section: Option<Text>,
    /// The gravest first.
    pub faults: Vec<Fault>,
}

impl Health {
    pub fn is_sick(&self) -> bool {
        self.faults.iter().any(|fault| fault.severity == Severity::Error)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Fault {
    /// An RDMA port or an interface. Empty for the node as a whole.
    pub port: Text,
    /// An error makes the node sick. Whatever is only a guess is a warning.
    pub severity: Severity,
    pub kind: FaultKind,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum FaultKind {
    NoNetwork,
    Absent,
    /// With its state, if that is more than "down".
    Down(Option<Text>),
    /// It looks as if it should be up, but nothing declares that.
    PerhapsDown(Option<Text>),
    CannotOpen,
    NoAddress,
    OtherLink {
        has: Link,
        declared: Link,
    },
    Slow {
        has: Rate,
        declared: Rate,
    },
    Mtu {
        has: u32,
        declared: u32,
    },
    PcieBelowDeclared {
        has: PcieLink,
        declared: PcieLink,
    },
    PcieBelowBest(Pcie),
    OldFirmware {
        has: Text,
        declared: Text,
    },
    NoPeerMemory,
    Rising(&'static CounterRule),
    /// Its growth can no longer be seen.
    Saturated(&'static CounterRule),
}

impl FaultKind {
    pub fn code(&self) -> Code {
        match self {
            Self::NoNetwork
            | Self::Absent
            | Self::Down(_)
            | Self::PerhapsDown(_)
            | Self::CannotOpen
            | Self::NoAddress => Code::LinkDown,
            Self::OtherLink { .. }
            | Self::Slow { .. }
            | Self::Mtu { .. }
            | Self::OldFirmware { .. }
            | Self::NoPeerMemory => Code::LayoutMismatch,
            Self::PcieBelowDeclared { .. } | Self::PcieBelowBest(_) => Code::PcieDegraded,
            Self::Rising(rule) => rule.code,
            Self::Saturated(_) => Code::LinkErrors,
        }
    }
}

/// A fault in words, with the nodes that have it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct StandingFault {
    pub nodes: Vec<Text>,
    /// Empty for the node as a whole.
    pub port: Text,
    pub code: Code,
    pub severity: Severity,
    pub what: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pcie_link_reads_as_people_write_it() {
        for text in ["5.0 x16", "Gen5 x16", "PCIe 5.0 X16", "gen 5, ×16", "5x16"] {
            assert_eq!(text.parse(), Ok(PcieLink { generation: 5, width: 16 }), "{text}");
        }
        for text in ["", "x16", "32GT/s x16", "5.0", "16x5"] {
            assert!(text.parse::<PcieLink>().is_err(), "{text}");
        }
        assert_eq!(PcieLink { generation: 4, width: 16 }.rate().mbps / 1000, 252);
    }
}

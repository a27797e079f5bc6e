//! Timed transfers on a probed path, and what they show of each port.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Rate, Text, outcome::is_default};

/// What one end sends to the other, once their probe has passed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Load {
    /// A fixed, small amount.
    Sample,
    Stream(Stream),
}

/// As much as the path takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stream {
    pub millis: u32,
    /// It ends early if it reaches this rate without loss.
    #[serde(rename = "enough_gbps", skip_serializing_if = "Option::is_none")]
    pub enough: Option<Rate>,
}

impl Stream {
    const LONGEST: Duration = Duration::from_secs(2);

    pub fn duration(self) -> Duration {
        Duration::from_millis(self.millis.into()).min(Self::LONGEST)
    }

    /// While the nodes rather than the network set its pace, it goes on until this.
    pub fn limit(self) -> Duration {
        self.duration() * 3
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Measurement {
    Made(Throughput),
    NotMade(Text),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Throughput {
    #[serde(rename = "gbps")]
    pub rate: Rate,
    /// The most that the path was seen to carry, when neither node held it up.
    #[serde(rename = "peak_gbps")]
    pub peak: Rate,
    /// The sender waited for the network, and not only for a process or for round trips.
    pub is_network_bound: bool,
    /// Both are 0 on RDMA, where the card repeats packets unseen.
    pub packets: u32,
    pub lost: u32,
}

impl Throughput {
    /// A stream loses a few packets by filling a queue, and a short one may lose one by chance.
    pub fn loss_percent(&self) -> Option<u8> {
        let percent = (u64::from(self.lost) * 100).checked_div(self.packets.into())?;
        (self.lost >= 3 && percent >= 5).then_some(percent.min(100) as u8)
    }
}

/// What `--probe bandwidth` found of one port or interface.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortSpeed {
    pub node: Text,
    /// `control`, `rail N`, or `tcp N` for a further network that a library uses.
    pub network: Text,
    /// An interface or an RDMA device.
    pub device: Text,
    /// Absent for an interface.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u8>,
    /// The best that it did with any partner.
    #[serde(rename = "send_gbps", skip_serializing_if = "Option::is_none")]
    pub send: Option<Rate>,
    #[serde(rename = "receive_gbps", skip_serializing_if = "Option::is_none")]
    pub receive: Option<Rate>,
    #[serde(rename = "link_gbps", skip_serializing_if = "Option::is_none")]
    pub link: Option<Rate>,
    /// A `slow-path` finding names it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub slow: bool,
    /// Why a rate is absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unmeasured: Option<Text>,
}

/// How far `--probe bandwidth` has come. Slow pairs add to the rounds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Measuring {
    pub done: u32,
    pub rounds: u32,
}

//! Tests of a path between two nodes: what the planner asks for, what each node is told, and
//! what came of it.

use std::{
    net::{IpAddr, Ipv6Addr},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::{
    Link, Text,
    outcome::is_default,
    speed::{Load, Measurement},
};

/// One path, to be tested in both directions. Both ends are of one kind.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Probe {
    pub ends: [End; 2],
    /// `loads[i]` is what `ends[i]` then sends, to time the path.
    #[serde(default, skip_serializing_if = "is_default")]
    pub loads: [Option<Load>; 2],
}

impl Probe {
    pub fn between(ends: [End; 2]) -> Self {
        Self { ends, loads: [None; 2] }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct End {
    pub node: Text,
    pub endpoint: Endpoint,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Endpoint {
    Tcp(TcpEndpoint),
    Rdma(RdmaEndpoint),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TcpEndpoint {
    pub interface: Text,
    pub address: IpAddr,
    pub mtu: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RdmaEndpoint {
    pub device: Text,
    pub port: u8,
    /// InfiniBand or RoCE.
    pub link: Link,
    pub gid_index: u16,
    pub gid: Ipv6Addr,
    /// 0 on RoCE.
    pub lid: u32,
    pub pkey_index: u16,
    /// The port's active MTU. A path uses the smaller of its two ends'.
    pub mtu: u32,
    /// As the job will set them, since a switch may drop one class and carry another.
    #[serde(default, skip_serializing_if = "is_default")]
    pub traffic_class: u8,
    #[serde(default, skip_serializing_if = "is_default")]
    pub service_level: u8,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProbeResult {
    pub probe: Probe,
    /// `seen[i]` is what `ends[i]` saw when it sent to the other end.
    pub seen: [Observation; 2],
    /// What came of each load.
    #[serde(default, skip_serializing_if = "is_default")]
    pub measured: [Option<Measurement>; 2],
}

impl ProbeResult {
    pub fn untimed(probe: Probe, seen: [Observation; 2]) -> Self {
        Self { probe, seen, measured: [None, None] }
    }
}

/// What one end saw when it sent to the other.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Observation {
    /// The intended peer echoed the nonce, and full-size packets came through intact.
    Passed,
    /// As `Passed`, but the traffic reached the peer on this interface, not the intended one.
    Detoured(Text),
    /// The nonce was echoed, but full-size packets were lost.
    LargePacketsLost,
    /// Nothing came back in time.
    TimedOut,
    /// A definite failure, such as a refused connection, no route, or a stranger's answer.
    Failed(Text),
    /// The test could not be made, which says nothing about the path.
    NotRun(Text),
}

/// Names a probe within one pass: its index in the planner's list.
pub type ProbeId = u32;

/// What the other end must know to reach an end that has been prepared.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ticket {
    Tcp { port: u16 },
    Rdma { queue_pair: u32, sequence: u32, buffer: Option<RemoteBuffer> },
}

/// Memory to which the other end may write its load.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RemoteBuffer {
    pub address: u64,
    pub key: u32,
}

/// A node's part in one load.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Transfer {
    pub probe: ProbeId,
    pub load: Load,
    /// Otherwise it receives.
    pub sends: bool,
}

/// A step of one pass of probes. Every node answers a step before any is given the next, so that
/// no end sends to one that is not ready. What `Prepare` opens lives until the next `Prepare` or
/// the verdict.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Order {
    /// Open a listener or queue pair for each of these ends of this node.
    Prepare { nonce: u128, ends: Vec<(ProbeId, Endpoint)>, transfers: Vec<Transfer> },
    /// Take note of the other ends, and connect queue pairs to them.
    Connect { peers: Vec<(ProbeId, Endpoint, Ticket)> },
    /// Test every connected path at once. A silent path is given `deadline`, and one that is only
    /// slow longer. Then send the loads. The reply is due by `limit`.
    Run { deadline: Duration, limit: Duration },
}

/// The answer to the [`Order`] of the same position.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reply {
    /// A ticket for each end, or why it could not be opened.
    Prepared(Vec<(ProbeId, Result<Ticket, Text>)>),
    Connected,
    Ran(Vec<(ProbeId, Observation)>, Vec<(ProbeId, Measurement)>),
}

//! What callers, nodes and coordinators say to each other. The .proto documents each field.

use std::{collections::BTreeMap, io, net::IpAddr, sync::Arc, time::Duration};

use prost::Message;
use railcheck_model::{
    Inventory, Outcome, Policy, ProbeMode, Text,
    probe::{Order, Reply},
    speed::Measuring,
    variables,
};

pub use crate::convert::validate_job;
use crate::{convert::Wire, pb};

/// Set well above real use. Those on an inventory are in [`railcheck_model::limits`].
pub mod limits {
    use std::time::Duration;

    /// Of a message to the coordinator.
    pub const MESSAGE_BYTES: usize = 2 << 20;
    pub const JOB_ID_BYTES: usize = 512;
    pub const ORIGINS: usize = 16;
    pub const SELECTORS: usize = 256;
    pub const TIMEOUT: Duration = Duration::from_secs(24 * 3600);
    pub const PROBE_TIMEOUT: Duration = Duration::from_secs(300);
    /// Rounds that probe one node at once.
    pub const PROBE_SESSIONS: usize = 32;
    pub const ROUNDS_LISTED: usize = 10_000;
}

pub const JOIN_TIMEOUT: Duration = Duration::from_secs(300);
pub const CHECK_TIMEOUT: Duration = Duration::from_secs(10);
pub const PROBE_TIMEOUT: Duration = Duration::from_secs(1);
const BANDWIDTH_CHECK_TIMEOUT: Duration = Duration::from_secs(120);
/// How soon after the verdict all nodes must acknowledge it to earn a confirmation.
pub const TIME_TO_ACKNOWLEDGE: Duration = Duration::from_millis(1500);

/// How long a check may take, unless its caller says.
pub fn check_timeout(policy: &Policy) -> Duration {
    if policy.probe == ProbeMode::Bandwidth { BANDWIDTH_CHECK_TIMEOUT } else { CHECK_TIMEOUT }
}

pub type Nonce = u128;

pub fn new_nonce() -> io::Result<Nonce> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(Nonce::from_le_bytes(bytes))
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Check {
    /// A host list.
    pub nodes: String,
    pub policy: Policy,
    pub job: Option<Text>,
    pub nonce: Option<Nonce>,
    pub timeout: Duration,
    pub probe_timeout: Duration,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Joining {
    pub job: Text,
    pub nonce: Nonce,
    pub round: Option<u64>,
    pub node_count: Option<u32>,
    pub node_rank: Option<u32>,
    pub world_size: Option<u32>,
    pub local_size: Option<u32>,
    /// A host list.
    pub nodes: Option<Text>,
    pub policy: Policy,
    pub report_only: bool,
    pub timeout: Duration,
    pub probe_timeout: Duration,
    pub inventory: Arc<Inventory>,
    pub inventory_age: Duration,
    pub abilities: Abilities,
    pub origin: BTreeMap<Text, Text>,
    pub machine: Option<Text>,
    pub waits_elsewhere: bool,
    pub is_head: bool,
    pub route_to_head: Option<RouteToHead>,
    pub most_nodes: Option<u32>,
    pub command: Option<Text>,
    /// The node's own copy of the verdict, once its command runs. It then asks for none.
    pub runs_under: Option<Arc<Outcome>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RouteToHead {
    pub source: IpAddr,
    pub head: IpAddr,
}

impl Joining {
    /// With the usual times and policy. The job's size has yet to be given.
    pub fn new(job: Text, nonce: Nonce, inventory: Arc<Inventory>, abilities: Abilities) -> Self {
        Self {
            job,
            nonce,
            round: None,
            node_count: None,
            node_rank: None,
            world_size: None,
            local_size: None,
            nodes: None,
            policy: Policy::default(),
            report_only: false,
            timeout: JOIN_TIMEOUT,
            probe_timeout: PROBE_TIMEOUT,
            inventory,
            inventory_age: Duration::ZERO,
            abilities,
            origin: BTreeMap::new(),
            machine: None,
            waits_elsewhere: false,
            is_head: false,
            route_to_head: None,
            most_nodes: None,
            command: None,
            runs_under: None,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Abilities {
    pub version: Text,
    /// Of the variables that this build may emit, those that the node does not take.
    pub lacks_variables: Vec<&'static str>,
    pub probes: bool,
    pub saved: bool,
    pub refreshes: bool,
}

impl Abilities {
    /// Those of a node that runs this build.
    pub fn of_this_build(saved: bool) -> Self {
        let version = env!("CARGO_PKG_VERSION").into();
        Self { version, lacks_variables: Vec::new(), probes: !saved, saved, refreshes: !saved }
    }

    pub(crate) fn variables(&self) -> impl Iterator<Item = &'static str> {
        variables::settable().filter(|name| !self.lacks_variables.contains(name))
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Hello {
    pub instance: Nonce,
    pub inventory: Publication,
    pub abilities: Abilities,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Publication {
    pub inventory: Arc<Inventory>,
    pub digest: u64,
}

impl Publication {
    pub fn new(inventory: Arc<Inventory>) -> Self {
        let wire: pb::Inventory = inventory.write();
        let mut digest = [0; 8];
        blake3::Hasher::new().update(&wire.encode_to_vec()).finalize_xof().fill(&mut digest);
        Self { inventory, digest: u64::from_le_bytes(digest) }
    }
}

/// What a joining node sends.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum FromMember {
    Join(Box<Joining>),
    Answer(Answer),
    Acknowledge { wait_for_all: bool },
}

/// What a joining node is sent.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ToMember {
    Accepted { round: u64, note: Option<Text> },
    Progress(Progress),
    Measuring(Measuring),
    Request(Box<Request>),
    Verdict(Box<NodeVerdict>),
    Confirmation,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Progress {
    pub present: u32,
    pub expected: u32,
    pub awaited: Text,
    pub reports: bool,
    pub peers_are_running: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NodeVerdict {
    pub outcome: Outcome,
    /// This node shows the full report.
    pub reports: bool,
}

/// What an agent sends.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum FromAgent {
    Hello(Box<Hello>),
    Heartbeat { digest: u64 },
    Inventory(Publication),
    Answer(Answer),
}

/// What an agent is sent.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ToAgent {
    Lease(Lease),
    Request(Box<Request>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Lease {
    pub heartbeat: Duration,
    pub lease: Duration,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Request {
    pub id: u64,
    pub session: u64,
    pub ask: Ask,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Ask {
    Refresh,
    Probe(Order),
    Release,
    /// From a newer coordinator.
    Unknown,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Answer {
    pub id: u64,
    pub result: Answered,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Answered {
    Refreshed(Publication),
    Probed(Reply),
    Declined(Text),
}

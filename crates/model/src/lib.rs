//! The types that every other crate speaks in, and their validation. No IO.

mod capped;
mod cause;
mod context;
mod diagnosis;
mod finding;
mod fleet;
mod gpus;
mod health;
pub mod hostlist;
mod inventory;
mod outcome;
mod parse;
mod policy;
pub mod probe;
mod reasons;
mod shared;
pub mod speed;
mod spelling;
mod units;
mod validate;
pub mod variables;

pub use cause::{
    Cause, CauseKind, Decision, Expected, Grade, Lack, Mismatch, NetworkName, PortFact, PortName,
    ProbeFailure, Seen, Setting,
};
pub use context::{
    Byteps, Context, Libfabric, Nccl, NicPlace, OpenMpi, Pod, Release, Topology, Ucx,
};
pub use diagnosis::{ChosenDevice, Conclusion, Diagnosis, HostChoices, LikelyCause};
pub use finding::{Code, Finding, Severity};
pub use fleet::{Fleet, NodeChange, NodeGroup, Part};
pub use gpus::*;
pub use health::{CounterRule, Counters, Fault, FaultKind, Health, Pcie, PcieLink, StandingFault};
pub use inventory::{
    Arp, Device, Gap, Gid, GidType, GpuPath, Interface, InterfaceKind, Inventory, Link, Pkey, Port,
    PortState, Route,
};
pub use outcome::{
    Alternative, Control, Coverage, Evidence, Head, LibraryShare, NodePlan, Outcome, Plan,
    RailPort, SplitOutcome, Transport, Verdict,
};
pub use parse::{ParseError, parse_inventories, read_json_values};
pub use policy::{Deny, Library, Policy, ProbeMode, Selector, TransportPolicy};
pub use reasons::{Basis, Flaw, PortUse, Purpose, Reasons, Unused, VariableChange};
pub use shared::Shared;
pub use spelling::Misspelt;
pub use units::{PartitionKey, Rate, Version};
pub use validate::{Invalid, limits, validate_node_name};

/// A short string. Most names fit inline, which matters with millions of them in memory.
pub type Text = compact_str::CompactString;

/// Variables by name.
pub type Env = std::collections::BTreeMap<Text, Text>;

/// The newest inventory and result format that this build reads, and the one that it writes.
pub const FORMAT: u32 = 1;

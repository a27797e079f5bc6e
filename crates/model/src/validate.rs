//! What makes an inventory fit to plan with, whether it came from a file or from the wire.

use itertools::Itertools;

use crate::{Context, Env, FORMAT, Inventory, hostlist::BYTE_ORDER_MARK};

/// Set well above real use, so that only a fault or an attack meets them.
pub mod limits {
    pub const NODES: usize = 262_144;
    pub const NAME_BYTES: usize = 253;
    pub const INTERFACES: usize = 4096;
    pub const ADDRESSES: usize = 16_384;
    pub const ROUTES: usize = 16_384;
    pub const RDMA_PORTS: usize = 512;
    pub const TABLE_ENTRIES: usize = 1024;
    pub const GPUS: usize = 64;
    pub const GAPS: usize = 256;
    pub const VARIABLES: usize = 256;
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {cause}")]
pub struct Invalid {
    pub field: String,
    pub cause: String,
}

fn invalid<T>(field: impl Into<String>, cause: String) -> Result<T, Invalid> {
    Err(Invalid { field: field.into(), cause })
}

/// Checks that a name can stand in a host list, and is not a host file's `slots=8` or comment.
pub fn validate_node_name(name: &str) -> Result<(), Invalid> {
    let breaks_a_list = |c: char| {
        c.is_control() || c.is_whitespace() || "[],=#".contains(c) || c == BYTE_ORDER_MARK
    };
    check_name(|| "node".into(), name)?;
    match name.chars().find(|&c| breaks_a_list(c)) {
        Some(c) => invalid("node", format!("{name:?} holds {c:?}, which a node's name cannot")),
        None => Ok(()),
    }
}

fn check_name(field: impl Fn() -> String, name: &str) -> Result<(), Invalid> {
    match name.len() {
        0 => invalid(field(), "is empty".into()),
        1..=limits::NAME_BYTES => Ok(()),
        _ => invalid(field(), format!("is longer than {} bytes", limits::NAME_BYTES)),
    }
}

fn check_count(field: &str, count: usize, limit: usize) -> Result<(), Invalid> {
    if count > limit {
        return invalid(field, format!("has {count} entries; the limit is {limit}"));
    }
    Ok(())
}

fn check_distinct<T: Ord + std::fmt::Debug>(
    field: impl Fn() -> String,
    items: impl Iterator<Item = T> + Clone,
) -> Result<(), Invalid> {
    if items.clone().is_sorted_by(|a, b| a < b) {
        return Ok(());
    }
    let sorted = items.sorted().collect_vec();
    match sorted.windows(2).find(|pair| pair[0] == pair[1]) {
        Some(pair) => invalid(field(), format!("{:?} is listed twice", pair[0])),
        None => Ok(()),
    }
}

pub(crate) fn check_format(format: u32) -> Result<(), Invalid> {
    match format {
        0 => invalid("format", "must be 1 or more".into()),
        1..=FORMAT => Ok(()),
        _ => invalid(
            "format",
            format!("{format} is newer than this railcheck reads ({FORMAT}); upgrade it"),
        ),
    }
}

impl Inventory {
    pub fn validate(&self) -> Result<(), Invalid> {
        check_format(self.format)?;
        validate_node_name(&self.node)?;
        self.validate_interfaces()?;
        self.validate_devices()?;
        check_count("routes", self.routes.len(), limits::ROUTES)?;
        check_count("gaps", self.gaps.len(), limits::GAPS)?;
        self.context.validate()
    }

    fn validate_interfaces(&self) -> Result<(), Invalid> {
        check_count("interfaces", self.interfaces.len(), limits::INTERFACES)?;
        let addresses = self.interfaces.iter().map(|interface| interface.addresses.len()).sum();
        check_count("interfaces[].addresses", addresses, limits::ADDRESSES)?;
        for (at, interface) in self.interfaces.iter().enumerate() {
            check_name(|| format!("interfaces[{at}].name"), &interface.name)?;
            if let Some(bridge) = &interface.bridge {
                check_name(|| format!("interfaces[{at}].bridge"), bridge)?;
            }
        }
        check_distinct(
            || "interfaces".into(),
            self.interfaces.iter().map(|interface| &interface.name),
        )
    }

    fn validate_devices(&self) -> Result<(), Invalid> {
        check_count("rdma", self.rdma.len(), limits::RDMA_PORTS)?;
        check_count("rdma[].ports", self.ports().count(), limits::RDMA_PORTS)?;
        check_distinct(|| "rdma".into(), self.rdma.iter().map(|device| &device.name))?;
        for (at, device) in self.rdma.iter().enumerate() {
            check_name(|| format!("rdma[{at}].name"), &device.name)?;
            check_distinct(
                || format!("rdma[{at}].ports"),
                device.ports.iter().map(|port| port.port),
            )?;
            for (port_at, port) in device.ports.iter().enumerate() {
                let field = |table: &str| format!("rdma[{at}].ports[{port_at}].{table}");
                check_count("rdma[].ports[].gids", port.gids.len(), limits::TABLE_ENTRIES)?;
                check_count("rdma[].ports[].pkeys", port.pkeys.len(), limits::TABLE_ENTRIES)?;
                let unreadable = &port.unreadable_gids;
                check_count(
                    "rdma[].ports[].unreadable_gids",
                    unreadable.len(),
                    limits::TABLE_ENTRIES,
                )?;
                check_distinct(|| field("unreadable_gids"), unreadable.iter())?;
                check_distinct(|| field("gids[].index"), port.gids.iter().map(|gid| gid.index))?;
                check_distinct(
                    || field("pkeys[].index"),
                    port.pkeys.iter().map(|pkey| pkey.index),
                )?;
            }
        }
        Ok(())
    }
}

impl Context {
    fn validate(&self) -> Result<(), Invalid> {
        if let Some(domain) = &self.nvlink_domain {
            check_name(|| "context.nvlink_domain".into(), domain)?;
        }
        if let Some(node) = self.pod.as_ref().and_then(|pod| pod.node.as_ref()) {
            check_name(|| "context.pod.node".into(), node)?;
        }
        if let Some(topology) = self.nccl.as_ref().and_then(|nccl| nccl.topology.as_ref()) {
            let field = "context.nccl.topology.nics";
            check_count(field, topology.nics.len(), limits::RDMA_PORTS)?;
            check_distinct(|| field.into(), topology.nics.iter().map(|nic| &nic.device))?;
        }
        let gpus = self.gpus.as_ref().map_or(0, |gpus| gpus.cards.len());
        check_count("context.gpus.cards", gpus, limits::GPUS)?;
        let settings: [(&str, Option<&Env>); 4] = [
            ("context.env", Some(&self.env)),
            ("context.nccl.conf", self.nccl.as_ref().map(|nccl| &nccl.conf)),
            ("context.ucx.conf", self.ucx.as_ref().map(|ucx| &ucx.conf)),
            ("context.openmpi.conf", self.openmpi.as_ref().map(|openmpi| &openmpi.conf)),
        ];
        settings.into_iter().try_for_each(|(field, env)| {
            check_count(field, env.map_or(0, Env::len), limits::VARIABLES)
        })
    }
}

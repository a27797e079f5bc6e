//! What was seen on a node that lacks rails.

use itertools::Itertools;
use railcheck_model::{Gid, Pkey, PortState, hostlist};

use super::Shortage;
use crate::fabric::{Member, ports::Fault, roce, subnet_prefix};

impl Shortage<'_, '_> {
    pub(super) fn describe_absence(&self, node: usize) -> String {
        let inventory = self.job.nodes[node];
        let link = self.ports.link.title();
        match self.class.held_by(node).count() {
            0 if inventory.rdma.is_empty() => "no RDMA device".into(),
            0 if self.ports.of(node).is_empty()
                && inventory.ports().any(|(_, it)| it.link == self.ports.link) =>
            {
                format!("--include or --exclude leaves out its {link} ports")
            }
            0 if self.ports.of(node).is_empty() => format!(
                "only {} ports",
                inventory.ports().map(|(_, it)| it.link.title()).unique().join(" and ")
            ),
            0 => format!("no {link} port at {}", self.class.rate),
            _ => format!("has only {}", fold(&self.class.held_by(node).collect_vec())),
        }
    }

    /// What follows the ports' names.
    pub(super) fn describe(&self, node: usize, member: &Member) -> String {
        let port = member.port;
        match member.fault {
            Some(Fault::Inactive) => match (port.state, &port.physical) {
                (PortState::Init, _) => "in state init: no subnet manager has set it up".into(),
                (state, Some(physical)) => format!("{state} ({physical})"),
                (state, None) => state.to_string(),
            },
            // One device's reason stands for all, since each names its own file.
            Some(Fault::CannotOpen) => {
                let why = self.job.nodes[node].rdma.iter().find_map(|it| it.unusable.as_deref());
                format!("closed to the job: {}", why.unwrap_or_default())
            }
            Some(Fault::Excluded) => "left out by --include or --exclude".into(),
            Some(Fault::Unaddressed) => "without an IP address".into(),
            Some(Fault::NoFittingGid) => {
                let own = port.gids.iter().filter(|it| {
                    roce::is_routable(it) && roce::home(self.job.nodes[node], it).is_some()
                });
                let kind = |it: &Gid| {
                    format!("{} {}", it.kind, if it.address().is_ipv4() { "IPv4" } else { "IPv6" })
                };
                match own.map(kind).unique().join(", ") {
                    kinds if kinds.is_empty() => "without a GID for an address of this node".into(),
                    kinds => format!("limited to {kinds} GIDs"),
                }
            }
            Some(Fault::OutsidePartition) => {
                format!("only in {}", port.pkeys.iter().take(4).map(membership).join(" and "))
            }
            Some(Fault::Memlock | Fault::FailedProbe) => String::new(),
            None => whereabouts(member),
        }
    }
}

pub(super) fn membership(pkey: &Pkey) -> String {
    let kind = if pkey.key.is_full_member() { "full" } else { "limited" };
    format!("partition {:#06x} ({kind} member)", pkey.key.partition())
}

pub(super) fn whereabouts(member: &Member) -> String {
    match (member.address(), member.port.sm_lid, subnet_prefix(member.port)) {
        (Some(address), ..) => format!("in {}", address.trunc()),
        (None, Some(manager), Some(prefix)) => {
            format!("under SM LID {manager}, subnet prefix {prefix:#018x}")
        }
        (None, Some(manager), None) => format!("under SM LID {manager}"),
        _ => "on another network".into(),
    }
}

/// Such as `mlx5_[0-7]:1`.
pub(in crate::fabric) fn fold(members: &[&Member]) -> String {
    let by_port = members.iter().sorted_by_key(|it| it.port.port).chunk_by(|it| it.port.port);
    by_port
        .into_iter()
        .map(|(port, members)| {
            format!("{}:{port}", hostlist::brief(members.map(|it| it.device.name.as_str())))
        })
        .join(",")
}

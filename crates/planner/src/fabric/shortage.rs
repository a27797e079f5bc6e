//! Why some nodes lack rails, each by its most specific cause.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use railcheck_model::{Code, Link, Pkey, PortState, hostlist};

use super::{
    Member,
    classes::Class,
    ports::{Fault, Ports, low_memlock},
    roce, subnet_prefix,
};
use crate::{
    job::{Job, count_of},
    note::Note,
    tally,
};

type Rows = Vec<(usize, String)>;

struct Shortage<'s, 'a> {
    job: &'s Job<'a>,
    ports: &'s Ports<'a>,
    class: &'s Class<'a>,
    shared: usize,
    /// For each of the class's bundles, whether more than half the nodes are on it.
    is_wide: Vec<bool>,
    /// A node that lacks nothing, to tell a fault from a port that the site never uses.
    model: Option<usize>,
    /// The positions at which some node has a rail.
    served: BTreeSet<(Option<u16>, u16)>,
}

/// `shared`: how many rails of the class all nodes have.
pub(super) fn explain(job: &Job, ports: &Ports, class: &Class, shared: usize) -> Vec<Note> {
    let has_active =
        ports.members.iter().any(|it| !matches!(it.fault, Some(Fault::Inactive | Fault::Excluded)));
    if !has_active || (shared > 0 && shared == class.expected()) {
        return Vec::new();
    }
    let is_wide = class.bundles.iter().map(|it| job.is_majority(it.node_count())).collect();
    let model = job.all().find(|&node| class.expected() > 0 && class.lacks(node) == 0);
    let mut served = BTreeSet::new();
    served.extend(job.all().flat_map(|node| class.held_by(node)).map(Member::position));
    let shortage = Shortage { job, ports, class, shared, is_wide, model, served };
    let mut causes: BTreeMap<Code, Rows> = BTreeMap::new();
    for node in job.those(|node| class.expected() == 0 || class.lacks(node) > 0) {
        for (code, text) in shortage.causes(node) {
            causes.entry(code).or_default().push((node, text));
        }
    }
    causes.into_iter().filter_map(|(code, rows)| shortage.note(code, rows)).collect()
}

impl<'a> Shortage<'_, 'a> {
    fn is_on_a_wide_network(&self, node: usize, member: &Member) -> bool {
        let wide = self.class.bundles.iter().zip(&self.is_wide).filter(|(_, is_wide)| **is_wide);
        wide.flat_map(|(bundle, _)| &bundle.by_node[node]).any(|it| it.order == member.order)
    }

    /// The node's ports that should serve this class and do not.
    fn idle(&self, node: usize) -> Vec<&Member<'a>> {
        let usual = self.model.map_or(Vec::new(), |model| {
            let is_held =
                |it: &Member| self.class.held_by(model).any(|held| held.order == it.order);
            self.ports.of(model).iter().filter(|it| !is_held(it)).collect()
        });
        let mut idle = self
            .ports
            .of(node)
            .iter()
            .filter(|it| !self.is_on_a_wide_network(node, it))
            .collect_vec();
        // Strike off one match for each port that the model leaves idle too, the closest first.
        for spare in usual {
            let is_namesake = |it: &Member| {
                (&it.device.name, it.port.port) == (&spare.device.name, spare.port.port)
            };
            let is_other_class =
                |it: &Member| it.rate() == spare.rate() && it.rate() != self.class.rate;
            let alike = idle
                .iter()
                .enumerate()
                .filter(|(_, it)| it.fault == spare.fault || is_other_class(it));
            let closest = alike.min_by_key(|(_, it)| {
                (!is_other_class(it), !is_namesake(it), it.position() != spare.position())
            });
            if let Some(at) = closest.map(|it| it.0) {
                idle.remove(at);
            }
        }
        // A working port is the cause only where no broken one accounts for the loss.
        let is_broken = |it: &Member| {
            it.fault.is_some() && (self.shared > 0 || self.served.contains(&it.position()))
        };
        if idle.iter().filter(|it| is_broken(it)).count() >= self.class.lacks(node).max(1)
            && self.class.held_by(node).next().is_some()
        {
            idle.retain(|it| it.fault.is_some());
        }
        idle
    }

    fn causes(&self, node: usize) -> Vec<(Code, String)> {
        let idle = self.idle(node);
        let keeps_a_rail =
            self.class.held_by(node).next().is_some() && idle.iter().all(|it| it.fault.is_some());
        let is_cut_off = self.shared == 0
            && !keeps_a_rail
            && !self.ports.of(node).iter().any(|it| self.is_on_a_wide_network(node, it));
        let absent = if is_cut_off { Code::MixedFabric } else { Code::RailMissing };
        if idle.is_empty() {
            return vec![(absent, self.describe_absence(node))];
        }
        let code = |member: &Member| match member.fault {
            Some(Fault::Inactive | Fault::Excluded) => Some(absent),
            Some(Fault::CannotOpen) => Some(Code::RdmaUnusable),
            Some(Fault::Memlock) => Some(Code::MemlockLow),
            Some(Fault::OutsidePartition) => Some(Code::PkeyMismatch),
            Some(Fault::NoFittingGid) => Some(Code::GidUnusable),
            Some(Fault::Unaddressed) => Some(if is_cut_off { Code::GidUnusable } else { absent }),
            None => Some(if is_cut_off { Code::FabricSplit } else { absent }),
            // The probes' own finding says it better.
            Some(Fault::FailedProbe) => None,
        };
        let has_active =
            idle.iter().any(|it| !matches!(it.fault, Some(Fault::Inactive | Fault::Excluded)));
        let mut groups: BTreeMap<(Code, String), Vec<&Member>> = BTreeMap::new();
        for &member in &idle {
            if let Some(code) = code(member).filter(|&it| it != Code::MixedFabric || !has_active) {
                groups.entry((code, self.describe(node, member))).or_default().push(member);
            }
        }
        let mut causes = groups
            .into_iter()
            .map(|((code, text), members)| {
                (
                    code,
                    format!(
                        "{} {} {text}",
                        fold(&members),
                        if members.len() == 1 { "is" } else { "are" }
                    ),
                )
            })
            .collect_vec();
        if let Some(limit) = low_memlock(self.job.nodes[node]).filter(|_| has_active) {
            causes.retain(|it| it.0 != Code::MemlockLow);
            causes.push((Code::MemlockLow, format!("the hard limit is {} KiB", limit >> 10)));
        }
        causes
    }

    fn describe_absence(&self, node: usize) -> String {
        let inventory = self.job.nodes[node];
        let link = self.ports.link.title();
        match self.class.held_by(node).count() {
            0 if inventory.rdma.is_empty() => {
                match inventory.gaps.iter().find(|it| it.what.to_lowercase().contains("rdma")) {
                    Some(gap) => format!("no RDMA device could be read: {}", gap.why),
                    None => "no RDMA device".into(),
                }
            }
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
    fn describe(&self, node: usize, member: &Member) -> String {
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
                match own
                    .map(|it| {
                        format!(
                            "{} {}",
                            it.kind,
                            if it.address().is_ipv4() { "IPv4" } else { "IPv6" }
                        )
                    })
                    .unique()
                    .join(", ")
                {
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

    /// Where nodes merely disagree and half or more are on the losing side, none stands out.
    fn all_if_no_minority(&self, nodes: Vec<usize>) -> Vec<usize> {
        if self.job.is_at_least_half(nodes.len()) { self.job.all().collect() } else { nodes }
    }

    fn note(&self, code: Code, mut rows: Rows) -> Option<Note> {
        let job = self.job;
        let mut nodes = rows.iter().map(|it| it.0).dedup().collect_vec();
        let (who, link) = (job.who(&nodes), self.ports.link.title());
        let (message, remedy) = match code {
            Code::MixedFabric => return Some(self.mixed_fabric(nodes, rows)),
            Code::RailMissing => (
                format!(
                    "{} part of the {link} fabric, so {} of {} can be used",
                    who.verb("lacks", "lack"),
                    self.shared,
                    count_of(self.usual_rails(), "rail")
                ),
                match self.ports.link {
                    Link::Roce => "check each port's cable, link, IP address and routes",
                    _ => "check each port's cable and switch port",
                },
            ),
            Code::RdmaUnusable => (
                format!("{} {link} devices that the job cannot open", who.has()),
                "give the job /dev/infiniband (docker --device, or an RDMA device plugin) and install libibverbs with its providers",
            ),
            Code::MemlockLow => (
                format!("{} a locked-memory limit too low for RDMA", who.has()),
                "make it unlimited: --ulimit memlock=-1 in Docker, LimitMEMLOCK=infinity in systemd, PropagateResourceLimitsExcept=MEMLOCK in Slurm",
            ),
            Code::GidUnusable => (
                format!("{} RoCE ports with no GID that fits their peers", who.has()),
                "give each port an address, of the same family everywhere, inside the job's network namespace",
            ),
            Code::PkeyMismatch => {
                nodes = self.all_if_no_minority(nodes);
                let usual = job.all().filter_map(|node| {
                    Some((node, self.class.held_by(node).find_map(|it| it.pkey)?))
                });
                let members = usual.filter(|(node, _)| self.class.lacks(*node) == 0);
                rows.extend(members.map(|(node, it)| (node, format!("in {}", membership(&it)))));
                (
                    format!("no InfiniBand partition joins {who} with every other node"),
                    "have the subnet manager make these ports full members of the job's partition",
                )
            }
            _ => {
                if self.is_one_network() {
                    return None;
                }
                nodes = if self.is_wide.contains(&true) {
                    nodes
                } else {
                    self.ports.working().map(|it| it.0).dedup().collect()
                };
                let placed = job.all().filter(|&node| self.class.lacks(node) == 0);
                rows.extend(placed.filter_map(|node| {
                    Some((
                        node,
                        format!("{link} {}", whereabouts(self.class.held_by(node).next()?)),
                    ))
                }));
                (
                    format!(
                        "{} {link} ports on networks that do not reach every other node",
                        job.who(&nodes).has()
                    ),
                    match self.ports.link {
                        Link::Roce => {
                            "put the ports in one subnet, or add routes between their subnets"
                        }
                        _ => {
                            "keep a job on one fabric (a Slurm partition or constraint for each), or cable these ports to the others' fabric"
                        }
                    },
                )
            }
        };
        Some(Note::warning(code, nodes, message, remedy).seen(job, rows).costly())
    }

    /// Whether the nodes that have working ports at all could reach each other.
    fn is_one_network(&self) -> bool {
        let holders = self.ports.working().map(|it| it.0).dedup().count();
        let reach = tally::counts(
            self.ports
                .working()
                .filter_map(|(node, _, it)| Some((it.network?, node)))
                .unique()
                .map(|it| it.0),
        );
        holders < 2 || (self.class.expected() == 0 && reach.values().any(|&nodes| nodes == holders))
    }

    /// In a tie, rival networks are all expected, though no node has them all.
    fn usual_rails(&self) -> usize {
        if self.shared > 0 {
            return self.class.expected();
        }
        self.job
            .all()
            .map(|node| self.class.held_by(node).count())
            .max()
            .unwrap_or(0)
            .min(self.class.expected())
    }

    fn mixed_fabric(&self, without: Vec<usize>, rows: Rows) -> Note {
        let (job, link) = (self.job, self.ports.link.title());
        let with = job.others(&without);
        if job.is_majority(without.len()) {
            let message = format!(
                "only {} an active {link} port; the other {} have none",
                job.who(&with).has(),
                without.len()
            );
            let remedy = format!(
                "to use {link}, run on nodes that all have it; pass --transport tcp if TCP is meant"
            );
            return Note::warning(Code::MixedFabric, with, message, remedy).seen(job, rows);
        }
        let others = if with.len() == 1 {
            job.who(&with).has()
        } else {
            format!("the other {} have", with.len())
        };
        let at_rate = if without
            .iter()
            .any(|&node| self.ports.of(node).iter().any(|it| it.fault.is_none()))
        {
            format!(" at {}", self.class.rate)
        } else {
            String::new()
        };
        let message = format!(
            "{} no active {link} port{at_rate}; {others} {}",
            job.who(&without).has(),
            self.usual_rails().max(1)
        );
        let remedy = "bring those ports up, or run on nodes that all have them";
        Note::warning(Code::MixedFabric, self.all_if_no_minority(without), message, remedy)
            .seen(job, rows)
            .costly()
    }
}

fn membership(pkey: &Pkey) -> String {
    let kind = if pkey.key.is_full_member() { "full" } else { "limited" };
    format!("partition {:#06x} ({kind} member)", pkey.key.partition())
}

fn whereabouts(member: &Member) -> String {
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
pub(super) fn fold(members: &[&Member]) -> String {
    let by_port = members.iter().sorted_by_key(|it| it.port.port).chunk_by(|it| it.port.port);
    by_port
        .into_iter()
        .map(|(port, members)| {
            format!("{}:{port}", hostlist::brief(members.map(|it| it.device.name.as_str())))
        })
        .join(",")
}

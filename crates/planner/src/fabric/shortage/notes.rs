//! The finding for each cause of missing rails.

use itertools::Itertools;
use railcheck_model::{Code, Link};

use super::{
    Rows, Shortage,
    evidence::{membership, whereabouts},
};
use crate::{job::count_of, note::Note, tally};

impl Shortage<'_, '_> {
    /// Where nodes merely disagree and half or more are on the losing side, none stands out.
    fn all_if_no_minority(&self, nodes: Vec<usize>) -> Vec<usize> {
        if self.job.is_at_least_half(nodes.len()) { self.job.all().collect() } else { nodes }
    }

    pub(super) fn note(&self, code: Code, mut rows: Rows) -> Option<Note> {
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

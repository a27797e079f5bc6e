//! Findings about the IP networks.

use itertools::Itertools;
use railcheck_model::{Code, Rate};

use super::{Network, Networks, nodes_of, of_node};
use crate::{job::Job, note::Note, tally};

impl Networks<'_> {
    /// `carries_data`: TCP is the transport, so a lost fast network costs the job something.
    /// `probed`: the probes' findings about interfaces.
    pub(crate) fn faults(
        &self,
        job: &Job,
        carries_data: bool,
        probed: Vec<Note>,
        about_rdma: &[Note],
    ) -> Vec<Note> {
        let mut notes = Vec::from_iter(unreachable_hostnames(job));
        let Some(control) = self.control() else {
            let failed = probed.iter().any(|it| it.is_costly);
            notes.extend((!failed).then(|| self.none_in_common(job)));
            notes.extend(probed.into_iter().map(|it| if it.is_costly { it.fatal() } else { it }));
            return notes;
        };
        notes.extend(probed);
        notes.extend(unequal_mtus(job, control, None));
        notes.extend(diversions(job, control, None));
        let faster =
            self.common.iter().filter(|it| it.rate > control.rate && !it.standing.is_last_resort);
        if let Some(lost) = faster.max_by_key(|it| it.rate).filter(|_| carries_data) {
            notes.extend(unequal_mtus(job, lost, Some(control)));
            notes.extend(diversions(job, lost, Some(control)));
        }
        if control.standing.is_ipv6_link_local {
            notes.push(Note::warning(
                Code::NoCommonNetwork,
                job.all().collect(),
                "only IPv6 link-local addresses could join the nodes, and they work on one link alone".into(),
                "give every node an address in one subnet, or routes to each other",
            ));
        }
        // A node that has lost a RoCE port has lost its interface too, which needs no second note.
        let is_news = |note: &Note| {
            let names_all =
                |cause: &Note| note.nodes.iter().all(|it| cause.nodes.binary_search(it).is_ok());
            carries_data && !about_rdma.iter().any(names_all)
        };
        notes.extend(self.off_the_faster_network(job, control).filter(is_news));
        notes
    }

    fn none_in_common(&self, job: &Job) -> Note {
        let sizes = self.partial.iter().map(|it| nodes_of(it).count()).collect_vec();
        let largest = self.partial.iter().zip(&sizes).take_while(|(_, size)| **size == sizes[0]);
        let largest = largest.map(|(it, _)| nodes_of(it).collect_vec()).dedup().collect_vec();
        let (odd, message) = match largest.as_slice() {
            [joined, rivals @ ..] if rivals.is_empty() || job.is_majority(joined.len()) => {
                let odd = job.others(joined);
                let message = format!(
                    "{} on no IP network with the other {}",
                    job.who(&odd).is(),
                    joined.len()
                );
                (odd, message)
            }
            _ => (
                job.all().collect(),
                format!("no IP network joins {}", job.who(&job.all().collect_vec())),
            ),
        };
        let remedy = if job.policy.include.is_empty() && job.policy.exclude.is_empty() {
            "give each node an interface whose first address is in a shared subnet, or routes to the others"
        } else {
            "loosen --include or --exclude, or give each node an interface in a shared subnet"
        };
        let subnets = |node| match of_node(&self.attachments, node) {
            [] => "no usable interface".into(),
            own => own
                .iter()
                .take(4)
                .map(|it| format!("{} {}", it.name(), it.address.trunc()))
                .join(", "),
        };
        Note::warning(Code::NoCommonNetwork, odd, message, remedy).seen_on_all(job, subnets).fatal()
    }

    /// Information only: the job may well have been meant for the network that all nodes have.
    fn off_the_faster_network(&self, job: &Job, control: &Network) -> Option<Note> {
        let wide = self.partial.iter().take_while(|it| job.is_majority(nodes_of(it).count()));
        let rated = wide
            .filter_map(|it| Some((it.iter().filter_map(|it| it.interface.speed_mbps).min()?, it)));
        let (mbps, members) = rated
            .max_by_key(|it| it.0)
            .filter(|it| control.rate.is_some_and(|rate| it.0 > rate.mbps))?;
        let odd = job.others(&nodes_of(members).collect_vec());
        let message = format!(
            "{} not on the {} network of the others, so the job uses {}",
            job.who(&odd).is(),
            Rate { mbps },
            control.describe()
        );
        Some(Note::info(Code::RailMissing, odd, message))
    }
}

fn instead(fallback: Option<&Network>) -> String {
    fallback.map(|it| format!(", so the job uses {}", it.describe())).unwrap_or_default()
}

fn unequal_mtus(job: &Job, network: &Network, fallback: Option<&Network>) -> Option<Note> {
    network.standing.has_unequal_mtus.then(|| {
        let odd = tally::odd_ones(network.picks.iter().map(|it| (it.node, it.interface.mtu)));
        let message = format!(
            "the MTU of {} differs on {}{}",
            network.describe(),
            job.who(&odd),
            instead(fallback)
        );
        let remedy = "set one MTU on every node of that network (ip link set NAME mtu N)";
        Note::warning(Code::MtuMismatch, odd, message, remedy).seen_on_all(job, |node| {
            format!("{} has MTU {}", network.picks[node].name(), network.picks[node].interface.mtu)
        })
    })
}

fn diversions(job: &Job, network: &Network, fallback: Option<&Network>) -> Option<Note> {
    let odd = network.diversions.iter().map(|it| it.node).collect_vec();
    let rows = network.diversions.iter().map(|it| {
        (
            it.node,
            format!(
                "the best route to its peers leaves by {}, not {}",
                it.by,
                network.picks[it.node].name()
            ),
        )
    });
    (!odd.is_empty()).then(|| {
        let subject = job.who(&odd).verb("sends", "send");
        let message = format!("{subject} traffic for {} by another interface{}", network.describe(), instead(fallback));
        let remedy = "remove the rival route or raise its metric, or give the two interfaces separate subnets";
        Note::warning(Code::RouteMismatch, odd, message, remedy).seen(job, rows)
    })
}

/// Information only, since the plan names interfaces and addresses rather than hosts.
fn unreachable_hostnames(job: &Job) -> Option<Note> {
    let resolved = |node: usize| job.nodes[node].context.hostname_addresses.as_ref();
    let odd = job.those(|node| {
        resolved(node).is_some_and(|it| it.first().is_none_or(|it| it.is_loopback()))
    });
    (!odd.is_empty()).then(|| {
        let message = format!(
            "{} a hostname that resolves to loopback or to nothing; the plan does not rely on it",
            job.who(&odd).has()
        );
        let remedy =
            "for programs that do, map each hostname to the node's real address in /etc/hosts";
        Note::warning(Code::HostnameUnreachable, odd, message, remedy)
            .at(railcheck_model::Severity::Info)
            .seen_on_each(job, |node| match resolved(node).and_then(|it| it.first()) {
                Some(address) => format!("resolves to {address}"),
                None => "does not resolve".into(),
            })
    })
}

//! NVSHMEM. It bootstraps over TCP as NCCL does, but has no TCP transport for data.

use railcheck_model::{Code, Context, Library, LibraryShare, Severity, Transport};

use super::{
    Module, Releases, Setup, TCP,
    devices::{DeviceList, port_list},
    gids, inherited, nccl,
};
use crate::{
    fabric::{Enumeration, Rail, aligned},
    job::Job,
    note::Note,
};

const IFNAME: &str = "NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME";
const FAMILY: &str = "NVSHMEM_BOOTSTRAP_UID_SOCK_FAMILY";
const MAPPING: &str = "NVSHMEM_HCA_PE_MAPPING";
/// Names are always exact here, and a leading `=` is no part of the grammar.
const HCA: DeviceList = DeviceList {
    variable: "NVSHMEM_HCA_LIST",
    selects: |list, device, port| match list.strip_prefix('^') {
        Some(rest) => nccl::selects(&format!("^={rest}"), device, Some(port)),
        None => nccl::selects(&format!("={list}"), device, Some(port)),
    },
};

pub(super) struct Nvshmem;

impl Module for Nvshmem {
    fn library(&self) -> Library {
        Library::Nvshmem
    }

    fn prefixes(&self) -> &'static [&'static str] {
        &["NVSHMEM_"]
    }

    fn is_found(&self, context: &Context) -> bool {
        context.nvshmem.is_some()
    }

    /// PyTorch's wheels bring it along, so finding it says little.
    fn wants_rdma(&self, job: &Job) -> bool {
        job.names(Library::Nvshmem)
    }

    fn device_list(&self) -> Option<&'static DeviceList> {
        Some(&HCA)
    }

    fn configure(&self, setup: &mut Setup) -> LibraryShare {
        let job = setup.job;
        bootstrap(setup);
        match setup.fabric().filter(|it| !it.is_switchless) {
            Some(fabric) if fabric.is_verbs() => {
                let reported = setup.settings.notes.len();
                let share = use_verbs(setup);
                if !job.names(Library::Nvshmem) {
                    setup.settings.notes[reported..]
                        .iter_mut()
                        .for_each(|it| it.severity = Severity::Info);
                }
                share
            }
            Some(fabric) => setup.take(fabric, fabric.rails.len()),
            None => {
                if job.names(Library::Nvshmem) {
                    let message = "NVSHMEM has no TCP transport, and the plan has no RDMA fabric that it can use";
                    let remedy = "run on nodes that share a switched RDMA fabric, or keep NVSHMEM within one node";
                    setup.note(Note::warning(
                        Code::LibraryLacksRdma,
                        job.all().collect(),
                        message.into(),
                        remedy,
                    ));
                }
                TCP
            }
        }
    }
}

fn bootstrap(setup: &mut Setup) {
    let wishes = setup.wishes(IFNAME, |node, value| {
        let addressed =
            node.interfaces.iter().filter(|it| !it.addresses.is_empty()).map(|it| it.name.as_str());
        addressed.filter(|it| nccl::selects(value, it, None)).take(1).collect()
    });
    for it in setup.compromise(&wishes) {
        if wishes[it.node].as_ref().is_none_or(|wish| wish != &[it.name()]) {
            setup.settings.set(it.node, IFNAME, format!("={}", it.name()));
        }
        setup.settings.set(it.node, FAMILY, it.family());
    }
}

/// The rails that a user's mapping of ranks to ports names on every node, if it names no others.
fn mapped<'a>(job: &Job, rails: &[Rail<'a>]) -> Option<Vec<Rail<'a>>> {
    let mapping = |node: usize| {
        inherited(job.nodes[node], MAPPING)
            .filter(|_| inherited(job.nodes[node], HCA.variable).is_none())
    };
    let is_mapped = |rail: &&Rail| {
        rail.iter().enumerate().all(|(node, it)| {
            mapping(node).is_some_and(|list| (HCA.selects)(list, &it.device.name, it.port.port))
        })
    };
    let kept: Vec<_> = rails.iter().filter(is_mapped).cloned().collect();
    (!kept.is_empty()
        && job
            .all()
            .all(|node| mapping(node).is_some_and(|it| it.split(',').count() == kept.len())))
    .then_some(kept)
}

fn use_verbs(setup: &mut Setup) -> LibraryShare {
    let job = setup.job;
    let releases = Releases::of(job, Library::Nvshmem, |it| it.nvshmem.as_ref()?.version);
    let (fabric, rails) = HCA.narrow(setup);
    let is_roce = fabric.transport == Transport::Roce;
    let mapped = mapped(job, &rails);
    let rails = mapped.clone().unwrap_or(rails);
    let rails = if is_roce { gids::NVSHMEM.reachable(setup, rails, releases) } else { rails };
    let rails = aligned(job, &rails, &[Enumeration::Verbs]);
    for node in job.all().filter(|_| mapped.as_ref().is_none_or(|it| it.len() != rails.len())) {
        setup.settings.clear(Severity::Warning, node, MAPPING, "");
        if let Some(severity) = HCA.correction(job.nodes[node], node, &rails) {
            setup.settings.set_at(severity, node, HCA.variable, port_list(&rails, node));
        }
    }
    if is_roce {
        gids::NVSHMEM.steer(setup, &rails, releases);
    }
    setup.take(fabric, rails.len())
}

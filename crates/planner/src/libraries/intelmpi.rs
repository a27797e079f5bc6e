//! Intel MPI 2019 and later. It runs on its own libfabric, whose `mlx` provider runs on UCX.

use itertools::Itertools;
use railcheck_model::{Context, Library, LibraryShare, Severity, Transport};

use super::{
    Module, Setup, TCP, has_open_port, inherited,
    libfabric::{PROVIDER, means_tcp, providers, suits},
};
use crate::job::Job;

/// Intel MPI 2021.17 does not start if the two differ, so both are set alike.
const PROVIDERS: [&str; 2] = ["I_MPI_OFI_PROVIDER", PROVIDER];
const FABRICS: &str = "I_MPI_FABRICS";

pub(super) struct IntelMpi;

impl Module for IntelMpi {
    fn library(&self) -> Library {
        Library::IntelMpi
    }

    fn prefixes(&self) -> &'static [&'static str] {
        &["I_MPI_", PROVIDER]
    }

    fn is_found(&self, context: &Context) -> bool {
        context.intelmpi.is_some()
    }

    fn builds_on(&self) -> &'static [Library] {
        &[Library::Ucx, Library::Libfabric]
    }

    fn wants_rdma(&self, job: &Job) -> bool {
        !job.nodes
            .iter()
            .all(|node| PROVIDERS.iter().any(|it| inherited(node, it).is_some_and(means_tcp)))
    }

    fn configure(&self, setup: &mut Setup) -> LibraryShare {
        let job = setup.job;
        for node in job.those(|node| inherited(job.nodes[node], FABRICS) == Some("shm")) {
            setup.settings.set(node, FABRICS, "shm:ofi");
        }
        if let Ok(name) = setup.control.picks.iter().map(|it| it.name()).all_equal_value() {
            setup.settings.launcher.insert("I_MPI_HYDRA_IFACE".into(), name.into());
        }
        if !self.wants_rdma(job) {
            for (node, name) in job.all().cartesian_product(PROVIDERS) {
                if !suits(job.nodes[node], name, Transport::Tcp) {
                    setup.settings.clear(Severity::Warning, node, name, "tcp");
                }
            }
            return TCP;
        }
        let (ucx, libfabric) = (setup.shares[&Library::Ucx], setup.shares[&Library::Libfabric]);
        let asks_for_verbs = job.nodes.iter().all(|node| {
            PROVIDERS.iter().any(|it| inherited(node, it).is_some_and(|it| it.starts_with("verbs")))
        });
        let (provider, share, is_default) = match (ucx.transport, libfabric.transport) {
            (Transport::Infiniband | Transport::Roce, _) if !asks_for_verbs || libfabric == TCP => {
                ("mlx", ucx, !asks_for_verbs)
            }
            (_, Transport::Tcp) => ("tcp", TCP, !job.nodes.iter().any(|it| has_open_port(it))),
            (_, transport @ (Transport::Infiniband | Transport::Roce)) => {
                (providers(transport)[0], libfabric, asks_for_verbs)
            }
            (_, transport) => (providers(transport)[0], libfabric, true),
        };
        let are_alike =
            PROVIDERS.iter().all(|name| job.nodes.iter().map(|it| inherited(it, name)).all_equal());
        let all_suit = job
            .nodes
            .iter()
            .cartesian_product(PROVIDERS)
            .all(|(node, name)| suits(node, name, share.transport));
        if !(is_default && are_alike && all_suit) {
            PROVIDERS.iter().for_each(|name| setup.settings.set_everywhere(name, provider));
        }
        share
    }
}

//! libfabric, and so MPICH. Its connected verbs endpoints go through rdma_cm, which needs an IP
//! address on each port.

use itertools::Itertools;
use railcheck_model::{
    Code, Context, Inventory, Library, LibraryShare, Severity, Transport, Version,
};

use super::{Module, Releases, Settings, Setup, TCP, has_open_port, inherited};
use crate::{
    fabric::{Fabric, Rail},
    ip::Attachment,
    job::Job,
    note::Note,
};

pub(super) const PROVIDER: &str = "FI_PROVIDER";
const TCP_IFACE: &str = "FI_TCP_IFACE";
const VERBS_IFACE: &str = "FI_VERBS_IFACE";
const VERBS_DEVICE: &str = "FI_VERBS_DEVICE_NAME";
const TAKES_LISTS_SINCE: Version = Version(2, 6, 0);
const SOCKET_PROVIDERS: [&str; 4] = ["tcp", "sockets", "net", "udp"];

pub(super) struct Libfabric;

/// The core providers that a value of `FI_PROVIDER` names, unless it is a list of exclusions.
fn named(value: &str) -> Option<impl Iterator<Item = &str>> {
    (!value.starts_with('^'))
        .then(|| value.split(',').filter_map(|it| it.split(';').find(|it| !it.starts_with("ofi_"))))
}

pub(super) fn means_tcp(value: &str) -> bool {
    named(value).is_some_and(|mut it| {
        it.all(|it| it == "shm" || SOCKET_PROVIDERS.contains(&it.to_lowercase().as_str()))
    })
}

fn may_have(node: &Inventory, provider: &str) -> bool {
    node.context
        .libfabric
        .as_ref()
        .is_none_or(|it| it.providers.is_empty() || it.providers.iter().any(|it| it == provider))
}

/// The providers that can drive a fabric, the usual one first.
pub(super) fn providers(transport: Transport) -> &'static [&'static str] {
    match transport {
        Transport::Infiniband | Transport::Roce => &["verbs", "mlx", "psm3", "ucx"],
        Transport::Efa => &["efa"],
        Transport::Slingshot => &["cxi"],
        Transport::Omnipath => &["opx", "psm2", "psm3", "verbs"],
        Transport::Tcp | Transport::Local => &SOCKET_PROVIDERS,
    }
}

/// Whether an inherited provider, if there is one, can drive the transport.
pub(super) fn suits(node: &Inventory, variable: &str, transport: Transport) -> bool {
    let drives = |name: &str| providers(transport).contains(&name.to_lowercase().as_str());
    inherited(node, variable).and_then(named).is_none_or(|mut it| it.any(drives))
}

impl Module for Libfabric {
    fn library(&self) -> Library {
        Library::Libfabric
    }

    fn prefixes(&self) -> &'static [&'static str] {
        &["FI_"]
    }

    fn is_found(&self, context: &Context) -> bool {
        context.libfabric.is_some()
    }

    fn wants_rdma(&self, job: &Job) -> bool {
        !job.nodes.iter().all(|it| inherited(it, PROVIDER).is_some_and(means_tcp))
    }

    fn configure(&self, setup: &mut Setup) -> LibraryShare {
        setup.name_interfaces(TCP_IFACE, |name| vec![name]);
        if !self.wants_rdma(setup.job) {
            return TCP;
        }
        if let Some(fabric) =
            setup.fabric().filter(|it| it.is_verbs() && has_chosen_own_way(setup.job))
        {
            return setup.take(fabric, 1);
        }
        let share = setup.fabric().and_then(|fabric| use_rdma(setup, fabric));
        // Intel MPI has a libfabric of its own, and its module settles the provider.
        if !setup.job.libraries.contains(&Library::IntelMpi) {
            settle_provider(&mut setup.settings, share.unwrap_or(TCP).transport);
        }
        share.unwrap_or(TCP)
    }

    fn mend_alone(&self, settings: &mut Settings) {
        settings.mend_interfaces_alone(TCP_IFACE);
    }
}

/// Whether all nodes inherit one provider that reaches RDMA without rdma_cm, and so without IPoIB.
fn has_chosen_own_way(job: &Job) -> bool {
    let provider = job.nodes.iter().map(|it| inherited(it, PROVIDER)).all_equal_value();
    provider.ok().flatten().is_some_and(|name| {
        ["psm3", "ucx"].contains(&name) && job.nodes.iter().all(|it| may_have(it, name))
    })
}

/// Names a provider only where nodes would otherwise differ, or start one that cannot work.
fn settle_provider(settings: &mut Settings, transport: Transport) {
    let job = settings.job;
    let would_take_rdma =
        transport == Transport::Tcp && job.nodes.iter().any(|it| has_open_port(it));
    let differs = !job.nodes.iter().map(|it| inherited(it, PROVIDER)).all_equal();
    if would_take_rdma || differs || !job.nodes.iter().all(|it| suits(it, PROVIDER, transport)) {
        let provider =
            providers(transport).iter().find(|it| job.nodes.iter().all(|node| may_have(node, it)));
        settings.set_everywhere(PROVIDER, provider.unwrap_or(&providers(transport)[0]));
    }
}

fn use_rdma<'s, 'a>(setup: &mut Setup<'s, 'a>, fabric: &'s Fabric<'a>) -> Option<LibraryShare> {
    let job = setup.job;
    // A copy that was merely found, such as the system's, may never be loaded.
    let severity = if job.names(Library::Libfabric) { Severity::Warning } else { Severity::Info };
    let drivers = if fabric.is_verbs() { &["verbs"] } else { providers(fabric.transport) };
    let lacking = job.those(|node| !drivers.iter().any(|it| may_have(job.nodes[node], it)));
    if !lacking.is_empty() {
        let message =
            format!("{} a libfabric without the {} provider", job.who(&lacking).has(), drivers[0]);
        let remedy = format!(
            "install a libfabric built with --enable-{}; `fi_info -l` must then list it",
            drivers[0]
        );
        setup.note(
            Note::warning(Code::LibraryLacksRdma, lacking, message, remedy).at(severity).costly(),
        );
        return None;
    }
    if !fabric.is_verbs() {
        return Some(setup.take(fabric, fabric.rails.len()));
    }
    let lanes = addressed(setup, fabric);
    if lanes.is_empty()
        && job.libraries.contains(&Library::IntelMpi)
        && !job.names(Library::Libfabric)
    {
        // Intel MPI goes through UCX instead.
        return None;
    }
    if lanes.is_empty() {
        let message = "libfabric's verbs provider needs one IP network on the RDMA ports of all nodes, and there is none";
        let note = Note::warning(
            Code::LibraryLacksRdma,
            job.all().collect(),
            message.into(),
            "set up IPoIB on the ports, in one subnet",
        );
        setup.note(note.at(severity));
        return None;
    }
    let rails = name_verbs_interfaces(setup, fabric, &lanes);
    Some(setup.take(fabric, rails))
}

/// The interfaces by which rdma_cm reaches each rail, for the rails that have them on one network.
pub(super) fn addressed<'a>(
    setup: &Setup<'_, 'a>,
    fabric: &Fabric<'a>,
) -> Vec<Vec<Attachment<'a>>> {
    let job = setup.job;
    let lane = |rail: &Rail<'a>| {
        let lane: Vec<_> =
            job.all().map(|node| rail[node].attachment(job, node)).collect::<Option<_>>()?;
        let is_joined =
            fabric.transport == Transport::Roce
                || setup.networks.common.iter().any(|network| {
                    lane.iter().all(|it| network.member(it.node, it.name()).is_some())
                });
        is_joined.then_some((rail[0].network, lane))
    };
    let lanes =
        fabric.rails.iter().filter(|_| !fabric.is_switchless).filter_map(lane).collect_vec();
    let first = lanes.first().map(|it| it.0);
    lanes.into_iter().filter(|it| Some(it.0) == first).map(|it| it.1).collect()
}

/// Keeps the provider to ports that connect, and says how many it gets.
pub(super) fn name_verbs_interfaces(
    setup: &mut Setup,
    fabric: &Fabric,
    lanes: &[Vec<Attachment>],
) -> usize {
    let job = setup.job;
    let wished = |lane: &&Vec<Attachment>| {
        lane.iter().all(|it| inherited(job.nodes[it.node], VERBS_IFACE) == Some(it.name()))
    };
    let has_no_others =
        job.nodes.iter().all(|it| super::devices::open_ports(it).count() == lanes.len());
    let is_unsteered = job
        .nodes
        .iter()
        .all(|it| inherited(it, VERBS_IFACE).or(inherited(it, VERBS_DEVICE)).is_none());
    if has_no_others && is_unsteered {
        return lanes.len();
    }
    let takes_lists = Releases::of(job, Library::Libfabric, |it| it.libfabric.as_ref()?.version)
        .all_since(TAKES_LISTS_SINCE);
    let chosen = match lanes.iter().find(wished) {
        Some(lane) => std::slice::from_ref(lane),
        None => &lanes[..if takes_lists { lanes.len() } else { 1 }],
    };
    for node in job.all() {
        setup.settings.set(
            node,
            VERBS_IFACE,
            chosen.iter().map(|lane| lane[node].name()).join(","),
        );
        let is_chosen = |it: &&Rail| {
            it[node].attachment(job, node).is_some_and(|it| it.name() == chosen[0][node].name())
        };
        let device = fabric.rails.iter().find(is_chosen).map(|rail| &rail[node].device.name);
        if inherited(job.nodes[node], VERBS_DEVICE)
            .zip(device)
            .is_some_and(|(list, device)| !list.split(',').any(|it| device.starts_with(it)))
        {
            setup.settings.clear(Severity::Warning, node, VERBS_DEVICE, "");
        }
    }
    chosen.len()
}

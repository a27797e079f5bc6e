//! Open MPI 4 and 5. Its TCP transport tries every interface, so one docker0 hangs it. RDMA goes
//! through UCX, or through libfabric on a vendor's fabric.

use ipnet::IpNet;
use itertools::Itertools;
use railcheck_model::{Code, Context, Inventory, Library, LibraryShare, Severity, Version};

use super::{
    DeviceList, Module, Releases, Settings, Setup, TCP, differing_versions, has_open_port,
    inherited, settings::configured,
};
use crate::{
    ip::{can_be_listed, supernet},
    job::Job,
    note::Note,
};

const PML: &str = "OMPI_MCA_pml";
const BTL: &str = "OMPI_MCA_btl";
const INCLUDE: &str = "OMPI_MCA_btl_tcp_if_include";
const EXCLUDE: &str = "OMPI_MCA_btl_tcp_if_exclude";
/// `vader` is shared memory in both series.
const PLAIN_BTLS: &str = "self,vader,tcp";
const FIVE: Version = Version(5, 0, 0);
const MOST_LAUNCHER_SUBNETS: usize = 8;

pub(super) struct OpenMpi;

fn version(context: &Context) -> Option<Version> {
    context.openmpi.as_ref()?.version
}

/// Whether a component is built, as far as is known, and the inherited selection admits it.
fn admits(node: &Inventory, variable: &str, component: &str) -> bool {
    let framework = variable.trim_start_matches("OMPI_MCA_");
    let built = node.context.openmpi.as_ref().map(|it| &it.components).filter(|it| !it.is_empty());
    let is_built = built
        .is_none_or(|it| it.iter().any(|it| it.split_once('/') == Some((framework, component))));
    is_built
        && inherited(node, variable).is_none_or(|list| {
            list.trim_start_matches('^').split(',').contains(&component) != list.starts_with('^')
        })
}

fn selected<'a>(node: &'a Inventory, list: &str) -> Vec<&'a str> {
    let is_listed = |interface: &&railcheck_model::Interface| {
        list.split(',').any(|it| {
            it == interface.name
                || it.parse::<IpNet>().is_ok_and(|subnet| {
                    interface.addresses.iter().any(|it| subnet.contains(&it.addr()))
                })
        })
    };
    node.interfaces.iter().filter(is_listed).map(|it| it.name.as_str()).collect()
}

impl Module for OpenMpi {
    fn library(&self) -> Library {
        Library::OpenMpi
    }

    fn prefixes(&self) -> &'static [&'static str] {
        &["OMPI_MCA_"]
    }

    fn is_found(&self, context: &Context) -> bool {
        context.openmpi.is_some()
    }

    fn builds_on(&self) -> &'static [Library] {
        &[Library::Ucx]
    }

    fn wants_rdma(&self, job: &Job) -> bool {
        job.nodes
            .iter()
            .any(|it| admits(it, PML, "ucx") || admits(it, PML, "cm") || admits(it, BTL, "openib"))
    }

    fn inspect(&self, job: &Job) -> Option<Note> {
        let note = differing_versions(
            job,
            "Open MPI",
            "its releases do not promise to work together",
            version,
        )?;
        let rows = job
            .all()
            .filter_map(|node| Some((node, version(&job.nodes[node].context)?.to_string())));
        Some(note.seen(job, rows).at(if job.names(Library::OpenMpi) {
            Severity::Warning
        } else {
            Severity::Info
        }))
    }

    fn device_list(&self) -> Option<&'static DeviceList> {
        Some(&super::ucx::DEVICES)
    }

    fn configure(&self, setup: &mut Setup) -> LibraryShare {
        let releases = Releases::of(setup.job, Library::OpenMpi, version);
        name_interface(setup);
        tell_launcher(setup, releases);
        let share = choose_pml(setup);
        mend_btls(&mut setup.settings, releases, share == TCP);
        share
    }

    fn mend_alone(&self, settings: &mut Settings) {
        mend_btls(settings, Releases::of(settings.job, Library::OpenMpi, version), false);
    }
}

fn name_interface(setup: &mut Setup) {
    let wishes = setup.wishes(INCLUDE, selected);
    // Giving both lists aborts the job.
    let excludes = setup.job.nodes.iter().any(|it| inherited(it, EXCLUDE).is_some());
    if !excludes && setup.grant(&wishes).is_some() {
        return;
    }
    for it in setup.compromise(&wishes) {
        let node = setup.job.nodes[it.node];
        // A config file's list cannot be taken back.
        if configured(node, EXCLUDE).is_some() {
            let others = node.interfaces.iter().filter(|other| {
                other.name != it.name() && !other.addresses.is_empty() && can_be_listed(&other.name)
            });
            setup.settings.set_at(
                Severity::Info,
                it.node,
                EXCLUDE,
                others.map(|it| &it.name).join(","),
            );
            setup.settings.clear(Severity::Warning, it.node, INCLUDE, "");
        } else {
            setup.settings.clear(Severity::Info, it.node, EXCLUDE, "");
            if wishes[it.node].as_ref().is_none_or(|wish| wish != &[it.name()]) {
                setup.settings.set(it.node, INCLUDE, it.name());
            }
        }
    }
}

/// mpirun's daemons start before any rank, and one value serves them all, so it names subnets.
fn tell_launcher(setup: &mut Setup, releases: Releases) {
    let picks = &setup.control.picks;
    let mut subnets = picks
        .iter()
        .map(|it| it.address.trunc())
        .unique()
        .take(MOST_LAUNCHER_SUBNETS + 1)
        .sorted()
        .collect_vec();
    if subnets.len() > MOST_LAUNCHER_SUBNETS {
        subnets = Vec::from_iter(supernet(picks.iter().map(|it| it.ip())));
    }
    let variables = [
        ("OMPI_MCA_oob_tcp_if_include", !releases.all_since(FIVE)),
        ("PRTE_MCA_prte_if_include", !releases.all_before(FIVE)),
    ];
    for (name, _) in variables.into_iter().filter(|it| it.1 && picks[0].ip().is_ipv4()) {
        setup.settings.launcher.insert(name.into(), subnets.iter().join(",").into());
    }
}

/// All ranks must start the same PML, and `ucx` aborts over TCP alone.
fn choose_pml(setup: &mut Setup) -> LibraryShare {
    let job = setup.job;
    let everywhere = |component| job.nodes.iter().all(|it| admits(it, PML, component));
    let ucx = setup.shares[&Library::Ucx];
    let odd = setup.settings.odd_in(PML);
    let is_alike = odd.is_empty() && job.nodes.iter().map(|it| admits(it, PML, "ucx")).all_equal();
    match setup.fabric() {
        _ if ucx != TCP && everywhere("ucx") => {
            if !is_alike {
                setup.settings.set_everywhere(PML, "ucx");
            }
            return ucx;
        }
        Some(fabric) if !fabric.is_verbs() && is_alike && everywhere("cm") => {
            return setup.take(fabric, fabric.rails.len());
        }
        // Without UCX it may still find RDMA by itself, alike on all nodes, through openib or libfabric.
        Some(fabric) if is_alike && !everywhere("ucx") && everywhere("ob1") => {
            let message = format!(
                "Open MPI's UCX support is not built or is turned off, so the plan does not steer it on {}",
                fabric.transport.title()
            );
            let note = Note::warning(
                Code::LibraryLacksRdma,
                job.all().collect(),
                message,
                "set OMPI_MCA_pml=ucx, with an Open MPI built --with-ucx",
            );
            setup.note(note.at(if job.names(Library::OpenMpi) && OpenMpi.wants_rdma(job) {
                Severity::Warning
            } else {
                Severity::Info
            }));
            return TCP;
        }
        _ => {}
    }
    let has_rdma = job.nodes.iter().any(|it| has_open_port(it));
    if !odd.is_empty() {
        setup.settings.report_difference(odd, &[PML], "all nodes now use ob1 over TCP");
    }
    for node in job.all().filter(|_| has_rdma || !is_alike || !everywhere("ob1")) {
        let severity =
            if admits(job.nodes[node], PML, "ob1") { Severity::Info } else { Severity::Warning };
        setup.settings.set_at(severity, node, PML, "ob1");
        if has_rdma
            && inherited(job.nodes[node], BTL)
                .is_none_or(|it| it.starts_with('^') || it.contains("openib"))
        {
            setup.settings.set_at(Severity::Info, node, BTL, PLAIN_BTLS);
        }
    }
    TCP
}

/// Naming a component that is gone is fatal: `openib` in 5, and `sm` is a dead stub in 4.
fn mend_btls(settings: &mut Settings, releases: Releases, needs_tcp: bool) {
    for (at, node) in settings.job.nodes.iter().enumerate() {
        let Some(list) = inherited(node, BTL) else { continue };
        let is_dead = |name| {
            name == "openib" && releases.all_since(FIVE)
                || name == "sm" && releases.all_before(FIVE)
        };
        let has_dead = !list.starts_with('^') && list.split(',').any(is_dead);
        let may_use_verbs = admits(node, BTL, "openib") && has_open_port(node);
        let lacks_tcp = needs_tcp && !admits(node, BTL, "tcp") && !may_use_verbs;
        if (has_dead || lacks_tcp) && settings.effective(at, BTL) == Some(list) {
            settings.set(at, BTL, PLAIN_BTLS);
        }
    }
}

//! Each library turns the plan into its own variables, for its own version, per node.

mod byteps;
mod devices;
mod gids;
mod gloo;
mod intelmpi;
mod libfabric;
mod nccl;
mod nvshmem;
mod openmpi;
mod serving;
mod settings;
mod sockets;
mod ucx;

use std::collections::{BTreeMap, BTreeSet};

pub(crate) use devices::DeviceList;
use itertools::Itertools;
pub(crate) use nccl::enumerations;
use railcheck_model::{
    Code, Context, Inventory, Library, LibraryShare, Policy, Port, Transport, Version,
};
use settings::inherited;
pub(crate) use settings::{Settings, variables};

use crate::{
    fabric::{Fabric, Rail},
    ip::{Attachment, Network, Networks},
    job::Job,
    note::Note,
    tally,
};

/// In the order in which they are set up: an MPI follows the libraries beneath it.
const MODULES: [&dyn Module; 10] = [
    &nccl::Nccl,
    &gloo::Gloo,
    &ucx::Ucx,
    &libfabric::Libfabric,
    &openmpi::OpenMpi,
    &intelmpi::IntelMpi,
    &nvshmem::Nvshmem,
    &byteps::Byteps,
    &serving::VLLM,
    &serving::SGLANG,
];

trait Module {
    fn library(&self) -> Library;

    /// How the names of its variables begin.
    fn prefixes(&self) -> &'static [&'static str];

    /// Whether it gets settings when `--lib` is not given.
    fn is_found(&self, context: &Context) -> bool;

    /// The libraries that it may run on, which must then be set up too.
    fn builds_on(&self) -> &'static [Library] {
        &[]
    }

    /// Whether it can use RDMA and has not been told otherwise on every node.
    fn wants_rdma(&self, _job: &Job) -> bool {
        false
    }

    /// The variable in which a user can list its RDMA ports.
    fn device_list(&self) -> Option<&'static DeviceList> {
        None
    }

    /// Faults that no choice of network mends.
    fn inspect(&self, _job: &Job) -> Option<Note> {
        None
    }

    fn configure(&self, setup: &mut Setup) -> LibraryShare;

    /// For a job of one node: changes only inherited settings that cannot work there.
    fn mend_alone(&self, _settings: &mut Settings) {}
}

fn modules(job: &Job) -> impl Iterator<Item = &'static dyn Module> {
    MODULES.into_iter().filter(|it| job.libraries.contains(&it.library()))
}

pub(crate) fn wanted(nodes: &[&Inventory], policy: &Policy) -> BTreeSet<Library> {
    let is_wanted = |module: &&dyn Module| {
        let library = module.library();
        if policy.libs.is_empty() {
            policy.lib_versions.contains_key(&library)
                || nodes.iter().any(|it| module.is_found(&it.context))
        } else {
            policy.libs.contains(&library)
        }
    };
    let wanted = MODULES.into_iter().filter(is_wanted);
    wanted.flat_map(|it| it.builds_on().iter().copied().chain([it.library()])).collect()
}

pub(crate) fn owns(library: Library, variable: &str) -> bool {
    let module = MODULES.into_iter().find(|it| it.library() == library);
    module.is_some_and(|it| it.prefixes().iter().any(|prefix| variable.starts_with(prefix)))
}

/// Whether the job would use RDMA at all. If not, its faults are none of the job's concern.
pub(crate) fn want_rdma(job: &Job) -> bool {
    let is_meant = |library| job.policy.libs.is_empty() || job.names(library);
    modules(job).any(|it| is_meant(it.library()) && it.wants_rdma(job))
}

/// The inherited device lists, if they bind every library that would use RDMA.
pub(crate) fn device_lists(job: &Job) -> Option<Vec<&'static DeviceList>> {
    let lists = modules(job).filter(|it| it.wants_rdma(job)).map(|it| it.device_list());
    let lists: Vec<_> =
        lists.map(|it| it.filter(|it| it.fits_every_node(job))).collect::<Option<_>>()?;
    Some(lists).filter(|it| !it.is_empty())
}

pub(crate) fn inspect(job: &Job) -> Vec<Note> {
    modules(job).filter_map(|it| it.inspect(job)).collect()
}

/// Whether [`gid_asked_for`] can have an answer.
pub(crate) fn may_ask_for_gids(job: &Job) -> bool {
    gids::NCCL.names().iter().chain(&ucx::GID_VARIABLES).any(|it| job.inherits(it))
}

/// The GID that the user's settings select on this port, if they say anything about GIDs.
pub(crate) fn gid_asked_for(job: &Job, node: usize, port: &Port) -> Option<u16> {
    let by_nccl = || {
        gids::NCCL
            .asked_for(job.nodes[node], port)
            .filter(|_| job.libraries.contains(&Library::Nccl))
    };
    by_nccl().or_else(|| {
        ucx::gid_asked_for(job.nodes[node], port).filter(|_| job.libraries.contains(&Library::Ucx))
    })
}

pub(crate) fn partition_asked_for(job: &Job, node: usize, port: &Port) -> Option<u16> {
    nccl::partition_asked_for(job.nodes[node], port)
        .or_else(|| ucx::partition_asked_for(job.nodes[node]))
}

/// Whether some library can pick, for each peer, the port that is cabled to it.
pub(crate) fn routes_by_subnet(job: &Job, rails: &[Rail], only_if_set_up: bool) -> bool {
    let has = |library| job.libraries.contains(&library);
    has(Library::Nccl) && nccl::routes_by_subnet(job, rails, only_if_set_up)
        || has(Library::Ucx) && ucx::routes_by_subnet(job, only_if_set_up)
}

/// The choice that the libraries follow, and what they make of it.
pub(crate) struct Setup<'s, 'a> {
    job: &'s Job<'a>,
    networks: &'s Networks<'a>,
    control: &'s Network<'a>,
    /// Those that all nodes share, the plan's first. None under TCP.
    fabrics: &'s [&'s Fabric<'a>],
    pub(crate) settings: Settings<'s, 'a>,
    pub(crate) shares: BTreeMap<Library, LibraryShare>,
    /// The interfaces that the settings lead to, one a node in each entry.
    pub(crate) used_sockets: Vec<Vec<Attachment<'a>>>,
    /// The fabrics that the settings lead to.
    pub(crate) used_fabrics: Vec<&'s Fabric<'a>>,
}

const TCP: LibraryShare = LibraryShare { transport: Transport::Tcp, rails: 0 };

pub(crate) fn configure<'s, 'a>(
    job: &'s Job<'a>,
    networks: &'s Networks<'a>,
    control: &'s Network<'a>,
    fabrics: &'s [&'s Fabric<'a>],
) -> Setup<'s, 'a> {
    let mut setup = Setup {
        job,
        networks,
        control,
        fabrics,
        settings: Settings::new(job),
        shares: BTreeMap::new(),
        used_sockets: vec![control.picks.clone()],
        used_fabrics: Vec::new(),
    };
    for module in modules(job) {
        let share = module.configure(&mut setup);
        setup.shares.insert(module.library(), share);
    }
    setup
}

pub(crate) fn mend_alone<'s, 'a>(job: &'s Job<'a>) -> Settings<'s, 'a> {
    let mut settings = Settings::new(job);
    modules(job).for_each(|it| it.mend_alone(&mut settings));
    settings
}

impl<'s, 'a> Setup<'s, 'a> {
    fn fabric(&self) -> Option<&'s Fabric<'a>> {
        self.fabrics.first().copied()
    }

    fn take(&mut self, fabric: &'s Fabric<'a>, rails: usize) -> LibraryShare {
        if !self.used_fabrics.iter().any(|it| std::ptr::eq(*it, fabric)) {
            self.used_fabrics.push(fabric);
        }
        LibraryShare { transport: fabric.transport, rails }
    }

    fn note(&mut self, note: Note) {
        self.settings.notes.push(note);
    }
}

/// The versions of one library across the job.
#[derive(Clone, Copy)]
struct Releases(Option<(Version, Version)>);

impl Releases {
    fn of(job: &Job, library: Library, seen: impl Fn(&Context) -> Option<Version>) -> Self {
        let stated = job.policy.lib_versions.get(&library).copied();
        Self(job.nodes.iter().filter_map(|it| seen(&it.context).or(stated)).minmax().into_option())
    }

    fn is_known(self) -> bool {
        self.0.is_some()
    }

    fn all_since(self, version: Version) -> bool {
        self.0.is_some_and(|(oldest, _)| oldest >= version)
    }

    fn all_before(self, version: Version) -> bool {
        self.0.is_some_and(|(_, newest)| newest < version)
    }

    /// Known to predate `version` on some node.
    fn some_before(self, version: Version) -> bool {
        self.0.is_some_and(|(oldest, _)| oldest < version)
    }
}

/// A finding about a library whose version differs between nodes, if it does.
fn differing_versions(
    job: &Job,
    title: &str,
    consequence: &str,
    seen: impl Fn(&Context) -> Option<Version>,
) -> Option<Note> {
    let versions = || job.all().filter_map(|node| Some((node, seen(&job.nodes[node].context)?)));
    let odd = tally::odd_ones(versions());
    (!odd.is_empty()).then(|| {
        let message = format!("the version of {title} differs on {}; {consequence}", job.who(&odd));
        Note::warning(
            Code::LibraryMismatch,
            odd,
            message,
            "run the same image or environment on every node",
        )
    })
}

/// Whether a node has a port that a library left to itself would take.
fn has_open_port(node: &Inventory) -> bool {
    devices::open_ports(node).next().is_some()
}

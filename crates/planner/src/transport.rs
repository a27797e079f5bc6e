//! Chooses the fabric, or falls back to TCP, or refuses to let the job crawl.

use itertools::Itertools;
use railcheck_model::{Code, Library, LibraryShare, Severity, Transport, TransportPolicy};

use crate::{
    fabric::Fabric,
    ip::Networks,
    job::{Job, count_of},
    libraries,
    note::Note,
};

/// `auto` refuses TCP when most of the nodes, by themselves, would get more than this many times
/// its bandwidth.
const CRAWL_FACTOR: u64 = 10;

pub(crate) fn is_allowed(policy: TransportPolicy, transport: Transport) -> bool {
    match policy {
        TransportPolicy::Auto | TransportPolicy::Any => true,
        TransportPolicy::Rdma => transport.link().is_some(),
        TransportPolicy::Infiniband => transport == Transport::Infiniband,
        TransportPolicy::Roce => transport == Transport::Roce,
        TransportPolicy::Tcp => transport == Transport::Tcp,
    }
}

fn demands_rdma(job: &Job) -> bool {
    !is_allowed(job.policy.transport, Transport::Tcp) || job.policy.min_rails > 0
}

/// Whether faults in the RDMA fabric concern this job.
pub(crate) fn cares_about_rdma(job: &Job) -> bool {
    demands_rdma(job) || libraries::want_rdma(job)
}

/// The findings about the fabric that the job gets, and about a better one that it should have.
/// `fabrics` have the most shared bandwidth first. `probed`: the probes' findings about ports.
pub(crate) fn explain(
    job: &Job,
    networks: &Networks,
    fabrics: &[Fabric],
    probed: Vec<Note>,
) -> Vec<Note> {
    if !cares_about_rdma(job) {
        return Vec::new();
    }
    let chosen = fabrics.first().filter(|it| !it.rails.is_empty());
    let shared = chosen.map_or(0, |it| it.bandwidth(it.rails.len()));
    let merit = |it: &&Fabric| (it.bandwidth(it.expected), !it.shortage.is_empty(), it.rate);
    let ideal = fabrics
        .iter()
        .rev()
        .max_by_key(merit)
        .filter(|it| chosen.is_none() || it.bandwidth(it.expected) > shared);
    let lost = ideal.filter(|it| chosen.is_none_or(|chosen| !std::ptr::eq(*it, chosen)));

    let mut notes = probed;
    notes.extend(lost.into_iter().chain(chosen).flat_map(|it| it.shortage.iter().cloned()));
    if chosen.is_none() && !demands_rdma(job) {
        fall_back(job, networks, fabrics, &mut notes);
    }
    notes.extend(chosen.into_iter().flat_map(|it| it.flaws.iter().cloned()));
    notes
}

fn fall_back(job: &Job, networks: &Networks, fabrics: &[Fabric], notes: &mut [Note]) {
    let Some(control) = networks.control() else { return };
    let tcp = control.rate.map(|it| u64::from(it.mbps) * networks.fastest().count() as u64);
    let of_majority = fabrics.iter().map(|it| it.bandwidth(it.of_majority)).max().unwrap_or(0);
    let would_crawl = job.policy.transport == TransportPolicy::Auto
        && tcp.is_some_and(|tcp| of_majority > tcp * CRAWL_FACTOR);
    // A node that lacks one rail of several is not why the others have none.
    let has_graver = notes.iter().any(|it| it.code != Code::RailMissing);
    for note in
        notes.iter_mut().filter(|it| would_crawl && (it.code != Code::RailMissing || !has_graver))
    {
        note.severity = Severity::Error;
        note.extend_remedy(&format!(
            "; or pass --transport any to agree on TCP over {}",
            control.describe()
        ));
    }
}

/// Checks `--transport` and `--min-rails` against the fabric, and against what each library got.
pub(crate) fn unmet(
    job: &Job,
    fabric: Option<&Fabric>,
    shares: impl Iterator<Item = (Library, LibraryShare)>,
    notes: &[Note],
) -> Option<Note> {
    let policy = job.policy;
    let wanted = usize::from(policy.min_rails);
    let flag = |transport| match is_allowed(policy.transport, transport) {
        true => format!("--min-rails {wanted}"),
        false => format!("--transport {}", policy.transport),
    };
    let falls_short = |it: &LibraryShare, can_stripe: bool| {
        !is_allowed(policy.transport, it.transport)
            || it.rails < if can_stripe { wanted } else { wanted.min(1) }
    };
    let describe = |it: LibraryShare| match it.transport {
        Transport::Tcp => "only TCP".into(),
        transport => format!("{} of {}", count_of(it.rails, "rail"), transport.title()),
    };
    let whole = LibraryShare {
        transport: fabric.map_or(Transport::Tcp, |it| it.transport),
        rails: fabric.map_or(0, |it| it.rails.len()),
    };
    let message = if falls_short(&whole, true) {
        let what = match (fabric, policy.transport) {
            (None, TransportPolicy::Infiniband) => "no InfiniBand".into(),
            (None, TransportPolicy::Roce) => "no RoCE".into(),
            _ => describe(whole),
        };
        format!("{} cannot be met: the nodes share {what}", flag(whole.transport))
    } else {
        let mut bound = shares.filter(|&(library, _)| is_bound(job, library));
        let (library, share) = bound.find(|(library, share)| {
            falls_short(share, matches!(library, Library::Nccl | Library::Ucx | Library::Nvshmem))
        })?;
        format!("{} cannot be met: {library} gets {}", flag(share.transport), describe(share))
    };
    let blamed = notes
        .iter()
        .filter(|it| it.is_costly)
        .flat_map(|it| it.nodes.iter().copied())
        .collect_vec();
    let remedy = if blamed.is_empty() {
        "choose other nodes, remove any setting that turns RDMA off, or ask for less"
    } else {
        "mend the faults below, or ask for less"
    };
    let nodes = if blamed.is_empty() { job.all().collect() } else { blamed };
    Some(Note::warning(Code::RequirementUnmet, nodes, message, remedy).fatal())
}

/// A demand binds each library that can use RDMA, but not a copy that merely lies about.
fn is_bound(job: &Job, library: Library) -> bool {
    match library {
        Library::Gloo | Library::Vllm | Library::Sglang => false,
        Library::Nccl | Library::Byteps => true,
        Library::Ucx => {
            job.names(library)
                || job.policy.libs.is_empty() && job.nodes.iter().any(|it| it.context.ucx.is_some())
        }
        _ => job.names(library),
    }
}

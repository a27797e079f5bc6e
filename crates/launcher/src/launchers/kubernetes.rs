//! A pod of an Indexed Job, a JobSet or a StatefulSet. Kubernetes tells it its index and its own
//! DNS name, from which the first pod's follows. Nothing but the manifest tells the job's size.

use super::{Enclosure, Launch, job_id};
use crate::{Alone, Error, Flags, Need, Rendezvous, Surroundings};

pub(crate) const NAMESPACE: &str = "Kubernetes namespace";
pub(crate) const NAMESPACE_FILE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";
/// The manifest sets it from the label `jobset.sigs.k8s.io/replicatedjob-replicas`.
const JOBS: &str = "JOBSET_REPLICAS";

/// What a pod's name says: `SET-INDEX`, or `SET-JOB-INDEX` in a JobSet of several Jobs.
struct Member<'a> {
    set: &'a str,
    index: u32,
    /// Its Job's index, and how many Jobs there are.
    job: Option<(u32, u32)>,
}

impl<'a> Member<'a> {
    /// `None` for a pod that shares its host's network, and so its host's name.
    fn of(around: &'a Surroundings) -> Option<Self> {
        let split = |name: &'a str| {
            let (stem, number) = name.rsplit_once('-')?;
            Some((stem, number.parse().ok()?))
        };
        let (set, index) = split(own_name(around))?;
        if around.number("JOB_COMPLETION_INDEX").ok()?.is_some_and(|told| told != index) {
            return None;
        }
        let Some(jobs) = around.count(JOBS).ok()?.filter(|&jobs| jobs > 1) else {
            return Some(Self { set, index, job: None });
        };
        let (set, job) = split(set)?;
        Some(Self { set, index, job: Some((job, jobs)) })
    }

    fn named(&self, launch: Launch) -> Launch {
        let job = job_id(format_args!("kubernetes-{}", self.set));
        Launch { job, id_may_repeat: true, ..launch }
    }
}

fn own_name(around: &Surroundings) -> &str {
    around.hostname.split('.').next().unwrap_or_default()
}

/// `SUBDOMAIN.NAMESPACE.svc.CLUSTER`, under which a headless Service names this pod and its peers.
fn domain(around: &Surroundings) -> Option<&str> {
    let names = around.pod_hosts.as_ref()?.split_whitespace();
    let mut domains =
        names.filter_map(|name| name.strip_prefix(own_name(around))?.strip_prefix('.'));
    domains.find(|domain| domain.split('.').nth(2) == Some("svc"))
}

pub(super) fn detect(around: &Surroundings) -> Result<Option<Launch>, Error> {
    let Some(index) = around.number("JOB_COMPLETION_INDEX")? else { return Ok(None) };
    let is_only_job = around.count(JOBS)?.is_none_or(|jobs| jobs == 1);
    let launch = Launch { node_rank: is_only_job.then_some(index), ..Launch::by("Kubernetes") };
    Ok(Some(match Member::of(around) {
        Some(member) => member.named(launch),
        None => launch,
    }))
}

/// Whether this pod could find a first pod. A LeaderWorkerSet's leaders are one StatefulSet, and
/// each is of another job.
pub(crate) fn is_one_of_a_set(around: &Surroundings) -> bool {
    Member::of(around).and(domain(around)).is_some() && around.text("LWS_LEADER_ADDRESS").is_none()
}

/// Has the pods meet at their set's first. This is the last resort, since a job may span sets.
pub(crate) fn at_first_pod(launch: Launch, around: &Surroundings, flags: &Flags) -> Option<Launch> {
    let is_open = launch.alone.is_none_or(|alone| alone == Alone::NoLauncher)
        && launch.rendezvous.is_none()
        && launch.local_size.is_none();
    let member = Member::of(around).filter(|_| is_open && is_one_of_a_set(around))?;
    let (first, node_rank) = match member.job {
        None => ("0", member.index),
        Some((job, jobs)) => {
            let pods_a_job = flags.node_count.or(launch.node_count)? / jobs;
            ("0-0", job.checked_mul(pods_a_job)?.checked_add(member.index)?)
        }
    };
    let host = format!("{}-{first}.{}", member.set, domain(around)?);
    let mut launch = member.named(Launch {
        launcher: launch.launcher.or(Some("Kubernetes")),
        alone: None,
        node_rank: Some(node_rank),
        rendezvous: Some(Rendezvous::at(&host, Some(node_rank))),
        ..launch
    });
    if launch.enclosures.is_empty() {
        launch.enclosures.extend(namespace(around));
    }
    Some(launch)
}

/// The first pod's name is in DNS only some time after it has started, so it goes by the text.
pub(crate) fn adapt(rendezvous: &mut Rendezvous, around: &Surroundings) {
    let Some(domain) = domain(around) else { return };
    let full_name = format!("{}.{domain}.", own_name(around));
    let is_own = |host: &str| full_name.starts_with(&format!("{}.", host.trim_end_matches('.')));
    if rendezvous.here.is_none() && rendezvous.hosts.iter().any(|host| is_own(host)) {
        rendezvous.here = Some(true);
    }
    rendezvous.advice = "check that this pod runs, that the headless Service of its subdomain \
        selects it and has publishNotReadyAddresses, and that no NetworkPolicy is in the way";
}

/// Names the manifest's fields in place of flags.
pub(crate) fn in_manifests_terms(error: Error) -> Error {
    let Error::Unknown { asked, needs } = error else { return error };
    let field = |need| match need {
        Need::Size => Need::PodCount,
        Need::Rendezvous => Need::Subdomain,
        other => other,
    };
    Error::Unknown { asked, needs: needs.into_iter().map(field).collect() }
}

/// Names of Jobs and pods repeat from one namespace to the next.
pub(super) fn namespace(around: &Surroundings) -> Option<Enclosure> {
    let name = around.namespace.as_deref().or_else(|| domain(around)?.split('.').nth(1))?;
    Some(Enclosure::allocation(NAMESPACE, &format!("namespace-{}", name.trim()), None))
}

//! The launcher's word and the user's flags, joined into one identity.

use std::{collections::BTreeMap, net::IpAddr, path::PathBuf};

use railcheck_model::{Text, hostlist};

use crate::{
    Error, Need, Surroundings,
    inference::infer,
    latecomers,
    launchers::{self, Enclosure, Launch, is_same_host, kubernetes, slurm},
};

/// The id of a job that its rendezvous alone tells from others.
const UNNAMED_JOB: &str = "unnamed";

/// What the user said. Each overrules the launcher.
#[derive(Debug, Clone, Default)]
pub struct Flags {
    pub job: Option<Text>,
    pub node: Option<Text>,
    pub node_count: Option<u32>,
    pub node_rank: Option<u32>,
    /// The host of `--rendezvous`, without its port.
    pub rendezvous: Option<Text>,
    pub has_coordinator: bool,
    /// `railcheck launch` has started this node.
    pub is_launched: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Identity {
    /// The same on every node, and different for each step and attempt. It is enough among the
    /// jobs that meet at one host.
    pub job: Text,
    /// `job`, with whatever tells it from the user's jobs on other hosts.
    pub site_job: Text,
    /// The ids of all that the whole job runs in, by kind, such as `Slurm job`. Nodes that differ
    /// in one are of different jobs. A node may lack one, as when ssh has started it.
    pub origin: BTreeMap<Text, Text>,
    /// What the launcher has told this job's processes and nobody else.
    pub secret: Option<Text>,
    /// Present if the scheduler has given the nodes one MUNGE key.
    pub munge: Option<Munge>,
    pub node: Text,
    /// The launcher's name for this node, whatever `--node` says.
    pub listed_as: Text,
    /// The job's nodes as a host list, by which the absent can be named.
    pub nodes: Option<Text>,
    /// Where absent, `world_size` is present.
    pub node_count: Option<u32>,
    /// Present for an elastic job, whose `node_count` is its least.
    pub most_nodes: Option<u32>,
    /// A node may start, or start again, while the others are running.
    pub may_have_latecomers: bool,
    pub node_rank: Option<u32>,
    /// 0 where the launcher starts one process a node, or does not say.
    pub local_rank: u32,
    /// Absent where the launcher says nothing of local ranks.
    pub local_size: Option<u32>,
    /// The sum of all nodes' `local_size`.
    pub world_size: Option<u32>,
    pub meeting: Meeting,
    /// Present if nothing proves that the job's other nodes run railcheck.
    pub inferred: Option<Inferred>,
    /// Why nothing can be checked although the job seems to have other nodes, and what to do.
    pub unchecked: Option<String>,
    /// Present if the command has DeepSpeed start the job's nodes by pdsh.
    pub pdsh: Option<Pdsh>,
    /// Every node has the same command, and railcheck has given each its place.
    pub is_launched: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Pdsh {
    /// The user has chosen the address at which the ranks meet.
    pub names_master: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Inferred {
    pub launcher: &'static str,
    /// The port of the first node at which the command is sure to wait for the others itself.
    pub waits_at: Option<u16>,
    /// A network variable to which the command gives a value that cannot be read.
    pub unknown_setting: Option<String>,
}

impl Identity {
    /// Neither the user nor a launcher has said which job this is.
    pub fn is_unnamed(&self) -> bool {
        self.job == UNNAMED_JOB
    }

    /// The only nodes that can be in the job, if the launcher lists all as they name themselves.
    pub fn listed_nodes(&self) -> Option<Vec<Text>> {
        let nodes = hostlist::expand(self.nodes.as_ref()?).ok()?;
        let is_whole = Some(nodes.len()) == self.node_count.map(|count| count as usize);
        (is_whole && nodes.contains(&self.listed_as)).then_some(nodes)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Munge {
    /// Absent for MUNGE's own default.
    pub socket: Option<PathBuf>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Meeting {
    /// There is nobody to wait for: the node gets the one-node checks.
    Alone(Alone),
    Coordinator {
        /// Where the nodes meet if the coordinator gives no verdict.
        fallback: Option<Rendezvous>,
    },
    Rendezvous(Rendezvous),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rendezvous {
    /// Names or addresses of the one node that hosts. Some may lead nowhere, so try them together.
    pub hosts: Vec<Text>,
    /// Whether this node hosts. If absent, it does when `hosts` is its name or its address.
    pub here: Option<bool>,
    /// What to try when nothing answers there.
    pub advice: &'static str,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Alone {
    OneNode,
    NoLauncher,
    /// A pod of a StatefulSet, whose replicas may each be a job of their own.
    Replica,
    BatchScript,
    Elastic,
    Unidentified,
}

impl Alone {
    /// What to tell a user who may believe that peers were checked.
    pub fn note(self) -> Option<&'static str> {
        match self {
            Self::NoLauncher => Some(
                "no launcher was found, so no peer was checked; to name them, pass --nnodes N \
                 --node-rank I --rendezvous HOST on every node",
            ),
            Self::Replica => Some(
                "Kubernetes does not tell how many pods the job has, so no peer was checked; pass \
                 RAILCHECK_NNODES in the container's env",
            ),
            _ => None,
        }
    }

    /// Why the job's other nodes cannot be checked, where its kind tells that.
    fn doubt(self) -> Option<&'static str> {
        match self {
            Self::BatchScript => Some(
                "a job's script runs on one node; put railcheck after the launcher, as in `srun \
                 railcheck run -- COMMAND`, or pass --nnodes 1 if the command has no other node",
            ),
            Self::Elastic => Some("the job's size may change; pass --nnodes N to wait for N nodes"),
            Self::OneNode | Self::NoLauncher | Self::Replica | Self::Unidentified => None,
        }
    }
}

pub fn identify(around: &Surroundings, flags: &Flags) -> Result<Identity, Error> {
    let outer = launchers::innermost(around)?;
    let mut found = identify_within(outer.clone(), around, flags);
    let is_lost = match &mut found {
        Ok(identity) => {
            if identity.meeting == Meeting::Alone(Alone::NoLauncher)
                && kubernetes::is_one_of_a_set(around)
            {
                identity.meeting = Meeting::Alone(Alone::Replica);
            }
            identity.unchecked.is_some()
        }
        Err(error) => matches!(error, Error::Unknown { .. }),
    };
    let placed = is_lost.then(|| kubernetes::at_first_pod(outer, around, flags)).flatten();
    match placed.map(|launch| identify_within(launch, around, flags)) {
        None | Some(Err(Error::RankOutside { .. })) => found,
        Some(at_first_pod) => at_first_pod,
    }
}

fn identify_within(outer: Launch, around: &Surroundings, flags: &Flags) -> Result<Identity, Error> {
    let told = conclude(outer.clone(), around, flags);
    let is_final = match &told {
        Ok(identity) => {
            !matches!(identity.meeting, Meeting::Alone(_)) || flags.node_count.is_some()
        }
        Err(error) => outer.must_meet || !matches!(error, Error::Unknown { .. }),
    };
    if is_final {
        return told;
    }
    let is_placed = flags.node_count.or(flags.node_rank).is_some() || flags.rendezvous.is_some();
    let (launch, result) = match infer(around, &outer) {
        Some(launch) => (launch.clone(), conclude(launch, around, flags)),
        None => (outer, told),
    };
    match result {
        _ if is_placed => result,
        Ok(identity) if matches!(identity.meeting, Meeting::Alone(_)) => Ok(identity),
        Ok(identity) => {
            let launcher = launch.launcher.unwrap_or_default();
            Ok(Identity {
                inferred: Some(Inferred {
                    launcher,
                    waits_at: launch.waits_at,
                    unknown_setting: around.main_call().unknown_setting().cloned(),
                }),
                ..identity
            })
        }
        Err(error) => {
            let (alone, doubt) = (Some(Alone::Unidentified), Some(error.to_string()));
            conclude(Launch { alone, doubt, node_rank: None, ..launch }, around, flags)
        }
    }
}

fn conclude(launch: Launch, around: &Surroundings, flags: &Flags) -> Result<Identity, Error> {
    let listed_as = launch.node.clone().unwrap_or_else(|| around.hostname.clone());
    let mut launch = overrule(launch, flags);
    let most_nodes = latecomers::let_elastic_job_meet(&mut launch, around, flags);
    launch.enclosures.retain(|enclosure| enclosure.holds(launch.node_count));
    if let Some((rank, count)) = launch.node_rank.zip(launch.node_count).filter(|(r, n)| r >= n) {
        return Err(Error::RankOutside { rank, count });
    }
    let meeting = match around.is_pod() && launch.local_size.is_none() {
        true => {
            launch.rendezvous.iter_mut().for_each(|place| kubernetes::adapt(place, around));
            meeting(&launch, flags).map_err(kubernetes::in_manifests_terms)?
        }
        false => meeting(&launch, flags)?,
    };
    let is_alone = matches!(meeting, Meeting::Alone(_));
    let job = launch.job.clone().unwrap_or(UNNAMED_JOB.into());
    let origin: BTreeMap<Text, Text> =
        launch.enclosures.iter().map(|outer| (outer.kind.into(), outer.id.clone())).collect();
    Ok(Identity {
        most_nodes,
        may_have_latecomers: latecomers::may_have_latecomers(&launch, around),
        site_job: site_job(&job, &launch, &around.hostname),
        job,
        munge: slurm::munge(around).filter(|_| origin.contains_key(slurm::JOB)),
        origin,
        secret: launch.secret,
        listed_as,
        node: launch.node.unwrap_or_else(|| around.hostname.clone()),
        nodes: launch.nodes,
        node_count: if is_alone { Some(1) } else { launch.node_count },
        node_rank: if is_alone { Some(0) } else { launch.node_rank },
        local_rank: launch.local_rank.unwrap_or(0),
        local_size: launch.local_size,
        world_size: if is_alone { launch.local_size } else { launch.world_size },
        inferred: None,
        is_launched: flags.is_launched,
        pdsh: launch.pdsh.filter(|_| is_alone),
        unchecked: match meeting {
            Meeting::Alone(alone) => launch.doubt.or(alone.doubt().map(Into::into)),
            _ => None,
        },
        meeting,
    })
}

/// Such as `torchrun-none-29400@gpu1+slurm-71.2`.
fn site_job(job: &str, launch: &Launch, hostname: &str) -> Text {
    let mut id = job.to_owned();
    if !launch.id_may_repeat {
        return id.into();
    }
    if let Some(head) = &launch.head {
        let head = if means_this_host(head) { hostname } else { head };
        id += &format!("@{}", head.to_lowercase());
    }
    let is_in_step = launch.enclosures.iter().any(|outer| outer.kind == slurm::STEP);
    let adds = |outer: &&Enclosure| outer.id != job && !(is_in_step && outer.kind == slurm::JOB);
    for outer in launch.enclosures.iter().filter(adds) {
        id += &format!("+{}", outer.id);
    }
    id.into()
}

fn means_this_host(host: &str) -> bool {
    is_same_host(host, "localhost")
        || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback() || ip.is_unspecified())
}

fn overrule(mut launch: Launch, flags: &Flags) -> Launch {
    if flags.node_count.is_some() && flags.node_count != launch.node_count {
        // The user has drawn the job's edge elsewhere, so the launcher's totals do not hold.
        launch.world_size = None;
        launch.node_count = flags.node_count;
        launch.alone = None;
        launch.node_rank = launch.node_rank.filter(|&rank| Some(rank) < flags.node_count);
    }
    if flags.node.is_some() || flags.node_count.is_some() {
        launch.nodes = None;
    }
    launch.id_may_repeat &= flags.job.is_none();
    launch.job = flags.job.clone().or(launch.job);
    launch.node = flags.node.clone().or(launch.node);
    launch.node_rank = flags.node_rank.or(launch.node_rank);
    if let Some(host) = &flags.rendezvous {
        launch.rendezvous = Some(Rendezvous::at(host, launch.node_rank));
    }
    launch
}

fn meeting(launch: &Launch, flags: &Flags) -> Result<Meeting, Error> {
    // A site may configure a coordinator for everyone, so that flag alone implies no peers.
    let implies_peers = flags.node_rank.is_some() || flags.rendezvous.is_some();
    match launch.alone {
        Some(Alone::NoLauncher | Alone::BatchScript | Alone::Unidentified) if implies_peers => {}
        Some(alone) => return Ok(Meeting::Alone(alone)),
        None if launch.is_one_node() => return Ok(Meeting::Alone(Alone::OneNode)),
        None => {}
    }
    let uses_coordinator = flags.has_coordinator && flags.rendezvous.is_none();
    let meeting = match uses_coordinator {
        true => Some(Meeting::Coordinator { fallback: launch.rendezvous.clone() }),
        false => launch.rendezvous.clone().map(Meeting::Rendezvous),
    };
    let knows_size = launch.node_count.or(launch.world_size.and(launch.local_size)).is_some();
    let needs = [
        (uses_coordinator && launch.job.is_none()).then_some(Need::Job),
        (!knows_size).then_some(Need::Size),
        meeting.is_none().then_some(Need::Rendezvous),
    ];
    let needs: Vec<_> = needs.into_iter().flatten().collect();
    let asked = launch.launcher.unwrap_or("the environment");
    meeting.filter(|_| needs.is_empty()).ok_or(Error::Unknown { asked, needs })
}

impl Rendezvous {
    /// At `host`, which is node 0 where the nodes are numbered.
    pub(crate) fn at(host: &str, node_rank: Option<u32>) -> Self {
        let here = node_rank.map(|rank| rank == 0);
        let advice = "check that railcheck has started there, and that no firewall is in the way";
        Self { hosts: vec![host.into()], here, advice }
    }

    /// On the machine where mpirun runs, in the hope that a rank runs there too.
    pub(crate) fn beside_mpirun(hosts: Vec<Text>, here: Option<bool>) -> Self {
        let advice = "that is where mpirun runs, so if no rank does, pass --rendezvous HOST";
        Self { hosts, here, advice }
    }
}

//! One module a launcher, and how they nest.

mod accelerate;
mod byteps;
mod deepspeed;
mod flux;
mod hydra;
pub(crate) mod kubernetes;
mod lightning;
mod lsf;
mod lws;
mod openmpi;
pub(crate) mod pbs;
mod ray;
mod remote;
mod sagemaker;
mod sglang;
mod signs;
mod skypilot;
pub(crate) mod slurm;
mod torch_variables;
mod torch_worker;
pub(crate) mod torchrun;
mod tune;
mod vllm;

use railcheck_model::{Library, Text, hostlist};

use crate::{
    Alone, Error, Pdsh, Rendezvous, Surroundings,
    command::{Call, is_known},
    options::{Grammar, Options},
    settlement::Settler,
    surroundings::count,
};

type Detect<T> = fn(&Surroundings) -> Result<Option<T>, Error>;

/// The innermost first. An outer launcher's counts describe the inner one's daemons, not the job.
const LAUNCHERS: &[Detect<Launch>] = &[
    |around| unless_inherited(around, torch_worker::detect),
    |around| unless_inherited(around, deepspeed::detect_rank),
    torchrun::detect,
    byteps::detect,
    |around| unless_inherited(around, openmpi::detect),
    |around| unless_inherited(around, hydra::detect),
    flux::detect,
    slurm::detect,
    pbs::detect,
    lsf::detect,
    kubernetes::detect,
];

/// The launchers that the command may be about to start.
const COMMANDS: &[Command] = &[
    accelerate::COMMAND,
    deepspeed::COMMAND,
    deepspeed::NODE_COMMAND,
    lightning::COMMAND,
    ray::COMMAND,
    remote::COMMAND,
    sglang::COMMAND,
    torchrun::COMMAND,
    tune::COMMAND,
    vllm::COMMAND,
];

/// Variables that describe a job without showing that this process is one of its ranks. The
/// narrowest first.
pub(crate) const CONVENTIONS: &[fn(&Call, &Surroundings) -> Option<Launch>] =
    &[lightning::detect, torch_variables::detect, lws::detect, skypilot::detect, sagemaker::detect];

const SCHEDULERS: &[Detect<Vec<Text>>] = &[slurm::allocation, pbs::allocation, lsf::allocation];

/// What starts a script or a task under Flux, PBS and LSF. `broker` is that of `flux batch`.
const STARTERS: [&str; 5] = ["broker", "flux-broker", "flux-shell", "pbs_mom", "res"];
pub(crate) const SHELLS: [&str; 5] = ["sh", "bash", "dash", "zsh", "tcsh"];

pub(crate) struct Command {
    grammar: &'static Grammar,
    /// Completes the options from the launcher's config file.
    add_config: fn(&mut Options, &Surroundings),
    /// `None` if the options tell nothing of the job's nodes.
    read: fn(&Options, &Surroundings) -> Option<Launch>,
    pub settle: fn(&Options, &mut Settler),
}

/// What one launcher tells. Most fields are those of [`crate::Identity`].
#[derive(Debug, Clone, Default)]
pub(crate) struct Launch {
    pub launcher: Option<&'static str>,
    pub job: Option<Text>,
    pub node: Option<Text>,
    pub nodes: Option<Text>,
    pub node_count: Option<u32>,
    pub node_rank: Option<u32>,
    pub local_rank: Option<u32>,
    pub local_size: Option<u32>,
    pub world_size: Option<u32>,
    pub rendezvous: Option<Rendezvous>,
    pub alone: Option<Alone>,
    /// An elastic job's least and most nodes.
    pub node_range: Option<(u32, u32)>,
    /// It lets a node start while the others are running.
    pub takes_latecomers: bool,
    pub secret: Option<Text>,
    /// Another job that is running may have the same `job`, as two torchruns on one port do.
    pub id_may_repeat: bool,
    /// The host at which the job's own processes meet, as the user typed it.
    pub head: Option<Text>,
    /// What this launcher and those around it run in, the innermost first.
    pub enclosures: Vec<Enclosure>,
    /// The port of the head at which the command is sure to wait for all the job's nodes.
    pub waits_at: Option<u16>,
    /// Why the job is [`Alone::Unidentified`].
    pub doubt: Option<String>,
    /// Other nodes may know what this one is not told, and would wait for it in vain.
    pub must_meet: bool,
    pub pdsh: Option<Pdsh>,
}

/// A scheduler's job or step, or a namespace, in which a job runs.
#[derive(Debug, Clone)]
pub(crate) struct Enclosure {
    pub kind: &'static str,
    pub id: Text,
    pub extent: Extent,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Extent {
    /// A job may use any part of this many nodes.
    Allocation(Option<u32>),
    /// Starts a process on each of this many nodes.
    Step(Option<u32>),
}

impl Enclosure {
    fn allocation(kind: &'static str, id: &str, nodes: Option<u32>) -> Self {
        Self { kind, id: id.into(), extent: Extent::Allocation(nodes) }
    }

    /// Whether all of a job's nodes can be in it. A torchrun may span several one-node
    /// allocations or steps, whose ids then say nothing of it.
    pub(crate) fn holds(&self, node_count: Option<u32>) -> bool {
        match self.extent {
            Extent::Allocation(nodes) => nodes.is_none() || nodes >= node_count,
            Extent::Step(nodes) => nodes.is_some() && nodes == node_count,
        }
    }
}

impl Launch {
    fn by(launcher: &'static str) -> Self {
        Self { launcher: Some(launcher), ..Self::default() }
    }

    /// From a launcher's own words, of which any may be unknown. With no size it has one node.
    fn placed(
        launcher: &'static str,
        nodes: Option<&str>,
        rank: Option<&str>,
        host: Option<&str>,
        port: Option<&str>,
    ) -> Self {
        let node_count = count(nodes.unwrap_or("1")).ok();
        if node_count == Some(1) {
            return Self { node_count, ..Self::by(launcher) };
        }
        let node_rank = rank.and_then(|rank| rank.parse().ok());
        let host = host.filter(|host| is_known(host));
        let port = port.and_then(|port| port.parse().ok()).filter(|&port| port > 0);
        let launch = Self {
            node_count,
            node_rank,
            head: host.map(Into::into),
            rendezvous: host.map(|host| Rendezvous::at(host, node_rank)),
            waits_at: host.and(port),
            ..Self::by(launcher)
        };
        match host {
            Some(_) => launch.named(&port.unwrap_or(0).to_string()),
            None => launch,
        }
    }

    fn named(self, name: &str) -> Self {
        let launcher = self.launcher.unwrap_or_default().to_lowercase();
        Self { job: job_id(format_args!("{launcher}-{name}")), id_may_repeat: true, ..self }
    }

    /// Of a `program` that starts the job's other nodes from this one.
    fn elsewhere(program: &str) -> Self {
        let doubt = format!(
            "{program} starts the job's other nodes; put `railcheck run --` before the program \
             that it starts there"
        );
        Self { alone: Some(Alone::Unidentified), doubt: Some(doubt), ..Self::default() }
    }

    /// Whether variables that anyone may set could say more of the job than this launcher does.
    pub(crate) fn leaves_job_open(&self) -> bool {
        match self.alone {
            Some(alone) => alone == Alone::NoLauncher,
            None => !self.is_one_node() && self.local_rank.is_none(),
        }
    }

    /// A scheduler's job script, which runs once however many nodes the job has.
    fn script(self, nodes: Option<u32>) -> Self {
        let alone = if nodes == Some(1) { Alone::OneNode } else { Alone::BatchScript };
        Self { alone: Some(alone), ..self }
    }

    pub(crate) fn is_one_node(&self) -> bool {
        match self.node_count {
            Some(count) => count == 1 && self.node_range.is_none(),
            None => self.world_size.is_some() && self.world_size == self.local_size,
        }
    }

    /// Takes what an outer launcher knows better, where that one spans the same nodes.
    pub(crate) fn within(mut self, mut outer: Self) -> Self {
        self.enclosures.append(&mut outer.enclosures);
        let outer_count = outer.node_count.or(outer.world_size);
        let spans_same_nodes = self.node_count.is_some_and(|own| outer_count.unwrap_or(own) == own);
        // Each pod of an Indexed Job may be a job of its own.
        let has_place = outer.node_rank.is_none() || outer.node_rank < self.node_count;
        if outer.alone.is_some() || !spans_same_nodes || !has_place {
            return self;
        }
        if self.rendezvous.is_none() {
            self.rendezvous = outer.rendezvous;
            self.node_rank = outer.node_rank.or(self.node_rank);
        }
        if self.job.is_none() {
            (self.job, self.id_may_repeat) = (outer.job, outer.id_may_repeat);
        }
        if self.node.is_none() {
            (self.node, self.nodes) = (outer.node, outer.nodes);
        }
        self
    }
}

pub(crate) fn innermost(around: &Surroundings) -> Result<Launch, Error> {
    let mut found = LAUNCHERS.iter().filter_map(|detect| detect(around).transpose());
    let Some(inner) = found.next().transpose()? else {
        return Ok(Launch { alone: Some(Alone::NoLauncher), ..Launch::default() });
    };
    // An outer launcher is only a help, so its faults stop nothing.
    let mut launch = found.flatten().fold(inner, Launch::within);
    launch.enclosures.extend(kubernetes::namespace(around));
    Ok(launch)
}

/// Each launcher that the command is about to start, and what it tells.
pub(crate) fn commands(
    around: &Surroundings,
) -> impl Iterator<Item = (&'static Command, Options<'_>, Launch)> {
    around.calls().seen.iter().filter_map(|call| {
        let (command, mut options) = recognise(call)?;
        (command.add_config)(&mut options, around);
        let launch = (command.read)(&options, around)?;
        let waits_at = launch.waits_at.filter(|_| !call.is_conditional);
        Some((command, options, Launch { waits_at, ..launch }))
    })
}

fn recognise(call: &Call) -> Option<(&'static Command, Options<'_>)> {
    let found = COMMANDS.iter().find_map(|command| Some((command, command.grammar.read(call)?)));
    found.filter(|(_, options)| options.has_script())
}

/// A launch that tells nothing but that there are other nodes.
pub(crate) fn signs_of_peers(around: &Surroundings) -> Option<Launch> {
    signs::detect(around.main_call(), around)
}

pub(crate) fn is_launch(call: &Call) -> bool {
    recognise(call).is_some()
}

pub(crate) fn is_launcher(program: &str) -> bool {
    COMMANDS.iter().any(|command| command.grammar.has_program(program))
}

pub(crate) fn starts_elsewhere(program: &str) -> bool {
    remote::GRAMMAR.has_program(program)
}

/// The inference servers that the command starts. If it starts Ray, also those that `is_installed`,
/// since their workers take their variables from Ray.
pub fn servers(around: &Surroundings, is_installed: impl Fn(Library) -> bool) -> Vec<Library> {
    let calls = &around.calls().seen;
    let starts = |grammar: &'static Grammar| calls.iter().any(|call| grammar.read(call).is_some());
    let is_used = |&(library, grammar): &(Library, &'static Grammar)| {
        starts(grammar) || starts(&ray::GRAMMAR) && is_installed(library)
    };
    [vllm::SERVER, sglang::SERVER].into_iter().filter(is_used).map(|(library, _)| library).collect()
}

/// A rank that submits a job, as one does to continue its run, hands its launcher's variables on to
/// it. So does one that is a Flux broker. They name peers that will never come, and are known by
/// this: nothing but shells stands between a scheduler and this process.
fn unless_inherited(
    around: &Surroundings,
    detect: Detect<Launch>,
) -> Result<Option<Launch>, Error> {
    let is_any =
        |command: &[String], names: &[&str]| names.iter().any(|name| is_program(command, name));
    match around.ancestors.iter().find(|command| !is_any(command, &SHELLS)) {
        Some(starter) if is_any(starter, &STARTERS) || slurm::stepd_title(starter).is_some() => {
            Ok(None)
        }
        _ => detect(around),
    }
}

/// The nodes that a scheduler gave this job, in its order.
pub fn allocation(around: &Surroundings) -> Result<Option<Vec<Text>>, Error> {
    SCHEDULERS.iter().find_map(|nodes| nodes(around).transpose()).transpose()
}

/// Where mpirun's ranks meet: beside it, unless the allocation shows that no rank runs there.
fn meeting_of_ranks(around: &Surroundings, mpirun_host: Option<&str>) -> Option<Rendezvous> {
    let nodes = allocation(around).ok().flatten().unwrap_or_default();
    let is_allocated = |host: &&str| nodes.iter().any(|node| is_same_host(node, host));
    match mpirun_host.filter(|host| nodes.is_empty() || is_allocated(host)) {
        Some(host) => Some(Rendezvous::beside_mpirun(vec![host.into()], None)),
        None => nodes.first().map(|first| Rendezvous::at(first, None)),
    }
}

/// One of the two may carry a domain.
pub(crate) fn is_same_host(a: &str, b: &str) -> bool {
    let short = |name: &str| name.split('.').next().map(str::to_lowercase);
    short(a) == short(b)
}

fn host_list(nodes: &[Text]) -> Text {
    hostlist::fold(nodes.iter().map(Text::as_str)).into()
}

fn job_id(id: std::fmt::Arguments<'_>) -> Option<Text> {
    Some(id.to_string().into())
}

fn node_count(nodes: &[Text]) -> Option<u32> {
    nodes.len().try_into().ok()
}

/// Whether a command line starts the program of this name, from whatever folder. A login shell's
/// name has a `-` before it.
pub(crate) fn is_program(command: &[String], name: &str) -> bool {
    let program = command.first().and_then(|path| path.rsplit('/').next());
    program.is_some_and(|program| program.trim_start_matches('-') == name)
}

/// Splits `host`, `host:port` or `[v6]:port`.
pub(crate) fn split_port(endpoint: &str) -> (&str, Option<&str>) {
    let has_port = |(host, _): &(&str, &str)| host.ends_with(']') || !host.contains(':');
    let split = endpoint.rsplit_once(':').filter(has_port);
    let (host, port) = split.map_or((endpoint, None), |(host, port)| (host, Some(port)));
    (host.trim_matches(['[', ']']), port)
}

//! Reads torchrun's options, and settles its own rendezvous.
//!
//! An option comes from the command line, or else from its `PET_*` variable.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use railcheck_model::{Env, Plan};

use crate::{
    Error, Identity, Surroundings,
    launchers::{is_program, split_port},
    surroundings::{count, malformed, number},
};

const MODULES: [&str; 2] = ["torch.distributed.run", "torch.distributed.launch"];
const SWITCHES: [&str; 7] =
    ["help", "module", "no_python", "run_path", "standalone", "use_env", "virtual_local_rank"];
/// Below the ephemeral ports, and below torchrun's defaults.
const DERIVED_PORTS: std::ops::Range<u16> = 15_000..20_000;

/// What makes torchrun meet on the control network.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Settlement {
    pub env: Env,
    /// Options that overrule the user's own, which a variable cannot.
    pub options: Vec<String>,
    /// Where in the command they go.
    pub position: usize,
    /// The host that the user typed, if another takes its place.
    pub replaced: Option<String>,
}

/// The host that the user typed for a torchrun that is about to start, if a node is to serve there.
pub fn torchrun_head(around: &Surroundings) -> Option<&str> {
    Torchrun::find(around).filter(Torchrun::is_hosted_by_a_node)?.host()
}

/// The longest wait for the other nodes that the user has given torchrun.
pub fn torchrun_timeout(around: &Surroundings) -> Option<Duration> {
    let conf = Torchrun::find(around)?.option("rdzv_conf")?;
    let settings = conf.split(',').filter_map(|setting| setting.split_once('='));
    let waits = settings
        .filter(|(name, _)| ["timeout", "join_timeout", "read_timeout"].contains(&name.trim()));
    let seconds = waits.filter_map(|(_, seconds)| seconds.trim().parse::<u32>().ok()).max()?;
    Some(Duration::from_secs(seconds.into()))
}

/// Empty unless the command is a torchrun of several nodes. `plan` holds this node alone.
/// `source` is given if [`torchrun_head`] is known to lead to the plan's head: it is the address
/// from which this node reaches it.
pub fn settle_torchrun(
    around: &Surroundings,
    identity: &Identity,
    plan: &Plan,
    source: Option<IpAddr>,
) -> Settlement {
    let control = plan.nodes.first().and_then(|node| node.control.as_ref());
    let (Some(torchrun), Some(control), Some(head)) = (Torchrun::find(around), control, &plan.head)
    else {
        return Settlement::default();
    };
    let mut settlement = Settlement { position: torchrun.script_at, ..Settlement::default() };
    let mut settings = Vec::new();
    let typed_address = torchrun.option("local_addr").and_then(|text| text.parse::<IpAddr>().ok());
    if source.is_none() || typed_address != source {
        settings.push(("local_addr", control.address.to_string()));
    }
    let place = match torchrun.is_static() {
        true => identity.node_rank.map(|rank| ("node_rank", rank.to_string())),
        false => Some(("rdzv_conf", torchrun.conf_with_host(head.node == identity.node))),
    };
    if let Some(place) = place.filter(|_| torchrun.is_hosted_by_a_node()) {
        let port = torchrun.port().unwrap_or_else(|| match torchrun.host() {
            Some(_) => torchrun.default_port(),
            None => port_of(&identity.job),
        });
        if source.is_none() {
            settings.push(("rdzv_endpoint", SocketAddr::new(head.address, port).to_string()));
            // A worker inherits the variables of a torchrun that has already met.
            let has_met = around.text("TORCHELASTIC_RUN_ID").is_some();
            settlement.replaced = torchrun.host().filter(|_| !has_met).map(Into::into);
        }
        settings.push(place);
    }

    for (name, value) in settings {
        match torchrun.typed(name) {
            Some(_) => settlement.options.push(format!("--{name}={value}")),
            // A release that lacks the option ignores its variable.
            None => _ = settlement.env.insert(variable(name).into(), value.into()),
        }
    }
    settlement
}

/// So that two jobs with the same first node do not meet in each other's store.
fn port_of(job: &str) -> u16 {
    let [low, high, ..] = *blake3::hash(job.as_bytes()).as_bytes();
    DERIVED_PORTS.start
        + u16::from_le_bytes([low, high]) % (DERIVED_PORTS.end - DERIVED_PORTS.start)
}

pub(crate) struct Torchrun<'a> {
    around: &'a Surroundings,
    /// Named with underscores, which every release takes.
    options: Vec<(String, &'a str)>,
    script_at: usize,
}

impl<'a> Torchrun<'a> {
    /// The torchrun in the command, or one that the variables are meant for.
    pub(crate) fn find(around: &'a Surroundings) -> Option<Self> {
        let command = &around.command;
        let started_at = |at: usize| {
            let is_module = at > 0 && command[at - 1] == "-m" && MODULES.contains(&&*command[at]);
            let torchrun = (is_module || is_program(&command[at..], "torchrun"))
                .then(|| Self::read(around, at + 1))?;
            // It may follow `uv run` or `apptainer exec`, but may also be some script's argument.
            let has_size =
                ["nnodes", "nproc_per_node"].iter().any(|name| torchrun.typed(name).is_some());
            (at == 0 || is_module || has_size).then_some(torchrun)
        };
        let in_variables = || around.text("PET_NNODES").map(|_| Self::read(around, command.len()));
        (0..command.len()).find_map(started_at).or_else(in_variables)
    }

    fn read(around: &'a Surroundings, mut at: usize) -> Self {
        let words = &around.command;
        let mut options = Vec::new();
        while let Some(word) = words.get(at).filter(|word| word.starts_with('-') && *word != "--") {
            let (name, value) = word.split_once('=').map_or((&**word, None), |(a, b)| (a, Some(b)));
            let name = name.trim_start_matches('-').replace('-', "_");
            let takes_next = match word.starts_with("--") {
                true => {
                    value.is_none() && !SWITCHES.iter().any(|switch| abbreviates(&name, switch))
                }
                false => word == "-r" || word == "-t",
            };
            let next = words.get(at + 1).filter(|_| takes_next).map(String::as_str);
            at += 1 + usize::from(next.is_some());
            options.push((name, value.or(next).unwrap_or_default()));
        }
        Self { around, options, script_at: at }
    }

    /// The last mention wins and a name may be cut short, as in argparse.
    fn typed(&self, name: &str) -> Option<&'a str> {
        self.options.iter().rev().find(|(typed, _)| abbreviates(typed, name)).map(|option| option.1)
    }

    pub(crate) fn option(&self, name: &str) -> Option<&'a str> {
        self.typed(name)
            .or_else(|| self.around.text(&variable(name)))
            .filter(|value| !value.is_empty())
    }

    fn is_static(&self) -> bool {
        self.option("rdzv_backend").is_none_or(|backend| backend == "static")
    }

    /// Rather than by an etcd server or a file.
    pub(crate) fn is_hosted_by_a_node(&self) -> bool {
        let is_file = self.option("rdzv_conf").is_some_and(|conf| conf.contains("store_type=file"));
        self.is_static() || (self.option("rdzv_backend") == Some("c10d") && !is_file)
    }

    fn conf_with_host(&self, is_host: bool) -> String {
        let others = self.option("rdzv_conf").map(|conf| format!("{conf},")).unwrap_or_default();
        format!("{others}is_host={}", u8::from(is_host))
    }

    pub(crate) fn host(&self) -> Option<&'a str> {
        let endpoint = self.option("rdzv_endpoint").map(|endpoint| split_port(endpoint).0);
        endpoint.or(self.option("master_addr").filter(|_| self.is_static()))
    }

    pub(crate) fn port(&self) -> Option<u16> {
        let endpoint = self.option("rdzv_endpoint").and_then(|endpoint| split_port(endpoint).1);
        endpoint.or(self.option("master_port").filter(|_| self.is_static()))?.parse().ok()
    }

    pub(crate) fn default_port(&self) -> u16 {
        if self.is_static() { 29_500 } else { 29_400 }
    }

    /// Other backends number the nodes themselves, and ignore the option.
    pub(crate) fn node_rank(&self) -> Result<Option<u32>, Error> {
        let rank = self.option("node_rank").or(self.host().and(Some("0")));
        let parse =
            |rank| number(rank).map_err(|cause| malformed("torchrun's --node-rank", rank, cause));
        rank.filter(|_| self.is_static()).map(parse).transpose()
    }

    pub(crate) fn node_range(&self) -> Result<(u32, u32), Error> {
        let range = self.option("nnodes").unwrap_or("1");
        let (least, most) = range.split_once(':').unwrap_or((range, range));
        let parse =
            |text| count(text).map_err(|cause| malformed("torchrun's --nnodes", range, cause));
        Ok((parse(least)?, parse(most)?))
    }
}

fn variable(option: &str) -> String {
    format!("PET_{}", option.to_uppercase())
}

fn abbreviates(typed: &str, name: &str) -> bool {
    typed.len() > 1 && name.starts_with(typed)
}

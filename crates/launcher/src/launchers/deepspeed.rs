//! The `deepspeed` command. It starts every host of its hostfile by ssh, or with `--no_ssh` only
//! its own.

use base64::{Engine, prelude::BASE64_URL_SAFE};
use itertools::Itertools;
use yaml_rust2::YamlLoader;

use super::{Command, Launch};
use crate::{
    Error, Pdsh, Surroundings,
    command::{Call, UNKNOWN, is_known},
    options::{Grammar, Options},
    settlement::Settler,
};

pub(super) const COMMAND: Command =
    Command { grammar: &GRAMMAR, add_config: |_, _| {}, read, settle };

/// What that command starts on each node.
pub(super) const NODE_COMMAND: Command = Command {
    grammar: &Grammar { commands: &["-m deepspeed.launcher.launch"], ..GRAMMAR },
    read: read_node,
    settle: |_, _| {},
    ..COMMAND
};

const NAME: &str = "deepspeed";
const DEFAULT_HOSTFILE: &str = "/job/hostfile";
const GRAMMAR: Grammar = Grammar {
    commands: &["deepspeed", "deepspeed.pt", "ds", "-m deepspeed.launcher.runner"],
    switches: Some(
        "bind_cores_to_rank elastic_training force_multi h help module no_local_rank no_python \
         no_ssh no_ssh_check q quiet save_pid",
    ),
    aliases: &[("H", "hostfile"), ("i", "include"), ("e", "exclude")],
    abbreviates: true,
};

/// A hostfile, and the options that narrow it.
pub(super) struct Hosts<'a> {
    pub file: Option<&'a str>,
    /// Such as `n1@n2:0,2`, which is all slots of n1 and two of n2.
    pub include: Option<&'a str>,
    pub exclude: Option<&'a str>,
    pub most: Option<&'a str>,
}

impl<'a> Hosts<'a> {
    fn of(options: &'a Options) -> Self {
        Self {
            file: options.get("hostfile"),
            include: options.get("include"),
            exclude: options.get("exclude"),
            most: options.get("num_nodes"),
        }
    }

    /// In the order of their ranks. Without its file, the job has the one host `localhost`.
    pub(super) fn names(&self, call: &Call, around: &Surroundings) -> Option<Vec<String>> {
        let path = call.path(self.file.unwrap_or(DEFAULT_HOSTFILE));
        let mut texts =
            [path.to_str(), self.include, self.exclude, self.most].into_iter().flatten();
        texts.all(is_known).then_some(())?;
        let Some(text) = around.files.text(&path) else {
            // A script may be about to write the file that it names.
            let is_local = self.file.is_none() || !call.is_in_script && !around.files.exists(&path);
            return is_local.then(|| vec!["localhost".into()]);
        };
        let lines = text.lines().map(str::trim).filter(|line| !line.starts_with('#'));
        let hosts = lines.filter_map(|line| {
            let (name, rest) = line.split_once(char::is_whitespace)?;
            let mut slots =
                rest.trim().strip_prefix("slots=")?.split(|c: char| !c.is_ascii_digit());
            Some((name, slots.next()?.parse().ok()?))
        });
        let is_used = |&(name, slots): &(&str, usize)| {
            self.include.is_none_or(|filter| slots_named(filter, name, slots) > 0)
                && self.exclude.is_none_or(|filter| slots_named(filter, name, slots) < slots)
        };
        let most = self.most.and_then(|most| most.parse().ok()).filter(|&most| most > 0);
        let used = hosts.filter(is_used).take(most.unwrap_or(usize::MAX));
        Some(used.map(|(name, _)| name.to_owned()).collect_vec()).filter(|names| !names.is_empty())
    }

    /// Where each node runs the command for itself.
    pub(super) fn launch_here(
        &self,
        call: &Call,
        around: &Surroundings,
        rank: Option<&str>,
        host: Option<&str>,
        port: Option<&str>,
    ) -> Launch {
        let names = self.names(call, around);
        let count = names.as_ref().map_or(UNKNOWN.into(), |names| names.len().to_string());
        let first = names.as_ref().map(|names| names[0].as_str());
        Launch::placed(NAME, Some(&count), rank, host.or(first), port)
    }

    /// Where this node starts them all, by a `backend` such as pdsh.
    pub(super) fn launch_elsewhere(
        &self,
        call: &Call,
        around: &Surroundings,
        backend: &str,
        host: Option<&str>,
    ) -> Launch {
        if self.names(call, around).is_some_and(|names| names.len() == 1) {
            return Launch::placed(NAME, None, None, None, None);
        }
        let doubt = format!(
            "deepspeed starts the job's other nodes itself, by {}; pass it --no_ssh and \
             --node_rank, and run railcheck on each node",
            backend.replace(UNKNOWN, "some launcher")
        );
        let pdsh =
            backend.eq_ignore_ascii_case("pdsh").then_some(Pdsh { names_master: host.is_some() });
        Launch { doubt: Some(doubt), pdsh, ..Launch::elsewhere(NAME) }
    }
}

/// How many of a host's slots a filter names.
fn slots_named(filter: &str, host: &str, all: usize) -> usize {
    let entries = filter.split('@').map(|entry| entry.split_once(':').unwrap_or((entry, "")));
    let own = entries.filter(|(name, _)| *name == host).map(|(_, slots)| slots).collect_vec();
    let slots = own.iter().flat_map(|slots| slots.split(',')).filter(|slot| !slot.is_empty());
    match slots.unique().count() {
        0 if !own.is_empty() => all,
        count => count,
    }
}

fn read(options: &Options, around: &Surroundings) -> Option<Launch> {
    let (hosts, call) = (Hosts::of(options), options.call);
    if options.typed("no_ssh").is_none() {
        let backend = options.known("launcher").unwrap_or("pdsh");
        return Some(hosts.launch_elsewhere(call, around, backend, options.get("master_addr")));
    }
    let port = options.get("master_port").or(Some("29500"));
    Some(hosts.launch_here(
        call,
        around,
        options.get("node_rank"),
        options.get("master_addr"),
        port,
    ))
}

fn read_node(options: &Options, _: &Surroundings) -> Option<Launch> {
    let slots_by_host =
        String::from_utf8(BASE64_URL_SAFE.decode(options.get("world_info")?).ok()?).ok()?;
    let nodes =
        YamlLoader::load_from_str(&slots_by_host).ok()?.first()?.as_hash()?.len().to_string();
    let (rank, port) = (options.get("node_rank").or(Some("0")), options.get("master_port"));
    Some(Launch::placed(
        NAME,
        Some(&nodes),
        rank,
        options.get("master_addr"),
        port.or(Some("29500")),
    ))
}

/// Alone, it takes the first address that `hostname -I` prints on the first host.
fn settle(options: &Options, settler: &mut Settler) {
    if settler.identity.is_launched {
        let address = settler.head.address.to_string();
        settler.supply_place(options, ["master_addr", "node_rank"], address);
        return;
    }
    let rank = options.typed("node_rank").and_then(|rank| rank.parse().ok());
    let is_ranked_alike = settler.identity.inferred.is_some() && rank == settler.identity.node_rank;
    if is_ranked_alike && options.get("master_addr").is_none() {
        settler.add(options, "master_addr", settler.head.address);
    }
}

/// A rank that deepspeed has started.
pub(super) fn detect_rank(around: &Surroundings) -> Result<Option<Launch>, Error> {
    let names = ["CROSS_SIZE", "CROSS_RANK", "MASTER_ADDR", "MASTER_PORT", "LOCAL_RANK"];
    let [Some(nodes), Some(rank), Some(host), port, Some(_)] = names.map(|name| around.text(name))
    else {
        return Ok(None);
    };
    Ok(Some(Launch {
        local_rank: around.number("LOCAL_RANK")?,
        local_size: around.count("LOCAL_SIZE")?,
        ..Launch::placed(NAME, Some(nodes), Some(rank), Some(host), port)
    }))
}

//! torchrun before it has started: its command line, and the `PET_*` variables that stand in for
//! its options, which is how Kubeflow describes a job.

use std::ops::Range;

use super::{Launch, is_program, job_id, split_port};
use crate::{
    Alone, Error, Rendezvous, Surroundings,
    surroundings::{count, malformed, number},
};

const MODULES: [&str; 2] = ["torch.distributed.run", "torch.distributed.launch"];
const SWITCHES: [&str; 7] =
    ["help", "module", "no-python", "run-path", "standalone", "use-env", "virtual-local-rank"];
const MASTER_PORT: &str = "29500";
const C10D_PORT: &str = "29400";

pub(super) fn detect(around: &Surroundings) -> Result<Option<Launch>, Error> {
    let torchrun = Torchrun::read(around);
    if torchrun.words.is_none() && around.text("PET_NNODES").is_none() {
        return Ok(None);
    }
    let (least, most) = torchrun.node_range()?;
    let node_rank = torchrun.node_rank()?;
    let (host, port) = torchrun.endpoint();
    let run = torchrun.option("rdzv-id").unwrap_or("none");
    Ok(Some(Launch {
        // With no host there is nothing here to tell jobs apart, and an outer launcher's id is better.
        job: host.and_then(|_| job_id(format_args!("torchrun-{run}-{port}"))),
        node_count: Some(least).filter(|_| least == most),
        node_rank,
        rendezvous: host
            .filter(|_| torchrun.is_hosted_by_a_node())
            .map(|host| Rendezvous::at(host, node_rank)),
        alone: (least != most).then_some(Alone::Elastic),
        ..Launch::by("torchrun")
    }))
}

pub(crate) struct Torchrun<'a> {
    around: &'a Surroundings,
    /// Where torchrun's own options lie in the command, if the command is torchrun.
    pub words: Option<Range<usize>>,
    options: Vec<(String, &'a str)>,
}

impl<'a> Torchrun<'a> {
    pub(crate) fn read(around: &'a Surroundings) -> Self {
        let command = &around.command;
        let is_torchrun = |&at: &usize| {
            is_program(&command[at..], "torchrun")
                || (at > 0 && command[at - 1] == "-m" && MODULES.contains(&&*command[at]))
        };
        // Not only the first word: `uv run torchrun` and `apptainer exec IMAGE torchrun` are common.
        let start = (0..command.len()).find(is_torchrun).map(|at| at + 1);
        let (options, length) = start.map(|at| options(&command[at..])).unwrap_or_default();
        Self { around, words: start.map(|at| at..at + length), options }
    }

    /// The last mention wins and a name may be cut short, as in argparse.
    pub(crate) fn option(&self, name: &str) -> Option<&'a str> {
        let given = self.options.iter().rev().find(|(given, _)| abbreviates(given, name));
        let variable = || format!("PET_{}", name.to_uppercase().replace('-', "_"));
        let value = given.map(|(_, value)| *value).or_else(|| self.around.text(&variable()));
        value.filter(|value| !value.is_empty())
    }

    pub(crate) fn is_static(&self) -> bool {
        self.option("rdzv-backend").is_none_or(|backend| backend == "static")
    }

    /// An etcd server is none of the job's nodes.
    pub(crate) fn is_hosted_by_a_node(&self) -> bool {
        self.is_static() || self.option("rdzv-backend") == Some("c10d")
    }

    pub(crate) fn endpoint(&self) -> (Option<&'a str>, &'a str) {
        let endpoint = self.option("rdzv-endpoint").map(split_port);
        let (host, port) = (endpoint.map(|it| it.0), endpoint.and_then(|it| it.1));
        match self.is_static() {
            true => (
                host.or(self.option("master-addr")),
                port.or(self.option("master-port")).unwrap_or(MASTER_PORT),
            ),
            false => (host, port.unwrap_or(C10D_PORT)),
        }
    }

    /// Other backends number the nodes themselves, and ignore the option.
    fn node_rank(&self) -> Result<Option<u32>, Error> {
        let rank = self.option("node-rank").filter(|_| self.is_static());
        let parse = |rank| number(rank).map_err(|it| malformed("torchrun's --node-rank", rank, it));
        rank.map(parse).transpose()
    }

    fn node_range(&self) -> Result<(u32, u32), Error> {
        let range = self.option("nnodes").unwrap_or("1");
        let (least, most) = range.split_once(':').unwrap_or((range, range));
        let parse = |text| count(text).map_err(|it| malformed("torchrun's --nnodes", range, it));
        Ok((parse(least)?, parse(most)?))
    }
}

fn abbreviates(given: &str, name: &str) -> bool {
    given.len() > 1 && name.starts_with(given)
}

/// The options ahead of the script, and how many words they take.
fn options(words: &[String]) -> (Vec<(String, &str)>, usize) {
    let mut options = Vec::new();
    let mut at = 0;
    while let Some(word) = words.get(at).filter(|word| word.starts_with('-') && *word != "--") {
        let (name, attached) = word.split_once('=').map_or((&**word, None), |(a, b)| (a, Some(b)));
        let name = name.trim_start_matches('-').replace('_', "-");
        let takes_next = match word.starts_with("--") {
            true => attached.is_none() && !SWITCHES.iter().any(|it| abbreviates(&name, it)),
            false => word == "-r" || word == "-t",
        };
        let next = words.get(at + 1).filter(|_| takes_next).map(String::as_str);
        at += 1 + usize::from(next.is_some());
        options.push((name, attached.or(next).unwrap_or_default()));
    }
    (options, at)
}

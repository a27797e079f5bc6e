//! Reads torchrun's options. One comes from the command line, or else from its `PET_*` variable.

use std::time::Duration;

use crate::{
    Error, Surroundings,
    command::{file_name, is_known},
    launchers::{is_program, split_port, starts_elsewhere},
    options::{Grammar, Options},
    surroundings::{count, malformed, number},
};

const MODULES: [&str; 2] = ["torch.distributed.run", "torch.distributed.launch"];
pub(crate) const GRAMMAR: Grammar = Grammar {
    commands: &["torchrun", "-m torch.distributed.run", "-m torch.distributed.launch"],
    switches: Some("h help m module no_python run_path standalone use_env virtual_local_rank"),
    aliases: &[],
    abbreviates: true,
};

/// The host that the user typed for a torchrun that is about to start, if a node is to serve there.
pub fn torchrun_head(around: &Surroundings) -> Option<&str> {
    Torchrun::find(around).filter(Torchrun::is_hosted_by_a_node)?.host()
}

/// The port that goes with [`torchrun_head`].
pub fn torchrun_port(around: &Surroundings) -> Option<u16> {
    Torchrun::find(around).map(|torchrun| torchrun.port().unwrap_or(torchrun.default_port()))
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

pub(crate) struct Torchrun<'a> {
    pub options: Options<'a>,
}

impl<'a> Torchrun<'a> {
    /// The torchrun among the command's own words, or one that the variables are meant for.
    pub(crate) fn find(around: &'a Surroundings) -> Option<Self> {
        let command = &around.command;
        let read = |at| Self { options: Options::read(&GRAMMAR, &around.calls().typed, at) };
        let started_at = |at: usize| {
            let is_module = at > 0 && command[at - 1] == "-m" && MODULES.contains(&&*command[at]);
            let torchrun =
                (is_module || is_program(&command[at..], "torchrun")).then(|| read(at + 1))?;
            // It may follow `uv run` or `apptainer exec`, but may also be some script's argument.
            let has_size = ["nnodes", "nproc_per_node"]
                .iter()
                .any(|name| torchrun.options.typed(name).is_some());
            (at == 0 || is_module || has_size).then_some(torchrun)
        };
        let on_this_node = command.iter().take_while(|word| !starts_elsewhere(file_name(word)));
        let in_variables = || around.text("PET_NNODES").map(|_| read(command.len()));
        (0..on_this_node.count()).find_map(started_at).or_else(in_variables)
    }

    pub(crate) fn of(options: &Options<'a>) -> Self {
        Self { options: options.clone() }
    }

    /// Rather than known from its variables alone.
    pub(crate) fn is_typed(&self) -> bool {
        self.options.has_script()
    }

    pub(crate) fn option(&self, name: &str) -> Option<&'a str> {
        let given =
            self.options.typed(name).or_else(|| self.options.call.variable(&variable(name)));
        given.or(self.options.unseen()).filter(|value| !value.is_empty())
    }

    pub(crate) fn is_static(&self) -> bool {
        self.option("rdzv_backend").is_none_or(|backend| backend == "static")
    }

    /// Rather than by an etcd server or a file.
    pub(crate) fn is_hosted_by_a_node(&self) -> bool {
        let is_file = self.option("rdzv_conf").is_some_and(|conf| conf.contains("store_type=file"));
        self.is_static() || (self.option("rdzv_backend") == Some("c10d") && !is_file)
    }

    pub(crate) fn host(&self) -> Option<&'a str> {
        let endpoint = self.option("rdzv_endpoint").map(|endpoint| split_port(endpoint).0);
        endpoint.or(self.option("master_addr").filter(|_| self.is_static()))
    }

    fn port_text(&self) -> Option<&'a str> {
        let endpoint = self.option("rdzv_endpoint").and_then(|endpoint| split_port(endpoint).1);
        endpoint.or(self.option("master_port").filter(|_| self.is_static()))
    }

    pub(crate) fn port(&self) -> Option<u16> {
        self.port_text()?.parse().ok()
    }

    pub(crate) fn knows_port(&self) -> bool {
        self.port_text().is_none_or(is_known)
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
        let is_standalone = self.options.typed("standalone").is_some();
        let range = self.option("nnodes").filter(|range| is_known(range) || !is_standalone);
        let range = range.unwrap_or("1");
        let (least, most) = range.split_once(':').unwrap_or((range, range));
        let parse =
            |text| count(text).map_err(|cause| malformed("torchrun's --nnodes", range, cause));
        Ok((parse(least)?, parse(most)?))
    }
}

pub(crate) fn variable(option: &str) -> String {
    format!("PET_{}", option.to_uppercase())
}

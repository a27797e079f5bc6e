//! The flags that say what a job asks of the planner.

use std::{fmt::Display, time::Duration};

use anyhow::anyhow;
use railcheck_model::{Code, Deny, Library, Policy, ProbeMode, Selector, TransportPolicy, Version};
use serde::{Deserialize, Serialize};

use crate::{exit::Failure, values};

#[derive(Clone, clap::Args, Serialize, Deserialize)]
#[command(next_help_heading = "Policy")]
pub(crate) struct PolicyArgs {
    /// auto, any (always fall back), or a demand: rdma, infiniband, roce or tcp
    #[arg(long, default_value = "auto", value_name = "KIND")]
    transport: TransportPolicy,
    /// Refuse a plan with fewer RDMA rails
    #[arg(long, value_name = "N")]
    min_rails: Option<u16>,
    /// Libraries to set up: nccl, gloo, ucx, openmpi, intelmpi, libfabric, nvshmem, byteps, vllm,
    /// sglang [default: nccl, gloo and those found]
    #[arg(long, value_delimiter = ',', value_name = "LIBRARY")]
    lib: Vec<Library>,
    /// A library's version where a node's inventory does not show it, such as nccl=2.27.7
    #[arg(long, value_delimiter = ',', value_name = "LIBRARY=VERSION", value_parser = values::lib_version)]
    lib_version: Vec<(Library, Version)>,
    /// Use only these interfaces or devices
    #[arg(long, value_delimiter = ',', value_name = "GLOB|CIDR")]
    include: Vec<Selector>,
    /// Never use these interfaces or devices
    #[arg(long, value_delimiter = ',', value_name = "GLOB|CIDR")]
    exclude: Vec<Selector>,
    /// Refuse on this finding, or on every warning
    #[arg(long, value_delimiter = ',', value_name = "CODE|warnings")]
    deny: Vec<Deny>,
    /// Accept this finding
    #[arg(long, value_delimiter = ',', value_name = "CODE")]
    allow: Vec<Code>,
    /// Test the plan on the wire: auto, full (all pairs), bandwidth (also measure every port) or off
    #[arg(long, default_value = "auto", value_name = "MODE")]
    probe: ProbeMode,
    /// Count on `railcheck topology` to start the ranks, as `run` and `env` need not
    #[arg(long)]
    topology_files: bool,
}

/// For commands that can probe.
#[derive(Clone, clap::Args, Serialize, Deserialize)]
pub(crate) struct LivePolicyArgs {
    #[command(flatten)]
    pub(crate) choices: PolicyArgs,
    /// How long a probe may take before its path counts as silent
    #[arg(long, default_value = "1s", value_name = "TIME", value_parser = values::probe_timeout)]
    pub(crate) probe_timeout: Duration,
}

impl LivePolicyArgs {
    /// The flags that give another railcheck this policy.
    pub(crate) fn flags(&self) -> Vec<String> {
        fn each(flag: &str, values: impl IntoIterator<Item = impl Display>) -> Vec<String> {
            values.into_iter().map(|value| format!("--{flag}={value}")).collect()
        }
        let PolicyArgs {
            transport,
            min_rails,
            lib,
            lib_version,
            include,
            exclude,
            deny,
            allow,
            probe,
            // The other one is a `run`, which always writes its own.
            topology_files: _,
        } = &self.choices;
        [
            each("transport", [transport]),
            each("min-rails", min_rails),
            each("lib", lib),
            each(
                "lib-version",
                lib_version.iter().map(|(lib, version)| format!("{lib}={version}")),
            ),
            each("include", include),
            each("exclude", exclude),
            each("deny", deny),
            each("allow", allow),
            each("probe", [probe]),
            each("probe-timeout", [format!("{}ms", self.probe_timeout.as_millis())]),
        ]
        .concat()
    }

    /// Asks only for an IP network that all nodes share, among those that this policy allows.
    pub(crate) fn for_control_network(&self) -> Self {
        let choices = PolicyArgs {
            transport: TransportPolicy::Tcp,
            min_rails: None,
            lib: vec![Library::Gloo],
            deny: Vec::new(),
            ..self.choices.clone()
        };
        Self { choices, ..*self }
    }
}

impl PolicyArgs {
    pub(crate) fn policy(&self) -> Result<Policy, Failure> {
        let policy = Policy {
            transport: self.transport,
            min_rails: self.min_rails.unwrap_or(0),
            libs: self.lib.iter().copied().collect(),
            lib_versions: self.lib_version.iter().copied().collect(),
            include: self.include.iter().cloned().collect(),
            exclude: self.exclude.iter().cloned().collect(),
            deny: self.deny.iter().copied().collect(),
            allow: self.allow.iter().copied().collect(),
            probe: self.probe,
            topology_files: self.topology_files,
        };
        match self.lib_version.iter().find(|(lib, version)| policy.lib_versions[lib] != *version) {
            Some((lib, _)) => {
                Err(Failure::bad_input(anyhow!("--lib-version gives {lib} two versions")))
            }
            None => Ok(policy),
        }
    }
}

//! What a launcher leaves around a process.

use std::{
    collections::BTreeMap, fmt::Display, fs, io::Read, os::unix::process::parent_id, sync::OnceLock,
};

use railcheck_model::{NodePlan, Text};

use crate::{
    Call, Error, Files,
    command::{self, Calls},
    launchers::{self, kubernetes, pbs, slurm},
};

/// Enough to see past a few wrapper scripts.
const MOST_ANCESTORS: usize = 8;
const LARGEST_FILE: u64 = 64 << 20;

#[derive(Debug, Clone, Default)]
pub struct Surroundings {
    pub variables: BTreeMap<String, String>,
    pub hostname: Text,
    /// What is about to be run. It may be a launcher itself.
    pub command: Vec<String>,
    /// The command lines of the parent, its parent and so on. Hydra names its job nowhere else.
    pub ancestors: Vec<Vec<String>>,
    /// The text of PBS's node file, where this node has it.
    pub node_file: Option<String>,
    /// The Kubernetes namespace of this pod.
    pub namespace: Option<String>,
    /// The text of a pod's `/etc/hosts`, in which the kubelet gives it its DNS name.
    pub pod_hosts: Option<String>,
    /// The text of `slurm.conf`, in a Slurm job that can read it.
    pub slurm_conf: Option<String>,
    pub files: Files,
    /// Read from `command` when first needed.
    pub calls: OnceLock<Calls>,
}

impl Surroundings {
    pub fn of_this_process(command: &[impl AsRef<std::ffi::OsStr>]) -> Self {
        let text = |raw: &std::ffi::OsStr| raw.to_string_lossy().into_owned();
        let variables: BTreeMap<_, _> =
            std::env::vars_os().map(|(name, value)| (text(&name), text(&value))).collect();
        let hostname = fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let ancestors = std::iter::successors(Some(parent_id()), |&pid| parent_of(pid));
        let around = Self {
            node_file: None,
            pod_hosts: None,
            slurm_conf: None,
            files: Files::OnDisk,
            calls: OnceLock::new(),
            namespace: read_text(kubernetes::NAMESPACE_FILE),
            variables,
            hostname: hostname.trim().into(),
            command: command.iter().map(|word| text(word.as_ref())).collect(),
            ancestors: ancestors.take(MOST_ANCESTORS).map_while(command_line).collect(),
        };
        let node_file = pbs::node_file(&around, read_text);
        let pod_hosts = around.is_pod().then(|| read_text("/etc/hosts")).flatten();
        Self { node_file, pod_hosts, slurm_conf: slurm::conf(&around, read_text), ..around }
    }

    pub fn is_pod(&self) -> bool {
        ["KUBERNETES_SERVICE_HOST", "JOB_COMPLETION_INDEX"]
            .iter()
            .any(|name| self.text(name).is_some())
    }

    /// With a variable that the command will get, and whose value is not known yet.
    pub fn awaiting(mut self, name: &str) -> Self {
        self.variables.insert(name.into(), command::UNKNOWN.into());
        Self { calls: OnceLock::new(), ..self }
    }

    pub(crate) fn calls(&self) -> &Calls {
        self.calls.get_or_init(|| command::read(self))
    }

    /// The program that is the job: the command's last launcher, else its last Python, else the
    /// last that it starts.
    pub fn main_call(&self) -> &Call {
        let Calls { typed, seen } = self.calls();
        let last = |is_wanted: fn(&Call) -> bool| seen.iter().rfind(|call| is_wanted(call));
        let python = || last(|call| command::is_python(call.program()));
        last(launchers::is_launch).or_else(python).or(seen.last()).unwrap_or(typed)
    }

    /// Those of a plan's variables that the command itself sets otherwise, or takes away.
    pub fn overruled(&self, plan: &NodePlan) -> Vec<Text> {
        let mut variables = self.variables.clone();
        variables.retain(|name, _| !plan.unset.iter().any(|unset| unset == name));
        variables
            .extend(plan.env.iter().map(|(name, value)| (name.to_string(), value.to_string())));
        let planned = Self { variables, calls: OnceLock::new(), ..self.clone() };
        let is_overruled = |name: &&Text| {
            planned.main_call().variables.get(name.as_str()) != planned.variables.get(name.as_str())
        };
        plan.env.keys().chain(&plan.unset).filter(is_overruled).cloned().collect()
    }

    /// Whether the job runs in a container that is passed none of a plan's variables.
    pub fn hides_from_container(&self, plan: &NodePlan) -> bool {
        let words = self.main_call().words().map(command::file_name).collect::<Vec<_>>();
        let passes = |word: &&str| {
            !command::is_known(word)
                || *word == "--env-host"
                || plan.env.keys().any(|name| word.contains(name.as_str()))
        };
        words.windows(2).any(|pair| matches!(pair, ["docker" | "podman", "run"]))
            && !plan.env.is_empty()
            && !words.iter().any(passes)
    }

    /// An empty variable counts as unset.
    pub(crate) fn text(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    pub(crate) fn parse<T, E: Display>(
        &self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Error> {
        let parsed = |value| parse(value).map_err(|cause| malformed(name, value, cause));
        self.text(name).map(parsed).transpose()
    }

    pub(crate) fn number(&self, name: &str) -> Result<Option<u32>, Error> {
        self.parse(name, number)
    }

    pub(crate) fn count(&self, name: &str) -> Result<Option<u32>, Error> {
        self.parse(name, count)
    }
}

pub(crate) fn number(text: &str) -> Result<u32, &'static str> {
    text.parse().map_err(|_| "expected a whole number")
}

pub(crate) fn count(text: &str) -> Result<u32, &'static str> {
    text.parse().ok().filter(|&count| count > 0).ok_or("expected a whole number above 0")
}

pub(crate) fn malformed(name: &str, value: &str, cause: impl Display) -> Error {
    let value = value.chars().take(80).collect();
    Error::Malformed { name: name.into(), value, cause: cause.to_string() }
}

fn read_text(path: &str) -> Option<String> {
    let mut bytes = Vec::new();
    fs::File::open(path).ok()?.take(LARGEST_FILE).read_to_end(&mut bytes).ok()?;
    Some(encoding_rs::UTF_8.decode(&bytes).0.into())
}

fn parent_of(pid: u32) -> Option<u32> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
}

fn command_line(pid: u32) -> Option<Vec<String>> {
    let bytes = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
    Some(String::from_utf8_lossy(&bytes).split_terminator('\0').map(String::from).collect())
}

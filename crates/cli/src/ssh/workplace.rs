//! The folder and the variables that a command gets on a host: the launcher's, fitted to the
//! host's own login.

use std::{
    collections::BTreeMap,
    env,
    ffi::{OsStr, OsString},
    fs,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use railcheck_model::variables;
use serde::{Deserialize, Serialize};

/// A login without a terminal lacks what the user has activated.
const SEARCH_PATHS: [&str; 3] = ["PATH", "LD_LIBRARY_PATH", "PYTHONPATH"];
/// They say what `PATH` leads to.
const ACTIVATED: [&str; 2] = ["VIRTUAL_ENV", "CONDA_PREFIX"];
/// Settings of the job's libraries. None of these families holds a credential.
const PASSED_PREFIXES: [&str; 9] = [
    "NCCL_",
    "GLOO_",
    "UCX_",
    "FI_",
    "NVSHMEM_",
    "TORCH_",
    "PYTORCH_",
    "OMP_",
    "CUDA_VISIBLE_DEVICES",
];

/// Each host needs its own, or none.
const NAMING_A_HOST: [&str; 4] =
    ["NCCL_HOSTID", "VLLM_HOST_IP", "SGLANG_HOST_IP", "DMLC_NODE_HOST"];

pub(super) type Variables = BTreeMap<OsString, OsString>;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Workplace {
    /// The first that exists is taken. A relative one is under the host's home.
    folders: Vec<OsString>,
    passed: Vec<(OsString, OsString)>,
    /// By `--env`, so they replace the host's own.
    demanded: Vec<(OsString, OsString)>,
    /// Present if it is to be started.
    program: Option<OsString>,
}

/// A workplace as one host has it.
pub(super) struct Fitted {
    pub(super) folder: PathBuf,
    pub(super) variables: Variables,
    /// Those in which the host's login differs from the launcher, and wins.
    pub(super) own_variables: Vec<String>,
}

impl Workplace {
    /// For a look at the hosts, which a missing folder does not hinder.
    pub(crate) fn of_this_process() -> Self {
        let mut folders = working_folder().map(|folder| spellings(&folder)).unwrap_or_default();
        folders.extend([".".into(), "/".into()]);
        let passed = env::vars_os().filter(|(name, _)| is_passed(name)).collect();
        Self { folders, passed, demanded: Vec::new(), program: None }
    }

    /// `demands` are `NAME` or `NAME=VALUE`.
    pub(crate) fn to_start(
        program: &OsStr,
        folder: Option<&Path>,
        demands: &[OsString],
    ) -> Result<Self> {
        let folders = match folder.map(|folder| (folder, folder.strip_prefix("~"))) {
            Some((_, Ok(under_home))) => vec![under_home.into()],
            Some((folder, _)) if folder.is_absolute() => spellings(folder),
            Some((folder, _)) => spellings(&working_folder()?.join(folder)),
            None => spellings(&working_folder()?),
        };
        let demanded = demands.iter().map(|demand| assignment(demand)).collect::<Result<_>>()?;
        Ok(Self { folders, demanded, program: Some(program.into()), ..Self::of_this_process() })
    }

    /// `login` holds the host's variables. The error completes "cannot start on HOST:".
    pub(super) fn fit(&self, login: Variables) -> Result<Fitted> {
        let home = PathBuf::from(login.get(OsStr::new("HOME")).map_or("/".as_ref(), |h| &**h));
        let mut folders = self.folders.iter().map(|folder| home.join(folder));
        let folder = folders.find(|folder| folder.join(".").is_dir()).with_context(|| {
            let wanted = self.folders.first().map(|folder| folder.display().to_string());
            format!("there is no folder {}; make it, or pass --chdir", wanted.unwrap_or_default())
        })?;
        let folder: PathBuf = folder.components().collect();
        let (mut variables, mut own_variables) = (login, Vec::new());
        for (name, value) in &self.passed {
            let value = match variables.get(name) {
                Some(own) if is_among(name, &SEARCH_PATHS) => lacking_first(value, own),
                Some(own) if own != value && !is_among(name, &ACTIVATED) => {
                    if self.demanded.iter().all(|(demanded, _)| demanded != name) {
                        own_variables.push(name.display().to_string());
                    }
                    continue;
                }
                _ => value.clone(),
            };
            variables.insert(name.clone(), value);
        }
        // Python holds its output back where that goes to a pipe.
        variables.entry("PYTHONUNBUFFERED".into()).or_insert("1".into());
        variables.insert("PWD".into(), folder.clone().into());
        variables.extend(self.demanded.iter().cloned());
        if let Some(program) = &self.program {
            find_program(program, &folder, &variables)?;
        }
        Ok(Fitted { folder, variables, own_variables })
    }
}

fn is_among(name: &OsStr, names: &[&str]) -> bool {
    names.iter().any(|known| name == *known)
}

fn is_passed(name: &OsStr) -> bool {
    let is_setting = |name: &str| {
        variables::is_relevant(name) || PASSED_PREFIXES.iter().any(|start| name.starts_with(start))
    };
    is_among(name, &SEARCH_PATHS)
        || is_among(name, &ACTIVATED)
        || name.to_str().is_some_and(is_setting) && !is_among(name, &NAMING_A_HOST)
}

fn assignment(demand: &OsStr) -> Result<(OsString, OsString)> {
    let mut parts = demand.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    let name = parts.next().filter(|name| !name.is_empty()).context("--env needs a name")?;
    let value = parts.next().map(Into::into).or_else(|| env::var_os(name));
    Ok((name.into(), value.with_context(|| format!("--env {}: it is not set", name.display()))?))
}

/// As the shell spells it, since a link or an automounter may lead elsewhere on each host.
fn working_folder() -> Result<PathBuf> {
    let real = env::current_dir().context("the working folder")?;
    let leads_here = |spelt: &PathBuf| {
        spelt.is_absolute() && fs::canonicalize(spelt).is_ok_and(|target| target == real)
    };
    Ok(env::var_os("PWD").map(PathBuf::from).filter(leads_here).unwrap_or(real))
}

/// The last is for a host where the user's home is elsewhere.
fn spellings(folder: &Path) -> Vec<OsString> {
    let home = env::home_dir().filter(|home| home.parent().is_some());
    let under_home = home.and_then(|home| Some(folder.strip_prefix(home).ok()?.into()));
    let all = [Some(folder.into()), fs::canonicalize(folder).ok(), under_home];
    all.into_iter().flatten().map(PathBuf::into_os_string).collect()
}

/// The host's own order stays, so that the launcher's `/usr/bin` hides no environment there.
fn lacking_first(launchers: &OsStr, own: &OsStr) -> OsString {
    let own: Vec<_> = env::split_paths(own).filter(|entry| entry != Path::new("")).collect();
    let lacking = env::split_paths(launchers).filter(|entry| !own.contains(entry));
    env::join_paths(lacking.chain(own.iter().cloned())).unwrap_or_default()
}

fn find_program(program: &OsStr, folder: &Path, variables: &Variables) -> Result<()> {
    let can_run = |path: &Path| {
        fs::metadata(folder.join(path)).is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0)
    };
    let name = program.display();
    let is_for_a_shell = program.as_bytes().iter().any(|byte| b" =".contains(byte));
    let advice =
        if is_for_a_shell { "; no shell reads the command, so use sh -c '...'" } else { "" };
    if program.as_bytes().contains(&b'/') {
        ensure!(can_run(program.as_ref()), "{name} is missing, or is not executable{advice}");
        return Ok(());
    }
    let mut path = variables.get(OsStr::new("PATH")).into_iter().flat_map(env::split_paths);
    ensure!(
        path.any(|entry| can_run(&entry.join(program))),
        "{name} is not on your PATH, nor on that of a login there{advice}"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(text: &str) -> impl Iterator<Item = (OsString, OsString)> {
        text.split_whitespace().map(|pair| assignment(pair.as_ref()).unwrap())
    }

    #[test]
    fn a_hosts_own_settings_win_unless_they_are_demanded() {
        let workplace = Workplace {
            folders: vec!["/no/such/folder".into(), "".into()],
            passed: pairs("PATH=/venv:/bin VIRTUAL_ENV=/venv NCCL_A=1 NCCL_B=1 NCCL_C=1").collect(),
            demanded: pairs("NCCL_C=a=b").collect(),
            program: Some("sh".into()),
        };
        let login = pairs("HOME=/ PATH=/own:/bin VIRTUAL_ENV=/own NCCL_B=2 NCCL_C=2");
        let fitted = workplace.fit(login.collect()).unwrap();
        let expected = "HOME=/ PWD=/ PYTHONUNBUFFERED=1 PATH=/venv:/own:/bin VIRTUAL_ENV=/venv \
                        NCCL_A=1 NCCL_B=2 NCCL_C=a=b";
        assert_eq!(fitted.variables, pairs(expected).collect());
        assert_eq!(fitted.own_variables, ["NCCL_B"]);
    }
}

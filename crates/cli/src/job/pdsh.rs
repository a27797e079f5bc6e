//! DeepSpeed starts every node of its hostfile from one machine, by pdsh. Whatever script or
//! launcher has started DeepSpeed, railcheck is first on its `PATH` under pdsh's name. Called so,
//! it sees that each host has this railcheck, and has the real pdsh start the node under `run`.

use std::{
    env,
    ffi::{OsStr, OsString},
    fs, io,
    net::IpAddr,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use itertools::Itertools;
use railcheck_api::protocol::JOIN_TIMEOUT;
use railcheck_launcher::{Pdsh, Surroundings};
use railcheck_model::{Code, NodePlan};
use serde::{Deserialize, Serialize};

use super::{JobArgs, unchecked};
use crate::{
    commands::run,
    exit::{Exit, Failure},
    output,
    policy::LivePolicyArgs,
    runtime,
    ssh::{self, Request, SshArgs, Workplace},
};

const PDSH: &str = "pdsh";
/// Holds the [`Settings`] as one plain word, since accelerate hands all variables to a shell.
const SETTINGS: &str = "RAILCHECK_AS_PDSH";
/// What follows Python in the command that DeepSpeed gives each node.
const NODE_LAUNCHER: [&str; 3] = ["-u", "-m", "deepspeed.launcher.launch"];
const MASTER: &str = "--master_addr=";

#[derive(Serialize, Deserialize)]
struct Settings {
    real_pdsh: PathBuf,
    keeps_master: bool,
    report_only: bool,
    policy: LivePolicyArgs,
    /// For each node's `run`.
    flags: Vec<String>,
}

/// The variables that put railcheck in pdsh's place, if the command needs that and it can be done.
pub(crate) fn intercept(
    args: &JobArgs,
    command: &[OsString],
    report_only: bool,
) -> Option<NodePlan> {
    let around = Surroundings::of_this_process(command);
    let Pdsh { names_master } = railcheck_launcher::identify(&around, &args.flags()).ok()?.pdsh?;
    let (_, path) = around.main_call().known_variables().find(|(name, _)| *name == "PATH")?;
    let real_pdsh = find_pdsh(path)?;
    // A script may put another pdsh first.
    let own_path =
        around.variables.get("PATH").filter(|own| find_pdsh(own).as_ref() == Some(&real_pdsh))?;
    let switches = [("--report-only", report_only), ("--verbose", args.verbose)];
    let switches = switches.into_iter().filter(|(_, is_on)| *is_on).map(|(flag, _)| flag.into());
    let timeout = args.timeout.map(|timeout| format!("--timeout={}ms", timeout.as_millis()));
    let settings = Settings {
        real_pdsh,
        keeps_master: names_master || report_only,
        report_only,
        policy: args.policy.clone(),
        flags: args.policy.flags().into_iter().chain(switches).chain(timeout).collect(),
    };
    let settings = BASE64_URL_SAFE_NO_PAD.encode(serde_json::to_vec(&settings).ok()?);
    let folder = link_as_pdsh().inspect_err(|error| output::note(&format!("{error:#}"))).ok()?;
    let env = [("PATH", format!("{}:{own_path}", folder.to_str()?)), (SETTINGS, settings)];
    let env = env.map(|(name, value)| (name.into(), value.into())).into();
    Some(NodePlan { env, ..NodePlan::default() })
}

fn find_pdsh(path: &str) -> Option<PathBuf> {
    let own = env::current_exe().ok();
    let found = env::split_paths(path).filter_map(|folder| folder.join(PDSH).canonicalize().ok());
    found.into_iter().find(|file| Some(file) != own.as_ref())
}

/// The folder, in the user's cache, whose `pdsh` is this program.
fn link_as_pdsh() -> Result<PathBuf> {
    let own = env::current_exe()?;
    let cache =
        env::var_os("XDG_CACHE_HOME").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let cache = cache.or(env::home_dir().map(|home| home.join(".cache"))).context("no home")?;
    let digest = blake3::hash(own.as_os_str().as_encoded_bytes()).to_hex();
    let folder = cache.join("railcheck/pdsh").join(&digest[..16]);
    match fs::create_dir_all(&folder).and_then(|()| symlink(own, folder.join(PDSH))) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
            Err(error).with_context(|| format!("cannot write to {}", folder.display()))
        }
        _ => Ok(folder),
    }
}

/// Plays the part, if this process was started under pdsh's name.
pub(crate) fn take_over() -> Option<Result<Exit, Failure>> {
    let words = env::args_os().collect_vec();
    Path::new(words.first()?).file_name().filter(|name| *name == PDSH)?;
    Some(play(words))
}

fn play(mut words: Vec<OsString>) -> Result<Exit, Failure> {
    let settings = env::var(SETTINGS).context("only `railcheck run` starts railcheck as pdsh")?;
    let settings: Settings = serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(settings)?)?;
    words[0] = settings.real_pdsh.clone().into();
    // DeepSpeed also ends its nodes by pdsh.
    let Some(python) = words.windows(4).position(|four| four[1..] == NODE_LAUNCHER) else {
        return Err(run::exec(&words, None));
    };
    match prepare_hosts(&words[..python], &settings) {
        Ok(None) => return Ok(Exit::Refused),
        Ok(Some((railcheck, head))) => {
            let master = words[python..].iter_mut().find(|word| text(word).starts_with(MASTER));
            if let Some(master) = master.filter(|_| !settings.keeps_master) {
                *master = format!("{MASTER}{head}").into();
            }
            let flags = settings.flags.iter().map(|flag| quoted(flag));
            let run = [railcheck, "run".into(), "--node=%h".into()].into_iter().chain(flags);
            words.splice(python..python, run.chain(["--".into()]).map(OsString::from));
        }
        Err(cause) => {
            let why =
                format!("{cause:#}; pass --no_ssh to deepspeed, and run railcheck on each node");
            let failure = unchecked::ending(&settings.policy.choices.policy()?, &why);
            if !failure.lets_the_job_start() && !settings.report_only {
                return Err(failure);
            }
            failure.report();
        }
    }
    Err(run::exec(&words, None))
}

/// The shell's word for railcheck on each host, and an address of the first that all reach. `None`
/// if there is no such address, and the user has been told.
fn prepare_hosts(pdsh: &[OsString], settings: &Settings) -> Result<Option<(String, IpAddr)>> {
    let list =
        pdsh.iter().skip_while(|word| *word != "-w").nth(1).context("pdsh is given no host")?;
    // That is where DeepSpeed puts its --ssh_port.
    let options = env::var("PDSH_SSH_ARGS_APPEND").unwrap_or_default();
    let request = Request {
        hosts: &ssh::hosts::parse_list(&text(list))?,
        ssh: &SshArgs::with_options(&options)?,
        command: &[],
        workplace: Workplace::of_this_process(),
        // The job's own variables and libraries are seen only once its nodes have started.
        policy: &settings.policy.for_control_network(),
        timeout: JOIN_TIMEOUT,
    };
    let checked = runtime::block_on(ssh::check_and_locate(&request));
    let (round, binaries) = checked.map_err(|failure| anyhow!(failure.message()))?;
    let outcome = round.outcome;
    if let Some(head) = outcome.plan.as_ref().and_then(|plan| plan.head.as_ref()) {
        return Ok(Some((on_each_host(&binaries), head.address)));
    }
    let is_of_hosts = |code| matches!(code, Code::NodeMissing | Code::JobMismatch);
    match outcome.findings.first() {
        Some(first) if is_of_hosts(first.code) || settings.report_only => {
            let evidence = first.evidence.iter().take(1).map(|line| format!(" ({line})")).join("");
            Err(anyhow!("{}{evidence}", first.message))
        }
        _ => {
            output::tell_verdict(&outcome, false);
            Ok(None)
        }
    }
}

/// pdsh puts each host's place in the list where `%n` stands.
fn on_each_host(paths: &[String]) -> String {
    if let Ok(path) = paths.iter().all_equal_value() {
        return quoted(path);
    }
    let places = paths.iter().zip(0..).into_group_map().into_iter().sorted();
    let mut cases = places
        .map(|(path, places)| format!("({}) echo {};;", places.iter().join("|"), quoted(path)));
    format!("\"$(case %n in {} esac)\"", cases.join(" "))
}

/// For pdsh, and then for a shell.
fn quoted(word: &str) -> String {
    crate::assignments::always_quoted(word).replace('%', "%%")
}

fn text(word: &OsStr) -> std::borrow::Cow<'_, str> {
    word.to_string_lossy()
}

//! A node that was started over ssh. It agrees as `run` does, but its coordinator is the launcher,
//! to which its stdin leads.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, BufRead, BufReader},
    net::Ipv4Addr,
    os::{fd::AsFd, unix::net::UnixStream},
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::anyhow;
use clap::{Args, FromArgMatches};
use railcheck_agent::join;
use railcheck_api::{
    Address, Dial, Io, async_trait,
    client::{Client, Pace},
    protocol::Joining,
};
use railcheck_launcher::{misfit, torchrun_head};
use railcheck_model::{Outcome, Text};
use rustix::process::{Signal, set_parent_process_death_signal};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{Invocation, JobArgs, Role, adapt::LocalFacts, meeting, this_node};
use crate::{
    commands::run,
    exit::{Exit, Failure},
    policy::LivePolicyArgs,
};

/// Only the verdict tells its value.
pub(super) const HEAD_VARIABLE: &str = "MASTER_ADDR";

/// All that a launcher tells one node.
#[derive(Serialize, Deserialize)]
pub(crate) struct Place {
    pub(crate) job: Text,
    pub(crate) node: Text,
    /// A host list.
    pub(crate) nodes: Text,
    pub(crate) rank: u32,
    pub(crate) count: u32,
    pub(crate) head: Text,
    /// The head's `MASTER_PORT`, or one that is free there.
    pub(crate) port: u16,
    pub(crate) policy: LivePolicyArgs,
    pub(crate) timeout: Duration,
    pub(crate) command: Vec<OsString>,
    /// Or the node only takes part in the round.
    pub(crate) starts: bool,
}

impl Place {
    /// The node needs them before it agrees, to read the command's scripts. There is no
    /// `LOCAL_RANK`, from which Lightning would conclude that its workers have been started.
    pub(crate) fn variables(&self) -> impl Iterator<Item = (&'static str, String)> {
        let ranks = ["RANK", "NODE_RANK", "PET_NODE_RANK"].map(|name| (name, self.rank));
        let sizes = ["WORLD_SIZE", "NNODES", "PET_NNODES"].map(|name| (name, self.count));
        let ports = ["MASTER_PORT", "PET_MASTER_PORT"].map(|name| (name, self.port.into()));
        ranks.into_iter().chain(sizes).chain(ports).map(|(name, value)| (name, value.to_string()))
    }

    fn job_args(&self, launcher: Launcher) -> Result<JobArgs, Failure> {
        let matches = JobArgs::augment_args(clap::Command::new("")).try_get_matches_from([
            "".into(),
            format!("--job={}", self.job),
            format!("--node={}", self.node),
            format!("--nnodes={}", self.count),
            format!("--node-rank={}", self.rank),
        ])?;
        let mut args = JobArgs::from_arg_matches(&matches)?;
        args.rendezvous = Some(Address { host: self.head.clone(), port: None });
        (args.timeout, args.policy) = (Some(self.timeout), self.policy.clone());
        args.launcher = Some(Arc::new(launcher));
        Ok(args)
    }
}

pub(crate) struct Launcher {
    /// There is only the one.
    connection: Mutex<Option<UnixStream>>,
    nodes: Text,
    starts: bool,
}

#[async_trait]
impl Dial for Launcher {
    async fn dial(&self, _: &Address) -> io::Result<Box<dyn Io>> {
        let taken = self.connection.lock().ok().and_then(|mut connection| connection.take());
        let stream = taken.ok_or(io::Error::new(io::ErrorKind::InvalidData, "it has hung up"))?;
        stream.set_nonblocking(true)?;
        Ok(Box::new(tokio::net::UnixStream::from_std(stream)?))
    }
}

pub(crate) fn main() -> Result<Exit, Failure> {
    // It outlasts the exec, in case the supervisor itself is killed.
    set_parent_process_death_signal(Some(Signal::TERM))?;
    let connection = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    // Nothing follows this line until the node has spoken.
    let mut line = String::new();
    BufReader::new(&connection).read_line(&mut line)?;
    let place: Place = serde_json::from_str(&line)?;
    let (connection, nodes) = (Mutex::new(Some(connection)), place.nodes.clone());
    let args = place.job_args(Launcher { connection, nodes, starts: place.starts })?;

    // The launcher reports.
    let agreement = super::agree(&args, &place.command, Role::Apply, &|_| {})?;
    let Some(mut own) = super::own_plan(&agreement.outcome).cloned() else {
        return Ok(Exit::Refused);
    };
    let head = agreement.outcome.plan.and_then(|plan| plan.head);
    let head = head.map_or(Ipv4Addr::LOCALHOST.into(), |head| head.address);
    own.env.insert(HEAD_VARIABLE.into(), head.to_string().into());
    Err(run::exec(&agreement.command, Some(&own)))
}

pub(super) async fn meet(
    job: &Invocation<'_>,
    launcher: &Arc<Launcher>,
) -> Result<(Outcome, LocalFacts), Failure> {
    if let Some(why) = misfit(&job.around, &job.identity).filter(|_| launcher.starts) {
        return Err(Failure::bad_input(anyhow!(why)));
    }
    let deadline = Instant::now() + job.timeout();
    let source = meeting::discover(job).await?;
    let route_to_head = async { this_node::route_to(torchrun_head(&job.around)?).await }.await;
    let nodes = Some(launcher.nodes.clone());
    let joining = Joining { nodes, route_to_head, ..meeting::joining(job, &source, deadline)? };
    // The ssh session has heartbeats of its own.
    let pace = Pace { silence: None, ..Pace::JOB };
    let address = Address { host: "the launcher".into(), port: None };
    let client = Client::new(vec![address], launcher.clone(), pace);
    let (verdict, _) =
        join(&client, &source, joining, None, |_| {}).await.map_err(Failure::no_verdict)?;
    if !launcher.starts {
        return Err(Failure { exit: Exit::Success, error: anyhow!("only a check was asked for") });
    }
    let facts =
        meeting::local_facts(&job.around, &source, &verdict.outcome, route_to_head, false).await;
    Ok((verdict.outcome, facts))
}

//! `railcheck check`

use std::{
    collections::BTreeSet,
    ffi::OsString,
    fs,
    num::NonZeroUsize,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, anyhow};
use railcheck_agent::Event;
use railcheck_api::{
    client::Client,
    protocol::{Check, JOIN_TIMEOUT, check_timeout, new_nonce},
};
use railcheck_launcher::Surroundings;
use railcheck_model::{
    Code, Inventory, Outcome, Plan, ProbeMode, StandingFault, Text, hostlist, validate_node_name,
    variables,
};

use crate::{
    assignments::{self, Syntax},
    connection::{ConnectionArgs, TokenArgs},
    exit::{Exit, Failure},
    job::progress::Progress,
    output::{self, VerdictArgs},
    pick::Pool,
    policy::LivePolicyArgs,
    runtime,
    ssh::{self, HostfileArgs, Request, SshArgs, Workplace},
    values,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The job's nodes, such as gpu[01-04,17] [default: those of the Slurm, PBS or LSF allocation]
    #[arg(value_name = "HOSTLIST")]
    nodes: Vec<String>,
    /// Store the verdict under this job id
    #[arg(long, value_name = "ID", value_parser = values::job_id)]
    job: Option<Text>,
    /// How long to wait for the verdict [default: 10s, 2m with --probe bandwidth, or 5m over ssh]
    #[arg(long, value_name = "TIME", value_parser = values::timeout)]
    timeout: Option<Duration>,
    #[command(flatten)]
    output: VerdictArgs,
    /// Print only this, for a script, and send the report to stderr
    #[arg(long, value_name = "WHAT", ignore_case = true)]
    print: Option<Extract>,
    /// Print the best N of these nodes that work together, as a host list
    #[arg(long, value_name = "N", conflicts_with_all = ["print", "export"])]
    pick: Option<NonZeroUsize>,
    /// Reach the nodes by ssh. They need no agent, and nothing installed
    #[arg(long, help_heading = "Over ssh")]
    ssh: bool,
    /// Save the inventories and probes, for `railcheck plan` [default: to stdout]
    #[arg(long, value_name = "FILE", help_heading = "Over ssh")]
    export: Option<Option<PathBuf>>,
    /// Look for the libraries that this command would load. It is not run
    #[arg(last = true, value_name = "COMMAND", help_heading = "Over ssh")]
    command: Vec<OsString>,
    #[command(flatten)]
    hostfile: HostfileArgs,
    #[command(flatten)]
    ssh_options: SshArgs,
    #[command(flatten)]
    connection: ConnectionArgs,
    #[command(flatten)]
    token: TokenArgs,
    #[command(flatten)]
    policy: LivePolicyArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Extract {
    /// The nodes without which the job would do better, as a host list
    Exclude,
    /// The variables that the launcher itself needs, for a shell
    LauncherEnv,
}

pub(crate) fn main(args: Args) -> Result<Exit, Failure> {
    if args.ssh || args.hostfile.hostfile.is_some() {
        return by_ssh(&args);
    }
    if args.export.is_some() || !args.command.is_empty() {
        let cause = anyhow!("--export and a COMMAND need --ssh; for agents, see `show --export`");
        return Err(Failure::bad_input(cause));
    }
    let policy = args.policy.choices.policy()?;
    let check = Check {
        nodes: host_list(&args.nodes).map_err(Failure::bad_input)?,
        job: args.job.clone(),
        nonce: Some(new_nonce()?),
        timeout: args.timeout.unwrap_or(check_timeout(&policy)),
        policy,
        probe_timeout: args.policy.probe_timeout,
    };
    if args.connection.coordinator.is_empty() {
        return Err(Failure::bad_input(anyhow!(
            "no coordinator is named: pass --coordinator HOST, or --ssh for hosts that run no agent"
        )));
    }
    let client = args.connection.user_client(&args.token)?;
    let inventories = || {
        runtime::block_on(async {
            let answer =
                client.inventories(&check.nodes, tokio::time::Instant::now() + check.timeout).await;
            answer.map_err(|error| Failure::of_call("the coordinator", error))
        })
    };
    if let Some(count) = args.pick {
        return pick_among_agents(&args, count, &check);
    }
    let result = runtime::block_on(ask(&client, &check));
    print(&args, result, inventories)
}

async fn ask(client: &Client, check: &Check) -> Result<Outcome, Failure> {
    let answer = if check.policy.probe == ProbeMode::Bandwidth {
        let progress = Progress::new();
        progress.wait_for("the nodes to be free and probed");
        progress.during(client.watch_check(check, |now| progress.tell(Event::Measuring(now)))).await
    } else {
        client.check(check).await
    };
    answer.map_err(|error| Failure::of_call("the coordinator", error))
}

fn pick_among_agents(args: &Args, count: NonZeroUsize, check: &Check) -> Result<Exit, Failure> {
    let failure = |error| Failure::of_call("the coordinator", error);
    let client = args.connection.user_client(&args.token)?;
    let (fleet, nodes) = runtime::block_on(async {
        let deadline = tokio::time::Instant::now() + check.timeout;
        let fleet = client.fleet(None, deadline).await.map_err(failure)?;
        Ok((fleet, client.inventories(&check.nodes, deadline).await.map_err(failure)?))
    })?;
    pick(args, count, &nodes, &fleet.faults, |names| {
        let nodes = hostlist::fold(names.iter().map(Text::as_str));
        let check = Check { nodes, job: None, nonce: None, ..check.clone() };
        let client = args.connection.user_client(&args.token)?;
        runtime::block_on(ask(&client, &check))
    })
}

/// `nodes` are those of the pool that answer.
fn pick(
    args: &Args,
    count: NonZeroUsize,
    nodes: &[Inventory],
    faults: &[StandingFault],
    check: impl FnMut(&[Text]) -> Result<Outcome, Failure>,
) -> Result<Exit, Failure> {
    let pool = Pool { nodes, faults, policy: &args.policy.choices.policy()?, count: count.get() };
    let Some((names, outcome)) = pool.pick(check)? else {
        output::note(&format!("{count} nodes are wanted, and {} of these answer", nodes.len()));
        return Ok(Exit::Refused);
    };
    if args.output.format != output::VerdictFormat::Text {
        let picked = nodes.iter().filter(|node| names.contains(&node.node)).cloned();
        return output::print_verdict(Ok(outcome), &args.output, || Ok(Vec::from_iter(picked)));
    }
    output::tell_verdict(&outcome, args.output.verbose);
    let list = hostlist::fold(names.iter().map(Text::as_str));
    match outcome.plan {
        Some(_) => output::print(&(list + "\n"))?,
        None => output::note(&format!(
            "found no {count} nodes that work together; the above is of {list}"
        )),
    }
    Ok(outcome.verdict.into())
}

fn by_ssh(args: &Args) -> Result<Exit, Failure> {
    if args.export == Some(None) && args.print.is_some() {
        let cause = anyhow!("--print takes stdout, so give --export a file");
        return Err(Failure::bad_input(cause));
    }
    let request = Request {
        hosts: &args.hostfile.hosts(&args.nodes, "railcheck check --ssh n1,n2")?,
        ssh: &args.ssh_options,
        command: &args.command,
        workplace: Workplace::of_this_process(),
        policy: &args.policy,
        timeout: args.timeout.unwrap_or(JOIN_TIMEOUT),
    };
    let round = match runtime::block_on(ssh::check(&request)) {
        Ok(round) => round,
        Err(failure) => return print(args, Err(failure), || Ok([])),
    };
    if let Some(count) = args.pick {
        return pick(args, count, &round.inventories, &[], |names| {
            let hosts = request.hosts.iter().filter(|host| names.contains(&host.name));
            let (hosts, workplace) =
                (&Vec::from_iter(hosts.cloned()), Workplace::of_this_process());
            Ok(runtime::block_on(ssh::check(&Request { hosts, workplace, ..request }))?.outcome)
        });
    }
    let exported = || super::show::exported(round.clone());
    match &args.export {
        None => {}
        Some(Some(file)) if file != Path::new("-") => {
            let json = serde_json::to_string_pretty(&exported())? + "\n";
            let written = fs::write(file, json).with_context(|| file.display().to_string());
            written.map_err(Failure::bad_input)?;
        }
        Some(_) => {
            output::tell_verdict(&round.outcome, args.output.verbose);
            output::print_json(&exported())?;
            return Ok(round.outcome.verdict.into());
        }
    }
    print(args, Ok(round.outcome), || Ok(round.inventories))
}

fn print<I: AsRef<[Inventory]>>(
    args: &Args,
    result: Result<Outcome, Failure>,
    inventories: impl FnOnce() -> Result<I, Failure>,
) -> Result<Exit, Failure> {
    let Some(extract) = args.print else {
        return output::print_verdict(result, &args.output, inventories);
    };
    let outcome = result?;
    output::tell_verdict(&outcome, args.output.verbose);
    output::print(&extract.of(&outcome).map_err(Failure::no_verdict)?)?;
    Ok(outcome.verdict.into())
}

fn host_list(given: &[String]) -> anyhow::Result<String> {
    if given.is_empty() {
        let nodes = railcheck_launcher::allocation(&Surroundings::of_this_process(given))?;
        let nodes = nodes.context("name the nodes, as in: railcheck check 'gpu[01-04]'")?;
        return Ok(nodes.join(","));
    }
    values::host_list(given).map(|_| given.join(","))
}

impl Extract {
    /// A script acts on this, so it is checked as a node checks its plan.
    fn of(self, outcome: &Outcome) -> anyhow::Result<String> {
        match self {
            Self::Exclude => {
                // Where too few nodes are left for an alternative, the absent are still named.
                let absent =
                    outcome.findings.iter().filter(|finding| finding.code == Code::NodeMissing);
                let odd = outcome.alternative.iter().flat_map(|alternative| &alternative.exclude);
                let nodes: BTreeSet<_> =
                    odd.chain(absent.flat_map(|finding| &finding.nodes)).collect();
                nodes.iter().try_for_each(|name| validate_node_name(name))?;
                let list = hostlist::fold(nodes.into_iter().map(Text::as_str));
                Ok(if list.is_empty() { list } else { list + "\n" })
            }
            Self::LauncherEnv => {
                let Some(Plan { launcher_env: env, .. }) = &outcome.plan else {
                    return Ok(String::new());
                };
                env.iter().try_for_each(|(name, value)| variables::check_launcher(name, value))?;
                Ok(assignments::write(env, &[], Syntax::Shell))
            }
        }
    }
}

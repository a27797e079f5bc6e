//! Drains a sick node in Slurm, and gives back one that railcheck drained.

use std::{collections::BTreeMap, env, time::Duration};

use anyhow::{Context, Result, ensure};
use tokio::{
    process::Command,
    time::{sleep, timeout},
};

use crate::{exit::Failure, output, runtime};

/// Begins the reason of every drain that is railcheck's to undo.
const MARK: &str = "railcheck: ";
/// Slurm kills its health check after a minute.
const DEADLINE: Duration = Duration::from_secs(50);
const LONGEST_PAUSE_MS: u64 = 2000;

#[derive(clap::Args)]
#[command(next_help_heading = "Slurm")]
pub(super) struct SlurmArgs {
    /// Drain this node if it is sick, and give it back once it is well
    #[arg(long)]
    slurm: bool,
    /// The share of Slurm's nodes that railcheck may have drained at once, and at least one
    #[arg(long, default_value = "10%", value_name = "PERCENT", value_parser = percent)]
    max_drained: usize,
}

fn percent(text: &str) -> Result<usize> {
    let number = text.trim().strip_suffix('%').and_then(|number| number.trim().parse().ok());
    number.filter(|number| *number <= 100).context("write a share from 0% to 100%, with its sign")
}

/// Who has taken a node out of service.
#[derive(PartialEq, Eq)]
enum Holder {
    Nobody,
    /// With the reason, less its mark.
    Railcheck(String),
    Other,
}

impl SlurmArgs {
    /// What slurmd calls this node, in the programs that it starts.
    pub(super) fn node_name(&self) -> Option<String> {
        env::var("SLURMD_NODENAME").ok().filter(|name| !name.is_empty())
    }

    pub(super) fn report(&self, node: &str, sickness: Option<String>) -> Result<(), Failure> {
        if !self.slurm {
            return Ok(());
        }
        runtime::block_on(async {
            let done = timeout(DEADLINE, self.settle(node, sickness)).await;
            Ok(done.context("Slurm does not answer")??)
        })
    }

    async fn settle(&self, node: &str, sickness: Option<String>) -> Result<()> {
        let holder = holders(Some(node)).await?.remove(node);
        let holder = holder.with_context(|| format!("{node} is in none of Slurm's partitions"))?;
        match (holder, sickness) {
            (Holder::Railcheck(_), None) => undrain(node).await,
            (Holder::Railcheck(old), Some(new)) if old != new => drain(node, &new).await,
            (Holder::Nobody, Some(reason)) => self.drain_within_share(node, &reason).await,
            _ => Ok(()),
        }
    }

    /// All nodes are checked at the same moment, and Slurm has no lock. So each counts again once it
    /// has drained: the last to do so sees all the others. The pause keeps them from all backing out.
    async fn drain_within_share(&self, node: &str, reason: &str) -> Result<()> {
        sleep(Duration::from_millis(fastrand::u64(..LONGEST_PAUSE_MS))).await;
        let before = holders(None).await?;
        let most = (before.len() * self.max_drained / 100).max(self.max_drained.min(1));
        if before.get(node) != Some(&Holder::Nobody) {
            return Ok(());
        }
        if drained(&before) < most {
            drain(node, reason).await?;
            let after = holders(None).await?;
            if drained(&after) <= most || !matches!(after.get(node), Some(Holder::Railcheck(_))) {
                return Ok(());
            }
            undrain(node).await?;
        }
        let (all, share) = (before.len(), self.max_drained);
        output::note(&format!(
            "{node} stays in service: --max-drained {share}% allows {most} of {all} nodes"
        ));
        Ok(())
    }
}

fn drained(holders: &BTreeMap<String, Holder>) -> usize {
    holders.values().filter(|holder| matches!(holder, Holder::Railcheck(_))).count()
}

/// Of one node, or of all.
async fn holders(node: Option<&str>) -> Result<BTreeMap<String, Holder>> {
    let only = node.map(|node| format!("--nodes={node}"));
    let mut arguments = vec!["--all", "--noheader", "--Node", "--format=%N|%E"];
    arguments.extend(only.as_deref());
    let holder = |line: &str| {
        let (name, reason) = line.split_once('|')?;
        let holder = match reason.strip_prefix(MARK) {
            Some(own) => Holder::Railcheck(own.into()),
            None if reason == "none" => Holder::Nobody,
            None => Holder::Other,
        };
        Some((name.to_owned(), holder))
    };
    Ok(ask("sinfo", &arguments).await?.lines().filter_map(holder).collect())
}

async fn drain(node: &str, reason: &str) -> Result<()> {
    let (name, reason) = (format!("NodeName={node}"), format!("Reason={MARK}{reason}"));
    ask("scontrol", &["update", &name, "State=DRAIN", &reason]).await.map(drop)
}

/// Unlike RESUME, this leaves a node that is also down, down.
async fn undrain(node: &str) -> Result<()> {
    ask("scontrol", &["update", &format!("NodeName={node}"), "State=UNDRAIN"]).await.map(drop)
}

async fn ask(program: &str, arguments: &[&str]) -> Result<String> {
    let output = Command::new(program).args(arguments).kill_on_drop(true).output().await;
    let output = output.with_context(|| format!("cannot run {program}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{program} failed: {}", complaint.trim());
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

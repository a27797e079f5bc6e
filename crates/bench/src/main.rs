//! The load behind `make bench`, and the planner's view for tests/nccl. Each command prints one line of JSON.

mod cluster;
mod load;
mod probed;

use std::{fs, path::PathBuf, time::Instant};

use anyhow::{Context, Result};
use clap::Parser;
use railcheck_model::{Library, Outcome, Policy, parse_inventories};
use railcheck_planner::{Job, Outline};
use railcheck_workers::Workers;
use serde_json::{Value, json};

use crate::{cluster::Shape, load::Target};

/// The product's.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
enum Command {
    /// Print saved inventories.
    Inventories { nodes: u32, shape: Shape },
    /// Time the planner on inventories that are already in memory.
    Planner { nodes: u32, shape: Shape },
    /// Say what the planner's baseline finds wrong with NCCL on these saved inventories.
    NcclAlone { files: Vec<PathBuf> },
    /// Time rounds of nodes that are already connected.
    Rounds {
        nodes: u32,
        repeats: u32,
        #[command(flatten)]
        target: Target,
    },
    /// Be this many agents.
    Fleet {
        nodes: u32,
        #[command(flatten)]
        target: Target,
    },
    /// Be this many agents that answer probes, of which 1% have a dead port.
    ProbedFleet {
        nodes: u32,
        #[command(flatten)]
        target: Target,
    },
    /// Check 8 nodes of a fleet, again and again.
    Checks {
        #[arg(value_parser = clap::value_parser!(u32).range(8..))]
        fleet: u32,
        connections: u32,
        calls: u32,
        #[command(flatten)]
        target: Target,
    },
}

#[tokio::main]
async fn main() -> Result<()> {
    let figures = match Command::parse() {
        Command::Inventories { nodes, shape } => {
            println!("{}", serde_json::to_string(&cluster::nodes(nodes, shape)?)?);
            return Ok(());
        }
        Command::Planner { nodes, shape } => planner(nodes, shape)?,
        Command::NcclAlone { files } => nccl_alone(&files)?,
        Command::Rounds { nodes, repeats, target } => load::rounds(&target, nodes, repeats).await?,
        Command::Fleet { nodes, target } => load::fleet(&target, nodes).await?,
        Command::ProbedFleet { nodes, target } => load::probed_fleet(&target, nodes).await?,
        Command::Checks { fleet, connections, calls, target } => {
            load::checks(&target, fleet, connections, calls).await?
        }
    };
    println!("{figures}");
    Ok(())
}

fn planner(nodes: u32, shape: Shape) -> Result<Value> {
    let nodes = cluster::nodes(nodes, shape)?.leak();
    let started = Instant::now();
    let inventories = Vec::from_iter(&*nodes);
    let outlines = Workers::for_nodes(nodes.len()).map(&inventories, |node| Outline::of(node));
    let outlined = Instant::now();
    let job = Job::of(inventories.into_iter().zip(&outlines));
    let outcome = railcheck_report::outcome(job.plan(&Policy::default()));
    let [seconds, after_outlines] = [started, outlined].map(|since| since.elapsed().as_secs_f64());
    let bytes = bytes_to_a_node(outcome)?;
    Ok(json!({"seconds": seconds, "after_outlines": after_outlines, "bytes_to_a_node": bytes}))
}

fn nccl_alone(files: &[PathBuf]) -> Result<Value> {
    let mut nodes = Vec::new();
    for file in files {
        nodes.extend(parse_inventories(&fs::read_to_string(file)?)?);
    }
    let fault = railcheck_planner::fault_alone(&Vec::from_iter(&nodes), Library::Nccl);
    Ok(json!({"fault": fault.map(|fault| format!("{fault:?}"))}))
}

/// The size of one node's copy of the verdict, as JSON.
fn bytes_to_a_node(outcome: Outcome) -> Result<usize> {
    let first = outcome.plan.as_ref().and_then(|plan| plan.nodes.first());
    let node = first.context("the plan was refused")?.name.clone();
    Ok(serde_json::to_vec(&outcome.split().for_node(&node))?.len())
}

//! The load behind `make bench`. Each command prints its figures as one line of JSON.

mod cluster;

use std::{
    io::{BufWriter, stdout},
    time::Instant,
};

use anyhow::{Context, Result};
use clap::Parser;
use railcheck_model::Policy;
use serde_json::json;

use crate::cluster::Shape;

#[derive(Parser)]
enum Command {
    /// Print saved inventories.
    Inventories { nodes: u32, shape: Shape },
    /// Time the planner on inventories that are already in memory.
    Planner { nodes: u32, shape: Shape },
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Inventories { nodes, shape } => {
            serde_json::to_writer(BufWriter::new(stdout().lock()), &cluster::nodes(nodes, shape)?)?;
        }
        Command::Planner { nodes, shape } => {
            let nodes = cluster::nodes(nodes, shape)?;
            let started = Instant::now();
            let outcome =
                railcheck_planner::plan(&nodes.iter().collect::<Vec<_>>(), &Policy::default());
            let seconds = started.elapsed().as_secs_f64();
            let plan = outcome.plan.context("the plan was refused")?;
            println!("{}", json!({"seconds": seconds, "rails": plan.nodes[0].rails.len()}));
        }
    }
    Ok(())
}

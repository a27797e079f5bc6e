//! PBS: a task of `pbsdsh`, or the job's script.

use itertools::Itertools;
use railcheck_model::Text;

use super::{Enclosure, Launch, host_list, node_count};
use crate::{Error, Rendezvous, Surroundings};

pub(super) fn detect(around: &Surroundings) -> Result<Option<Launch>, Error> {
    // An array's index is part of the id.
    let Some(job) = around.text("PBS_JOBID") else { return Ok(None) };
    let nodes = allocation(around)?;
    let node_count = nodes.as_deref().and_then(node_count);
    let id = format!("pbs-{job}");
    let pbs = Launch {
        enclosures: vec![Enclosure::allocation("PBS job", &id, node_count)],
        job: Some(id.into()),
        secret: around.text("PBS_JOBCOOKIE").map(Text::from),
        ..Launch::by("PBS")
    };
    let node_rank = around.number("PBS_NODENUM")?;
    // The script is the first task of the first node.
    let task = around.parse("PBS_TASKNUM", |hex| u64::from_str_radix(hex, 16))?;
    if node_rank.unwrap_or(0) == 0 && task.unwrap_or(1) == 1 {
        return Ok(Some(pbs.script(node_count)));
    }
    let Some(nodes) = nodes else { return Ok(Some(Launch { node_rank, must_meet: true, ..pbs })) };
    Ok(Some(Launch {
        node: node_rank.and_then(|rank| nodes.get(rank as usize)).cloned(),
        nodes: Some(host_list(&nodes)),
        node_count,
        node_rank,
        rendezvous: Some(Rendezvous::at(&nodes[0], node_rank)),
        ..pbs
    }))
}

/// OpenPBS does not tell the first node's tasks where the file is, so they look where it keeps it.
pub(crate) fn node_file(around: &Surroundings, read: fn(&str) -> Option<String>) -> Option<String> {
    if let Some(path) = around.text("PBS_NODEFILE") {
        return read(path);
    }
    let job = around.text("PBS_JOBID")?;
    let conf = read(around.text("PBS_CONF_FILE").unwrap_or("/etc/pbs.conf"))?;
    let setting = |start| conf.lines().rev().find_map(|line| line.strip_prefix(start));
    let home = setting("PBS_MOM_HOME=").or(setting("PBS_HOME="))?;
    read(&format!("{}/aux/{job}", home.trim()))
}

/// The file names a host once for each of its ranks.
pub(super) fn allocation(around: &Surroundings) -> Result<Option<Vec<Text>>, Error> {
    let lines = around.node_file.as_deref().unwrap_or_default().lines();
    let names =
        lines.flat_map(|line| line.split_whitespace().take_while(|word| !word.starts_with('#')));
    let nodes = names.unique_by(|name| name.to_lowercase()).map(Text::from).collect_vec();
    Ok(Some(nodes).filter(|nodes| !nodes.is_empty()))
}

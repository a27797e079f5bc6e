//! Keeps the topology files that plans call for, where their jobs can read them.
//!
//! NCCL reads the file at each new communicator, and goes on without one that is gone. A job may
//! outlive every process that railcheck knows of, so a file stays until it has long been unread.

use std::{
    fs::{self, Permissions},
    io::Write,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::PathBuf,
    time::{Duration, SystemTime},
};

use anyhow::{Context, anyhow};
use nix::unistd::Uid;
use railcheck_discover::TOPOLOGY_FOLDER;
use railcheck_model::{NicGpus, Outcome, Text};

pub(crate) const VARIABLE: &str = "NCCL_TOPO_FILE";
const PREFIX: &str = "railcheck-topology-";
const KEPT_UNREAD: Duration = Duration::from_secs(14 * 24 * 3600);

/// Turns the plan's list of GPUs, in this node's own outcome, into the path of a file.
pub(crate) fn apply(outcome: &mut Outcome) -> anyhow::Result<()> {
    let own = outcome.plan.as_mut().and_then(|plan| plan.nodes.first_mut());
    let Some(own) = own.filter(|own| !own.rails.is_empty()) else { return Ok(()) };
    let Some(wanted) = own.env.remove(NicGpus::VARIABLE) else {
        sweep();
        return Ok(());
    };
    let path = Text::from(store(&text(&wanted.parse()?)?)?.to_string_lossy());
    let changes = outcome.reasons.iter_mut().flat_map(|reasons| &mut reasons.variables);
    for change in changes.filter(|change| change.name == NicGpus::VARIABLE) {
        (change.name, change.value) = (VARIABLE.into(), Some(path.clone()));
        change.inherited = std::env::var(VARIABLE).ok().map(Text::from);
    }
    own.env.insert(VARIABLE.into(), path);
    Ok(())
}

pub(crate) fn text(wanted: &NicGpus) -> anyhow::Result<String> {
    railcheck_discover::topology_file(wanted)
        .map_err(|why| anyhow!("cannot make a topology file for NCCL: {why}"))
}

/// Jobs that need the same file share it. A container may run as another user, so all may read it.
pub(crate) fn store(text: &str) -> anyhow::Result<PathBuf> {
    let is_same = |path: &PathBuf| fs::read(path).is_ok_and(|own| own == text.as_bytes());
    if let Some(path) = sweep().into_iter().find(is_same) {
        return Ok(path);
    }
    let write = || {
        let mut file = tempfile::Builder::new().prefix(PREFIX).tempfile_in(TOPOLOGY_FOLDER)?;
        file.write_all(text.as_bytes())?;
        file.as_file().set_permissions(Permissions::from_mode(0o644))?;
        anyhow::Ok(file.keep()?.1)
    };
    write().with_context(|| format!("cannot write NCCL's topology file in {TOPOLOGY_FOLDER}"))
}

/// Removes this user's stale files, and gives the others.
fn sweep() -> Vec<PathBuf> {
    let entries = fs::read_dir(TOPOLOGY_FOLDER).into_iter().flatten().flatten();
    let own = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX));
    let kept = own.filter_map(|entry| {
        let file = entry.metadata().ok()?;
        if !file.is_file() || file.uid() != Uid::effective().as_raw() {
            return None;
        }
        let unread = SystemTime::now().duration_since(file.accessed().ok()?).unwrap_or_default();
        (unread < KEPT_UNREAD || fs::remove_file(entry.path()).is_err()).then(|| entry.path())
    });
    kept.collect()
}

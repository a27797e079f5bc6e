//! The error counters' history, kept in a file between runs.

use std::{fs, io::Write, os::unix::fs::PermissionsExt, path::Path, process};

use anyhow::{Context, Result, ensure};
use railcheck_health::CounterHistory;
use railcheck_model::Inventory;

use crate::{exit::Failure, files};

/// How every such file begins.
const BEGINNING: &str = r#"{"boot":"#;

/// Gives a note if the counters could not be judged. A user who may not write the file still
/// compares with root's last readings.
pub(super) fn mark_rising(node: &mut Inventory, path: &Path) -> Result<Option<String>, Failure> {
    let mut history = read(path).map_err(Failure::bad_input)?;
    let (boot, now) =
        railcheck_discover::boot_clock().context("cannot tell the time since boot")?;
    let had_readings = history.record(node, &boot, now);
    history.mark(node);
    Ok(match write(path, &history) {
        Err(error) => {
            Some(format!("cannot keep the error counters in {}: {error}", path.display()))
        }
        Ok(()) if had_readings => None,
        Ok(()) => Some("error counters are judged by their growth, from the next run on".into()),
    })
}

/// A damaged history starts again. Any other file is somebody's, and is not to be replaced.
fn read(path: &Path) -> Result<CounterHistory> {
    if !path.exists() {
        return Ok(CounterHistory::default());
    }
    ensure!(path.is_file(), "--counters-file {}: is not a plain file", path.display());
    files::read_small(path, |text| {
        let is_ours = text.starts_with(BEGINNING) || BEGINNING.starts_with(text);
        ensure!(is_ours, "is not a file of railcheck's counters; give --counters-file another");
        Ok(serde_json::from_str(text).unwrap_or_default())
    })
}

/// Whole or not at all, since two checks may run at once.
fn write(path: &Path, history: &CounterHistory) -> Result<()> {
    let draft = path.with_extension(format!("{}.new", process::id()));
    let file = fs::File::create_new(&draft)?;
    let written = serde_json::to_vec(history).map_err(Into::into);
    let written = written.and_then(|bytes| (&file).write_all(&bytes));
    // Whatever root's umask, or `health` would fail for everyone else.
    let written = written.and_then(|()| file.set_permissions(fs::Permissions::from_mode(0o644)));
    let replaced = written.and_then(|()| fs::rename(&draft, path));
    Ok(replaced.inspect_err(|_| drop(fs::remove_file(&draft)))?)
}

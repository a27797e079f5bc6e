//! Tells Node Feature Discovery and node-problem-detector.

use std::{
    fs::Permissions,
    io::Write,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use railcheck_health::Rails;

use crate::exit::{Exit, Failure};

const PREFIX: &str = "railcheck.feature.node.kubernetes.io";
/// A node that is no longer judged must not stay `healthy`.
const LABELS_LAST: Duration = Duration::from_secs(3600);

#[derive(clap::Args)]
#[command(next_help_heading = "Kubernetes")]
pub(super) struct KubernetesArgs {
    /// Write the node's labels to this file in Node Feature Discovery's features.d
    #[arg(long, value_name = "FILE")]
    feature_file: Option<PathBuf>,
    /// Be node-problem-detector's plugin: print one line, and exit 0 if healthy, 1 if sick, else 2
    #[arg(long, conflicts_with_all = ["format", "save"])]
    pub(super) node_problem_detector: bool,
}

impl KubernetesArgs {
    pub(super) fn label(&self, rails: impl FnOnce() -> Option<Rails>, healthy: bool) -> Result<()> {
        let Some(path) = &self.feature_file else { return Ok(()) };
        replace(path, &features(rails(), healthy))
            .with_context(|| format!("--feature-file {}", path.display()))
    }
}

/// To node-problem-detector, railcheck's own 1 would mean a sick node.
pub(super) fn as_plugin(result: Result<Exit, Failure>) -> Result<Exit, Failure> {
    match result {
        Ok(Exit::Refused) => Ok(Exit::Other),
        Ok(exit) => Ok(exit),
        Err(failure) => {
            // It shows only stdout.
            crate::output::print(&format!("{}\n", failure.message())).ok();
            Ok(Exit::BadInput)
        }
    }
}

fn features(rails: Option<Rails>, healthy: bool) -> String {
    let expiry = humantime::format_rfc3339_seconds(SystemTime::now() + LABELS_LAST);
    let (fabric, count) = rails.map_or(("none", 0), |rails| (rails.link.as_str(), rails.count));
    let mut text = format!(
        "# +expiry-time={expiry}\n{PREFIX}/healthy={healthy}\n{PREFIX}/fabric={fabric}\n{PREFIX}/rails={count}\n"
    );
    if let Some(rate) = rails.and_then(|rails| rails.rate) {
        // An affinity's Gt and Lt take only whole numbers.
        text += &format!("{PREFIX}/gbps={}\n", rate.mbps / 1000);
    }
    text
}

/// Node Feature Discovery passes over a name that begins with a dot, so it never reads half a file.
fn replace(path: &Path, text: &str) -> Result<()> {
    let mut draft = tempfile::Builder::new()
        .prefix(".")
        .permissions(Permissions::from_mode(0o644))
        .tempfile_in(path.parent().context("is no file's name")?)?;
    draft.write_all(text.as_bytes())?;
    Ok(draft.persist(path).map(drop)?)
}

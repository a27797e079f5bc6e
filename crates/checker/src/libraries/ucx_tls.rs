//! `UCX_TLS`.

use railcheck_model::{Text, Version};

use super::{admits, list, ucx};
use crate::{Checked, Node, require};

const VERBS: [&str; 5] = ["rc_verbs", "rc_mlx5", "ud_verbs", "ud_mlx5", "dc_mlx5"];
const IN_EVERY_BUILD: [&str; 4] = ["self", "tcp", "posix", "sysv"];

pub(super) fn is_verbs(transport: &str) -> bool {
    VERBS.contains(&transport)
}

/// Whether an entry of the list, which may be an alias, stands for a transport.
fn names(entry: &str, transport: &str) -> bool {
    let family = transport.split('_').next().unwrap_or(transport);
    match entry {
        "all" => true,
        "ib" => is_verbs(transport),
        "rc" | "ud" | "dc" | "rocm" | "ze" => family == entry,
        "rc_v" | "ud_v" => entry.starts_with(family) && transport.ends_with("_verbs"),
        "rc_x" | "ud_x" | "dc_x" => entry.starts_with(family) && transport.ends_with("_mlx5"),
        "sm" | "shm" => ["posix", "sysv", "xpmem", "knem", "cma"].contains(&transport),
        "mm" => ["posix", "sysv", "xpmem"].contains(&transport),
        "cuda" => family == "cuda" || transport == "gdr_copy",
        _ => entry.trim_start_matches('\\') == transport,
    }
}

/// Without a list from the build itself, all that it may have.
fn built(node: Node<'_>) -> Vec<&str> {
    match &node.inventory.context.ucx {
        Some(ucx) if !ucx.transports.is_empty() => {
            ucx.transports.iter().map(Text::as_str).collect()
        }
        Some(ucx) if !ucx.verbs => IN_EVERY_BUILD.into(),
        _ => IN_EVERY_BUILD.into_iter().chain(VERBS).collect(),
    }
}

pub(crate) fn enabled(node: Node<'_>) -> Checked<Vec<&str>> {
    let mut transports = built(node);
    let Some(value) = node.setting("UCX_TLS") else { return Ok(transports) };
    let version = ucx::version(node);
    let is_understood = !value.starts_with('^') || version >= Version(1, 11, 0);
    require!(is_understood, "UCX {version} does not understand the ^ in UCX_TLS={value}");
    let is_left = |transport: &&str| admits(value, |entry| names(entry, transport));
    if node.planned_value("UCX_TLS").is_some() {
        let mut gpu = transports.iter().filter(|it| ["cuda_copy", "rocm_copy"].contains(it));
        require!(gpu.all(is_left), "UCX_TLS={value} turns off GPU memory");
    }
    transports.retain(is_left);
    require!(!transports.is_empty(), "UCX_TLS={value} leaves no transport");
    Ok(transports)
}

/// Whether RC lacks the UD that sets up its connections. The aliases bring it along.
pub(super) fn has_bare_rc(node: Node<'_>, enabled: &[&str]) -> bool {
    let (denies, mut entries) = list(node.setting("UCX_TLS").unwrap_or("all"));
    !denies
        && !entries.any(|entry| ["all", "ib", "rc", "rc_v", "rc_x"].contains(&entry))
        && enabled.iter().all(|it| !is_verbs(it) || it.starts_with("rc_"))
}

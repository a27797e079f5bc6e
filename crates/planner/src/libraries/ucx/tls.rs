//! `UCX_TLS`: left alone where it works, and never made to name what a build lacks or to lose
//! shared memory or GPU memory.

use itertools::Itertools;
use railcheck_model::{Code, Inventory, Library, Severity, Version};

use crate::{
    fabric::Rail,
    libraries::{
        Settings,
        settings::{negation, raw},
    },
    note::Note,
    tally,
};

pub(super) const TLS: &str = "UCX_TLS";
const HAS_DENY_LISTS_SINCE: Version = Version(1, 11, 0);
/// ConnectX-3 and ConnectX-3 Pro.
const CARDS_WITHOUT_DC: [&str; 2] = ["15b3:1003", "15b3:1007"];

const RC: &[&str] = &["rc_verbs", "rc_mlx5"];
const UD: &[&str] = &["ud_verbs", "ud_mlx5"];
const DC: &[&str] = &["dc_mlx5"];
const VERBS: &[&str] = &["rc_verbs", "rc_mlx5", "ud_verbs", "ud_mlx5", "dc_mlx5"];
const SHARED: &[&str] = &["posix", "sysv", "cma", "xpmem", "knem"];
const ALIASES: [(&str, &[&str]); 16] = [
    ("ib", VERBS),
    ("rc", RC),
    ("rc_v", &["rc_verbs"]),
    ("rc_x", &["rc_mlx5"]),
    ("ud", UD),
    ("ud_v", &["ud_verbs"]),
    ("ud_x", &["ud_mlx5"]),
    ("dc", DC),
    ("dc_x", DC),
    ("sm", SHARED),
    ("shm", SHARED),
    ("mm", &["posix", "sysv", "xpmem"]),
    ("cuda", &["cuda_copy", "cuda_ipc", "gdr_copy"]),
    ("rocm", &["rocm_copy", "rocm_ipc", "rocm_gdr"]),
    ("ze", &["ze_copy", "ze_ipc"]),
    ("ugni", &["ugni_smsg", "ugni_udt", "ugni_rdma"]),
];
/// An allow list without these makes UCX take GPU pointers for host memory.
const GPU_MEMORY: [(&str, &str); 3] =
    [("cuda", "cuda_copy"), ("rocm", "rocm_copy"), ("ze", "ze_copy")];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    Tcp,
    Verbs,
    VerbsWithoutDc,
}

fn stands_for(name: &str, transport: &str) -> bool {
    let name = name.split(':').next().unwrap_or(name);
    ALIASES
        .iter()
        .find(|it| it.0 == name)
        .map_or(name.trim_start_matches('\\') == transport, |it| it.1.contains(&transport))
}

fn admits(value: &str, transport: &str) -> bool {
    let (is_denial, names) = negation(value);
    value == "all" || names.split(',').any(|it| stands_for(it, transport)) != is_denial
}

fn value(node: &Inventory) -> &str {
    raw(node, TLS).unwrap_or("all")
}

/// The transports that the node's UCX offers, if that is known.
fn offered(node: &Inventory) -> Option<impl Iterator<Item = &str> + Clone> {
    node.context
        .ucx
        .as_ref()
        .filter(|it| !it.transports.is_empty())
        .map(|it| it.transports.iter().map(|it| it.as_str()))
}

fn may_offer(node: &Inventory, transport: &str) -> bool {
    let is_ruled_out =
        VERBS.contains(&transport) && node.context.ucx.as_ref().is_some_and(|it| !it.verbs);
    !is_ruled_out && offered(node).is_none_or(|mut it| it.contains(&transport))
}

fn gets(node: &Inventory, value: &str, transports: &[&str]) -> bool {
    transports.iter().any(|it| may_offer(node, it) && admits(value, it))
}

pub(super) fn has_verbs(node: &Inventory) -> bool {
    gets(node, "all", VERBS)
}

/// A blank or misspelt value is a mistake, not a choice of TCP.
pub(super) fn allows_verbs(node: &Inventory) -> bool {
    VERBS.iter().any(|it| admits(value(node), it)) || !allows_tcp(node)
}

pub(super) fn allows_tcp(node: &Inventory) -> bool {
    admits(value(node), "tcp")
}

pub(super) fn names_verbs(node: &Inventory) -> bool {
    value(node) != "all"
        && !value(node).starts_with('^')
        && VERBS.iter().any(|it| admits(value(node), it))
}

/// Peers must all use dc or all do without, and Intel MPI fails without it unless it is given a list.
pub(super) fn settle_dc(settings: &mut Settings, rails: &[Rail]) {
    let job = settings.job;
    let has_dc = |node: usize| {
        let is_old = |rail: &Rail| {
            rail[node].device.pci_id.as_ref().is_some_and(|it| {
                CARDS_WITHOUT_DC.contains(&it.as_str()) || !it.starts_with("15b3")
            })
        };
        gets(job.nodes[node], "all", DC)
            && (offered(job.nodes[node]).is_some() || !rails.iter().any(is_old))
    };
    let uses_dc = |node: usize| {
        has_dc(node) && (admits(value(job.nodes[node]), DC[0]) || !allows_verbs(job.nodes[node]))
    };
    let odd = tally::odd_ones(job.all().map(|node| (node, has_dc(node))));
    if !odd.is_empty() && job.all().any(uses_dc) {
        let message = format!(
            "UCX's dc transport is not on every node ({} out), so all do without it",
            job.who(&odd).verb("stands", "stand")
        );
        let note = Note::warning(
            Code::LibraryMismatch,
            odd,
            message,
            "keep a job to one generation of card and one UCX build",
        );
        settings.notes.push(
            note.seen_on_all(job, |node| if has_dc(node) { "has dc" } else { "has no dc" }.into()),
        );
    }
    let need = if job.all().all(uses_dc) { Need::Verbs } else { Need::VerbsWithoutDc };
    let needs_list = job.libraries.contains(&Library::IntelMpi) && !job.all().all(has_dc);
    settle(settings, need, needs_list);
}

pub(super) fn settle(settings: &mut Settings, need: Need, needs_list: bool) {
    let job = settings.job;
    let can_deny = super::releases(job).all_since(HAS_DENY_LISTS_SINCE);
    let is_too_old = super::releases(job).some_before(HAS_DENY_LISTS_SINCE);
    let families = |node: &&Inventory| [RC, UD].map(|it| gets(node, value(node), it));
    let are_alike = job.nodes.iter().map(families).all_equal();
    for (at, node) in job.nodes.iter().enumerate() {
        let value = value(node);
        let is_list = value != "all" && !value.starts_with('^');
        let works = match need {
            Need::Tcp => admits(value, "tcp"),
            Need::Verbs | Need::VerbsWithoutDc => gets(node, value, VERBS),
        } && !(value.starts_with('^') && is_too_old);
        let has_stray_dc = need == Need::VerbsWithoutDc && gets(node, value, DC);

        let (mended, severity) = if is_list {
            mend_list(node, value, need, are_alike)
        } else if works && !has_stray_dc && !needs_list {
            continue;
        } else if works && can_deny && !needs_list {
            (if value == "all" { "^dc".into() } else { format!("{value},dc") }, Severity::Info)
        } else {
            let kept = ["rc", "ud", "dc", "tcp"].into_iter().filter(|it| {
                !works
                    || ALIASES
                        .iter()
                        .find(|alias| alias.0 == *it)
                        .is_none_or(|alias| gets(node, value, alias.1))
            });
            (
                mend_list(node, &kept.format(",").to_string(), need, true).0,
                if works { Severity::Info } else { Severity::Warning },
            )
        };
        if mended != value {
            settings.set_at(severity, at, TLS, mended);
        }
    }
}

/// An allow list cut to what the build has and completed with what the job needs, and how grave
/// the change is. `are_alike`: the nodes' lists agree on rc and ud.
fn mend_list(node: &Inventory, value: &str, need: Need, are_alike: bool) -> (String, Severity) {
    let exists = |name: &&str| {
        let is_verbs = VERBS.iter().any(|it| stands_for(name, it));
        let is_known = offered(node).is_none_or(|mut it| it.any(|it| stands_for(name, it)));
        let is_word = !name.is_empty()
            && name.bytes().all(|it| it.is_ascii_alphanumeric() || b"_:\\".contains(&it));
        matches!(*name, "cuda" | "rocm") || is_word && is_known && (!is_verbs || has_verbs(node))
    };
    let mut names = value.split(',').filter(exists).collect_vec();
    let mut severity = Severity::Info;
    if need == Need::VerbsWithoutDc && may_offer(node, DC[0]) {
        let split = |name| if name == "ib" { vec!["rc", "ud"] } else { vec![name] };
        names = names.into_iter().flat_map(split).filter(|it| !stands_for(it, DC[0])).collect();
    }
    let mut add =
        |names: &mut Vec<&str>, name: &'static str, transports: &[&str], gravity: Severity| {
            if gets(node, "all", transports) && !gets(node, &names.join(","), transports) {
                names.push(name);
                severity = severity.min(gravity);
            }
        };
    if need == Need::Tcp {
        add(&mut names, "tcp", &["tcp"], Severity::Warning);
    } else {
        if !are_alike || !gets(node, &names.join(","), VERBS) {
            add(&mut names, "rc", RC, Severity::Warning);
        }
        if need == Need::Verbs {
            add(&mut names, "dc", DC, Severity::Warning);
        }
        // Unlike the aliases, a bare rc transport brings nothing along to set up connections.
        if names.iter().any(|it| RC.contains(it)) {
            add(&mut names, "ud", UD, Severity::Warning);
        }
    }
    add(&mut names, "sm", &SHARED[..1], Severity::Info);
    add(&mut names, "self", &["self"], Severity::Info);
    for (name, transport) in GPU_MEMORY {
        // Where the build is unknown, naming one that it lacks only warns.
        match offered(node) {
            Some(_) => add(&mut names, name, &[transport], Severity::Warning),
            None if name == "cuda" && raw(node, TLS) != Some(value) => {
                add(&mut names, name, &[transport], Severity::Info)
            }
            None => {}
        }
    }
    (names.into_iter().unique().join(","), severity)
}

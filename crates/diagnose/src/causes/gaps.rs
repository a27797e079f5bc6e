//! What a log leaves open, when it shows no cause.

use itertools::Itertools;
use railcheck_model::hostlist;

use super::errors::{owners, quote};
use crate::log::{
    facts::{Error, Fact},
    hosts::{Host, Hosts},
};

pub(super) const RERUN: &str = "export NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=INIT,BOOTSTRAP,ENV,NET \
    UCX_LOG_LEVEL=info FI_LOG_LEVEL=info I_MPI_DEBUG=1";

fn list<'a>(hosts: impl Iterator<Item = &'a Host>) -> Option<String> {
    let names = hosts.map(|host| host.name.as_str()).collect_vec();
    (!names.is_empty()).then(|| hostlist::brief(names))
}

fn shows_nccl(hosts: &Hosts) -> bool {
    hosts.named().iter().any(|host| !host.networks().is_empty())
}

/// Whether some library says which transport it took, as they do when told to log more.
pub(super) fn shows_choices(hosts: &Hosts) -> bool {
    let mut facts = hosts.all.iter().flat_map(Host::facts);
    shows_nccl(hosts) || facts.any(|fact| matches!(fact, Fact::Lane(..) | Fact::Provider(_)))
}

/// Errors that follow from a fault elsewhere, or do not give their cause.
pub(super) fn bare_errors(hosts: &Hosts) -> Vec<String> {
    let errors =
        || hosts.all.iter().flat_map(|host| host.errors.iter().map(move |own| (host, own)));
    let example = |test: fn(Error) -> bool| {
        let mut found = errors().filter(|(_, logged)| test(logged.error)).peekable();
        found.peek()?;
        let quote = found.find_map(|(host, logged)| quote(host, logged));
        Some(quote.map(|quote| format!(" ({})", quote.trim_end_matches('.'))).unwrap_or_default())
    };
    let left = example(|error| matches!(error, Error::PeerLeft(_))).map(|example| {
        let owners = owners(hosts);
        let peers = errors().filter_map(|(_, logged)| match logged.error {
            Error::PeerLeft(address) => owners.get(&address?)?.iter().exactly_one().ok().copied(),
            _ => None,
        });
        let first = peers.filter(|peer| peer.errors.is_empty()).unique_by(|peer| &peer.name);
        let whose = list(first).unwrap_or_else(|| "the peer".into());
        format!(
            "a peer closed its connection{example}. That is what every other rank says when one \
             has ended, for whatever reason. Read the end of the output of {whose}."
        )
    });
    let failed = example(|error| matches!(error, Error::Unexplained | Error::AddressTable));
    let failed = failed.map(|example| {
        format!(
            "a library failed or timed out without saying why{example}. A rank that is slow, has \
             ended or calls another collective does this too."
        )
    });
    left.into_iter().chain(failed).collect()
}

/// Why the log does not show that NCCL started on every host.
pub(super) fn start_up(hosts: &Hosts) -> Vec<String> {
    if !shows_choices(hosts) {
        let advice = "the input does not say what the libraries chose, or that a job started. Run the job \
            again with the variables below, and give the output of all its hosts.";
        return vec![advice.into()];
    }
    if !shows_nccl(hosts) {
        let advice = "UCX and MPI do not log that their start-up has finished. A path that drops \
            packets can stall them with no error, and only a probe shows that.";
        return vec![advice.into()];
    }
    let named = hosts.named();
    let mut open = Vec::new();
    let size = named.iter().filter_map(Host::job_size).max().unwrap_or(0);
    let ranks = named.iter().map(|host| host.largest.0).max().unwrap_or(0);
    let largest = named.iter().filter(|host| host.largest.0 == ranks);
    let begun: u64 = largest.map(|host| host.largest.1).sum();
    if named.len() < size as usize {
        open.push(format!(
            "the job has {size} hosts, and the input holds lines of {}. Give the logs of all.",
            named.len()
        ));
    } else if begun < ranks.into() && size <= 1 {
        open.push(format!(
            "the input shows {begun} of the job's {ranks} ranks starting NCCL. Give the logs of \
             all. If these are all, the rest never got that far, and the others wait for them."
        ));
    }
    let unfinished = named.iter().filter(|host| !host.has_started());
    open.extend(list(unfinished).map(|hosts| {
        format!(
            "the log does not show NCCL's start-up finishing on {hosts}. A path that drops packets \
             can stall it with no error, and only a probe shows that."
        )
    }));
    open
}

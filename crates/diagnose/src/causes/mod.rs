//! From what was read to the likely causes.

mod choices;
mod differences;
mod errors;
mod gaps;
mod suspect;
mod wording;

use itertools::Itertools;
use railcheck_model::{Code, Conclusion, Diagnosis, FORMAT, HostChoices, Severity, hostlist};

use self::suspect::Suspect;
use crate::{
    lines::LONGEST_LINE,
    log::hosts::{Hosts, MOST_HOSTS},
    pasted::Pasted,
};

/// The most hosts in the suggested command.
const HOSTS_TO_CHECK: usize = 8;

pub(crate) fn diagnose(
    log: &Hosts,
    pasted: &Pasted,
    silent_files: &[String],
    cut_lines: u64,
) -> Diagnosis {
    let pasted = pasted.judge();
    let logged = log.named().iter().map(choices::of).collect_vec();
    let mut differences = differences::suspects(log);
    differences.extend(pasted.findings.into_iter().map(Suspect::from));
    if differences.iter().all(|known| known.code() != Code::RailsCrossed) {
        differences.extend(differences::crossed(&logged).or(differences::crossed(&pasted.hosts)));
    }
    let suspects = combine(errors::suspects(log), differences);

    // A job's script may print one host's ports, which says nothing against a healthy log.
    let is_mainly_log = !logged.is_empty() || pasted.hosts.is_empty() || log.has_error(|_| true);
    let is_aside = (gaps::shows_choices(log) || log.has_error(|_| true)) && pasted.hosts.len() < 2;
    let mut unknown = if is_aside { Vec::new() } else { pasted.unknown };
    let mut notes = pasted.notes;
    if suspects.iter().all(|suspect| suspect.cause.finding.severity != Severity::Error) {
        unknown.extend(gaps::bare_errors(log));
    }
    if suspects.is_empty() && is_mainly_log {
        unknown.extend(gaps::start_up(log));
    }
    if log.is_partial {
        unknown.push(format!(
            "the input holds more than the limit of {MOST_HOSTS} hosts, or more choices than are \
             kept, so some were not compared. Give fewer logs at once."
        ));
    }
    if !silent_files.is_empty() {
        let more = silent_files.len().saturating_sub(3);
        let more = if more > 0 { format!(" and {more} more") } else { String::new() };
        let files = silent_files.iter().take(3).join(", ");
        let list = if is_mainly_log { &mut notes } else { &mut unknown };
        list.push(format!("nothing that railcheck knows was found in {files}{more}."));
    }
    if cut_lines > 0 {
        let kib = LONGEST_LINE >> 10;
        notes.push(format!(
            "of lines over {kib} KiB, only the end was read. There were {cut_lines}."
        ));
    }
    let HostChoices { versions, transports, .. } = choices::of(log.unnamed());
    if !versions.is_empty() || !transports.is_empty() {
        let seen = versions.iter().chain(&transports).join(", ");
        notes.push(format!("lines that name no host show {seen}."));
    }

    let conclusion = match (suspects.is_empty(), unknown.is_empty()) {
        (false, _) => Conclusion::Fault,
        (_, false) => Conclusion::Unclear,
        _ => Conclusion::NoFaultSeen,
    };
    if conclusion == Conclusion::NoFaultSeen {
        let limit = "nothing was probed. A firewall or a switch that drops packets may leave no \
            trace here.";
        notes.push(limit.into());
    }
    let hosts = if is_aside { logged } else { merge(logged, pasted.hosts) };
    let next = match suspects.first() {
        None if is_mainly_log && !gaps::shows_choices(log) => gaps::RERUN.into(),
        first => next_command(first, &hosts),
    };
    let findings = suspects.into_iter().map(|suspect| suspect.cause).collect();
    Diagnosis { format: FORMAT, conclusion, findings, unknown, notes, next: Some(next), hosts }
}

/// Of one message, with no job around it.
pub(crate) fn explain(log: &Hosts) -> Diagnosis {
    let findings = combine(errors::suspects(log), Vec::new()).into_iter().map(|own| own.cause);
    let findings = findings.collect_vec();
    let (conclusion, unknown) = match findings.is_empty() {
        true => (Conclusion::Unclear, gaps::bare_errors(log)),
        false => (Conclusion::Fault, Vec::new()),
    };
    let (notes, hosts) = Default::default();
    Diagnosis { format: FORMAT, conclusion, findings, unknown, notes, next: None, hosts }
}

/// Where a difference between the hosts accounts for an error, they make one finding.
fn combine(errors: Vec<Suspect>, mut differences: Vec<Suspect>) -> Vec<Suspect> {
    let mut rest = Vec::new();
    for error in without_echoes(errors) {
        let same = differences.iter().position(|own| own.code() == error.code());
        let other = || differences.iter().position(|own| error.is_explained_by(own.code()));
        let Some(place) = same.or_else(other) else {
            rest.push(error);
            continue;
        };
        let cause = &mut differences[place].cause;
        // Jobs survive these two, so the path itself may be at fault.
        if matches!(cause.finding.code, Code::RailMissing | Code::MtuMismatch)
            && error.is_explained_by(Code::ProbeFailed)
        {
            cause.could_also_be = vec![Code::ProbeFailed];
        }
        cause.finding.severity = cause.finding.severity.min(error.cause.finding.severity);
        cause.finding.evidence.extend(error.cause.finding.evidence.into_iter().take(1));
    }
    differences.extend(rest);
    differences.sort_by_key(|own| {
        (own.cause.finding.severity, own.may_be_echo(), own.cause.could_also_be.len())
    });
    differences
}

/// A rank that a sure fault has ended then refuses its peers, which is no second fault.
fn without_echoes(mut errors: Vec<Suspect>) -> Vec<Suspect> {
    let sure = errors.iter().filter(|own| own.is_sure()).map(Suspect::code).collect_vec();
    errors.retain(|own| !(own.may_be_echo() && sure.iter().any(|&code| own.is_explained_by(code))));
    errors
}

/// What a job chose says more than what its host has.
fn merge(mut hosts: Vec<HostChoices>, pasted: Vec<HostChoices>) -> Vec<HostChoices> {
    hosts.extend(pasted);
    hosts.sort_by(|a, b| hostlist::compare(&a.name, &b.name));
    hosts.dedup_by(|pasted, logged| {
        let is_same = pasted.name == logged.name;
        if is_same && logged.devices.is_empty() {
            logged.devices = std::mem::take(&mut pasted.devices);
        }
        is_same
    });
    hosts
}

fn next_command(first: Option<&Suspect>, hosts: &[HostChoices]) -> String {
    let blamed = first.map(|suspect| suspect.cause.finding.nodes.as_slice()).unwrap_or_default();
    if let Some(command) = first.and_then(|suspect| suspect.next) {
        let place = blamed.first().map_or("each host", |name| name);
        return format!("{command}  # on {place}, in the job's environment");
    }
    let few_blamed = blamed.iter().take(HOSTS_TO_CHECK / 2);
    let names = few_blamed.chain(hosts.iter().map(|host| &host.name)).unique().take(HOSTS_TO_CHECK);
    let names = names.sorted_by(|a, b| hostlist::compare(a, b)).collect_vec();
    let list = match names[..] {
        [] => "HOST1,HOST2".into(),
        [only] => format!("{only},ANOTHER_HOST"),
        _ => names.iter().join(","),
    };
    format!("railcheck check --ssh {list}")
}

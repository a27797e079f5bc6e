//! Makes findings of the planner's causes.

mod evidence;
mod libraries;
mod networks;
mod pods;
mod ports;
mod probes;

use std::fmt;

use railcheck_model::{
    Basis, Cause, CauseKind, Decision, Finding, Grade, LibraryShare, Outcome, Pod, Policy, Text,
    TransportPolicy, hostlist,
};

use crate::phrase::{self, count};

/// The decision, in words.
pub fn outcome(decision: Decision) -> Outcome {
    let Decision { policy, nodes, pods, causes, mut alternative, plan, reasons, bandwidth } =
        decision;
    let findings =
        causes.iter().map(|(grade, cause)| finding(cause, grade, &policy, &nodes, &pods));
    let findings = findings.collect();
    if let Some(alternative) = &mut alternative {
        alternative.excludes_pods = !pods.is_empty();
    }
    Outcome { alternative, reasons, bandwidth, ..Outcome::new(policy, nodes.len(), findings, plan) }
}

/// A finding's message and its remedy.
type Sentences = (String, String);

fn say(message: String, remedy: impl Into<String>) -> Sentences {
    (message, remedy.into())
}

/// Some of the job's nodes, as the subject of a sentence.
struct Who {
    list: String,
    count: usize,
    others: usize,
}

impl Who {
    fn of(places: &[usize], names: &[Text]) -> Self {
        let list = hostlist::brief(places.iter().map(|&place| names[place].as_str()));
        Self { list, count: places.len(), others: names.len() - places.len() }
    }

    fn verb(&self, singular: &str, plural: &str) -> String {
        format!("{} {}", self.list, if self.count == 1 { singular } else { plural })
    }

    fn has(&self) -> String {
        self.verb("has", "have")
    }

    fn is(&self) -> String {
        self.verb("is", "are")
    }

    fn lacks(&self) -> String {
        self.verb("lacks", "lack")
    }
}

impl fmt::Display for Who {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.list)
    }
}

fn finding(cause: &Cause, grade: &Grade, policy: &Policy, names: &[Text], pods: &[Pod]) -> Finding {
    let (mut message, mut remedy) = sentences(cause, &Who::of(&cause.nodes, names), policy);
    if let (CauseKind::MissingPorts { .. }, Some(library)) = (&cause.kind, cause.library) {
        message = format!("for {}, {message}", phrase::library(library));
    }
    if !pods.is_empty() {
        (message, remedy) = pods::reword(cause, pods, (message, remedy));
    }
    if let Some(network) = &grade.crawls_on {
        let network = networks::name(network);
        remedy += &format!("; or pass --transport any to agree on TCP over {network}");
    }
    if grade.is_denied {
        remedy += "; without --deny, this would not stop the job";
    }
    Finding {
        code: cause.kind.code(),
        severity: grade.severity,
        nodes: cause.nodes.iter().map(|&place| names[place].clone()).collect(),
        more_nodes: 0,
        message,
        evidence: evidence::lines(cause, names),
        remedy: Some(remedy),
    }
}

fn sentences(cause: &Cause, who: &Who, policy: &Policy) -> Sentences {
    let library = cause.library.map_or("the job", phrase::library);
    match cause.kind {
        CauseKind::NoCommonNetwork { joined } => networks::none_in_common(who, joined, policy),
        CauseKind::OnlyLinkLocalNetwork => networks::only_link_local(),
        CauseKind::InterfacesUnknown => networks::unknown(who),
        CauseKind::InterfaceMtus { ref network, ref instead } => {
            networks::mtus(who, network, instead.as_ref())
        }
        CauseKind::Diverted { ref network, ref instead } => {
            networks::diverted(who, network, instead.as_ref())
        }
        CauseKind::OffFasterNetwork { rate, ref used } => networks::off_the_faster(who, rate, used),
        CauseKind::HostnameUnreachable => networks::hostname(who),

        CauseKind::MissingPorts { link, reason, is_cut_off, rails, usual } => {
            ports::missing(who, link, reason, (!is_cut_off).then_some((rails, usual)))
        }
        CauseKind::RdmaOnFewNodes { link } => ports::on_few_nodes(who, link),
        CauseKind::SlowPorts { rate } => ports::slow(who, rate),
        CauseKind::RailMtus { uneven, kept } => ports::mtus(who, uneven, kept),
        CauseKind::CrossedRails => ports::crossed(who),
        CauseKind::LinkLocalRails { .. } => ports::link_local(),
        CauseKind::ArpFlux => ports::arp_flux(who),
        CauseKind::PeerMemoryDiffers => ports::peer_memory(who),
        CauseKind::Switchless { is_ring, is_usable } => ports::switchless(who, is_ring, is_usable),

        CauseKind::LibraryLosesRails { reason, kept, of, .. } => {
            libraries::loses_rails(who, cause.library, reason, kept, of)
        }
        CauseKind::LibraryLacks(lack) => libraries::lacks(who, cause.library, lack),
        CauseKind::VersionsDiffer => libraries::versions_differ(who, cause.library),
        CauseKind::PluginsDiffer => libraries::plugins_differ(who),
        CauseKind::DcDiffers => libraries::dc_differs(who),
        CauseKind::SettingsDiffer { ref names, is_mended } => {
            libraries::settings_differ(who, names, is_mended)
        }
        CauseKind::Overridden { ref names, was_broken } => {
            libraries::overridden(who, names, was_broken)
        }
        CauseKind::VersionAssumed => libraries::version_assumed(who, library),
        CauseKind::PatchAssumed { name } => libraries::patch_assumed(who, library, name),
        CauseKind::LeftAlone => libraries::left_alone(library),
        CauseKind::Unmended(mismatch) => libraries::unmended(library, mismatch),

        CauseKind::InclusionMatchesNothing => {
            let selectors = itertools::join(&policy.include, ",");
            let message = format!("--include {selectors} matches nothing on any node");
            say(message, "take names or addresses from `railcheck inventory`")
        }
        CauseKind::DemandUnmet { gets, basis, has_faults } => {
            let subject = match cause.library {
                Some(_) => format!("{library} gets"),
                None if who.count + who.others == 1 => who.has(),
                None => "the nodes share".into(),
            };
            unmet(policy, &subject, gets, basis, has_faults)
        }

        CauseKind::ProbeFailed { is_rdma, failure } => probes::failed(who, is_rdma, failure),
        CauseKind::SlowPath { is_rdma, is_located } => probes::slow(who, is_rdma, is_located),
        CauseKind::Unmeasured => probes::unmeasured(who),
        CauseKind::Unproven { .. } => probes::unproven(who),
        CauseKind::SampledInsteadOfFull { most } => probes::sampled(who, most),
    }
}

fn unmet(
    policy: &Policy,
    subject: &str,
    gets: LibraryShare,
    basis: Basis,
    has_faults: bool,
) -> Sentences {
    let is_open = matches!(policy.transport, TransportPolicy::Auto | TransportPolicy::Any);
    let transport = (!is_open).then(|| format!("--transport {}", policy.transport));
    let rails = (policy.min_rails > 0).then(|| format!("--min-rails {}", policy.min_rails));
    let demand = itertools::join(transport.into_iter().chain(rails), " ");
    let gets = match gets.rails {
        0 => "only TCP".into(),
        rails => format!("{} of {}", count(rails, "rail"), gets.transport.title()),
    };
    let message = match basis {
        Basis::Guessed => format!("{demand} may not be met: as far as was seen, {subject} {gets}"),
        _ => format!("{demand} cannot be met: {subject} {gets}"),
    };
    match has_faults || basis == Basis::Guessed {
        true => say(message, "mend the faults below, or ask for less"),
        false => say(
            message,
            "choose other nodes, remove any setting that turns RDMA off, or ask for less",
        ),
    }
}

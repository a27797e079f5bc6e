//! How fast the plan's paths are. It starts once they are known to connect, and changes no plan.
//!
//! Each member of a network sends to the next by name, so that every port sends once and receives
//! once, mostly within its own switch. By default that load is a sample, which goes along with the
//! probes. With `--probe bandwidth` it is a stream.

mod blame;
mod findings;
mod network;
mod rounds;

use itertools::Itertools;
use railcheck_model::{
    Cause, ProbeMode,
    probe::{Probe, ProbeResult},
    speed::{Load, PortSpeed},
};

use self::{blame::Examination, network::Network};
use super::session::ProbeSession;
use crate::survey::Survey;

/// How many rounds slow pairs get, with the default probe and with `--probe bandwidth`.
const ROUNDS_TO_CONFIRM: usize = 10;
const ROUNDS_FOR_EACH_NETWORK: usize = 12;

pub(super) enum Speed {
    /// Rounds to be made one after another.
    Unknown(Vec<Vec<Probe>>),
    Known(Vec<Cause>, Vec<PortSpeed>),
}

/// Such a pass says nothing about whether paths connect.
pub(super) fn is_round_of_streams(pass: &[ProbeResult]) -> bool {
    let loads = pass.first().map(|result| result.probe.loads).unwrap_or_default();
    loads.iter().any(|load| matches!(load, Some(Load::Stream(_))))
}

pub(super) fn speed(session: &ProbeSession<'_>, survey: &Survey<'_>, rounds_made: usize) -> Speed {
    let is_thorough = session.mode == ProbeMode::Bandwidth;
    let networks = Network::all(session, survey);
    let examined = networks.iter().map(Examination::of).collect_vec();
    let most_rounds =
        if is_thorough { ROUNDS_FOR_EACH_NETWORK * networks.len() } else { ROUNDS_TO_CONFIRM };
    let wanted = examined
        .iter()
        .flat_map(|own| own.next_streams().into_iter().map(|stream| (own.network, stream)));
    let rounds = rounds::arrange(session, wanted, most_rounds.saturating_sub(rounds_made));
    if !rounds.is_empty() {
        return Speed::Unknown(rounds);
    }
    let mut causes = findings::slow_paths(session, survey, &examined);
    if !is_thorough {
        return Speed::Known(causes, Vec::new());
    }
    let table = findings::table(session, &examined);
    causes.extend(findings::unmeasured(survey, &table));
    Speed::Known(causes, table.into_iter().map(|(_, port)| port).collect())
}

//! The causes, and the table, that measurements come to.

use std::collections::BTreeSet;

use itertools::Itertools;
use railcheck_model::{
    Cause, CauseKind, PortFact, PortName, Seen,
    speed::{Measurement, PortSpeed},
};

use super::blame::{Examination, Side};
use crate::{
    causes::CauseBuilder,
    probing::{conclusion::name, session::ProbeSession},
    survey::Survey,
};

pub(super) fn slow_paths(
    session: &ProbeSession<'_>,
    survey: &Survey<'_>,
    examined: &[Examination<'_>],
) -> Vec<Cause> {
    let cause = |(is_rdma, is_located): (bool, bool)| {
        let (mut nodes, mut rows) = (BTreeSet::new(), Vec::new());
        for own in examined.iter().filter(|own| own.network.is_rdma == is_rdma) {
            let slow = match is_located {
                true => own.blamed.iter().map(|&side| (side, None)).collect_vec(),
                false => own
                    .slow_pairs()
                    .map(|(member, to)| (Side { member, sends: true }, Some(to)))
                    .collect(),
            };
            for (side, peer) in slow {
                let node = |member: usize| own.network.members[member].node;
                nodes.extend(peer.into_iter().chain([side.member]).map(node));
                rows.extend(
                    evidence(session, own, side, peer).map(|seen| (node(side.member), seen)),
                );
            }
        }
        let kind = CauseKind::SlowPath { is_rdma, is_located };
        let builder = CauseBuilder::of_nodes(survey, kind, nodes.into_iter().collect());
        (!rows.is_empty()).then(|| builder.seen_on_nodes(rows).finish())
    };
    [true, false].into_iter().cartesian_product([true, false]).filter_map(cause).collect()
}

/// The best of its bad streams.
fn evidence(
    session: &ProbeSession<'_>,
    examination: &Examination<'_>,
    side: Side,
    peer: Option<usize>,
) -> Option<Seen> {
    let end = |member: usize| session.record.end(examination.network.members[member].end);
    let streams =
        examination.bad_streams(side).filter(|trial| peer.is_none_or(|to| trial.pair.1 == to));
    let made = streams.filter_map(|trial| Some((trial.pair, trial.throughput()?)));
    let (pair, made) = made.max_by_key(|(_, made)| made.rate)?;
    let least = examination.network.least(pair).filter(|(least, _)| made.peak < *least);
    let fact = PortFact::Slow {
        sends: side.sends,
        peer: peer.map(|member| end(member).node.clone()),
        rate: made.rate,
        loss_percent: made.loss_percent(),
        expected: least.map(|(_, expected)| expected),
    };
    Some(Seen::Ports(vec![name(&end(side.member).endpoint)], fact))
}

/// Each port with its node's place.
pub(super) fn table(
    session: &ProbeSession<'_>,
    examined: &[Examination<'_>],
) -> Vec<(usize, PortSpeed)> {
    let mut table = Vec::new();
    for own in examined {
        let blamed = own.blamed.iter().map(|side| side.member);
        let slow: BTreeSet<_> =
            blamed.chain(own.slow_pairs().flat_map(<[usize; 2]>::from)).collect();
        for (place, member) in own.network.members.iter().enumerate() {
            let [send, receive] = [true, false].map(|sends| {
                let trials = || own.trials(Side { member: place, sends });
                let why = trials().filter_map(|trial| match trial.measured {
                    Measurement::NotMade(why) => Some(why.clone()),
                    Measurement::Made(_) => None,
                });
                let best = trials().filter_map(|trial| Some(trial.throughput()?.rate)).max();
                best.ok_or_else(|| why.last().unwrap_or("its probes did not pass".into()))
            });
            let end = session.record.end(member.end);
            let PortName(device, port) = name(&end.endpoint);
            let speed = PortSpeed {
                node: end.node.clone(),
                network: own.network.name.clone(),
                device,
                port: own.network.is_rdma.then_some(port),
                send: send.as_ref().ok().copied(),
                receive: receive.as_ref().ok().copied(),
                link: member.link,
                slow: slow.contains(&place),
                unmeasured: send.and(receive).err(),
            };
            table.push((member.node, speed));
        }
    }
    table
}

pub(super) fn unmeasured(survey: &Survey<'_>, table: &[(usize, PortSpeed)]) -> Option<Cause> {
    let row = |(node, speed): &(usize, PortSpeed)| {
        let port = PortName(speed.device.clone(), speed.port.unwrap_or(0));
        Some((*node, Seen::Ports(vec![port], PortFact::Unmeasured(speed.unmeasured.clone()?))))
    };
    let rows = table.iter().filter_map(row).collect_vec();
    let nodes = rows.iter().map(|(node, _)| *node).sorted_unstable().dedup().collect();
    let builder = CauseBuilder::of_nodes(survey, CauseKind::Unmeasured, nodes);
    (!rows.is_empty()).then(|| builder.seen_on_nodes(rows).finish())
}

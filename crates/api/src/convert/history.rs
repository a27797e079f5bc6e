use railcheck_model::{
    Invalid,
    probe::{End, Observation, Probe, ProbeResult},
    speed::{Load, Measurement},
};

use super::{Wire, field, required, same_fields, same_words, within};
use crate::{
    history::{ProbeLog, RoundKind, RoundQuery, RoundSummary},
    pb,
};

same_words!(RoundKind { Join, Check });
same_fields!(RoundSummary as pb::RoundSummary {
    principal, job, kind, round, decided_at = decided_at_ms, verdict, node_count, transport, codes,
    nodes
});
same_fields!(RoundQuery as pb::GetRoundRequest { job, round, principal, with_inventories, with_probes }
    then |query: RoundQuery| super::protocol::validate_job(&query.job).map(|()| query));
same_fields!(ProbeLog as pb::ProbeLog { passes });

impl Wire<pb::ProbePass> for Vec<ProbeResult> {
    fn write(&self) -> pb::ProbePass {
        pb::ProbePass { paths: self.iter().map(Wire::write).collect() }
    }

    fn read(wire: pb::ProbePass) -> Result<Self, Invalid> {
        field("paths", wire.paths)
    }
}

impl Wire<pb::ProbedPath> for ProbeResult {
    fn write(&self) -> pb::ProbedPath {
        let [first, second] = [0, 1].map(|side| {
            let End { node, endpoint } = self.probe.ends[side].clone();
            Some(pb::ProbedEnd {
                node: node.into(),
                end: Some((0, endpoint).write()),
                seen: Some((0, self.seen[side].clone()).write()),
                load: self.probe.loads[side].write(),
                measured: self.measured[side].write(),
            })
        });
        pb::ProbedPath { first, second }
    }

    fn read(wire: pb::ProbedPath) -> Result<Self, Invalid> {
        let side =
            |name, wire| read_side(required(name, wire)?).map_err(|inner| within(name, inner));
        let (first, second) = (side("first", wire.first)?, side("second", wire.second)?);
        Ok(Self {
            probe: Probe { ends: [first.0, second.0], loads: [first.1, second.1] },
            seen: [first.2, second.2],
            measured: [first.3, second.3],
        })
    }
}

fn read_side(
    wire: pb::ProbedEnd,
) -> Result<(End, Option<Load>, Observation, Option<Measurement>), Invalid> {
    let (_, endpoint) = field("end", required("end", wire.end)?)?;
    let (_, seen) = field("seen", required("seen", wire.seen)?)?;
    let end = End { node: wire.node.into(), endpoint };
    Ok((end, field("load", wire.load)?, seen, field("measured", wire.measured)?))
}

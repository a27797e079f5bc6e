use railcheck_model::{
    Invalid,
    probe::{End, Observation, Probe, ProbeResult},
};

use super::{Wire, field, present, required, same_fields, same_words};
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
        let [first, second] =
            [0, 1].map(|side| (self.probe.ends[side].clone(), self.seen[side].clone()).write());
        pb::ProbedPath { first, second }
    }

    fn read(wire: pb::ProbedPath) -> Result<Self, Invalid> {
        let (first, second): ((End, Observation), (End, Observation)) =
            (field("first", wire.first)?, field("second", wire.second)?);
        Ok(Self { probe: Probe { ends: [first.0, second.0] }, seen: [first.1, second.1] })
    }
}

impl Wire<pb::ProbedEnd> for (End, Observation) {
    fn write(&self) -> pb::ProbedEnd {
        let (End { node, endpoint }, seen) = self.clone();
        let (end, seen) = (Some((0, endpoint).write()), Some((0, seen).write()));
        pb::ProbedEnd { node: node.into(), end, seen }
    }

    fn read(wire: pb::ProbedEnd) -> Result<Self, Invalid> {
        let (_, endpoint) = field("end", required("end", wire.end)?)?;
        let (_, seen) = field("seen", required("seen", wire.seen)?)?;
        Ok((End { node: wire.node.into(), endpoint }, seen))
    }
}

present!((End, Observation) as pb::ProbedEnd);

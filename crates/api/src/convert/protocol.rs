use std::time::Duration;

use railcheck_model::{Invalid, Outcome, limits::NODES, variables};

use super::{Wire, empty_if_absent, field, invalid, present, required, same_fields, within};
use crate::{
    pb::{self, attend_request, attend_response, join_request, join_response},
    protocol::{
        Abilities, Check, FromAgent, FromMember, Hello, JOIN_TIMEOUT, Joining, Lease, NodeVerdict,
        PROBE_TIMEOUT, Progress, Publication, RouteToHead, ToAgent, ToMember, check_timeout,
        limits,
    },
};

fn ensure(holds: bool, name: &str, cause: impl FnOnce() -> String) -> Result<(), Invalid> {
    if holds { Ok(()) } else { Err(within(name, invalid(cause()))) }
}

pub fn validate_job(job: &str) -> Result<(), Invalid> {
    let most = limits::JOB_ID_BYTES;
    ensure((1..=most).contains(&job.len()), "job", || format!("must have 1 to {most} bytes"))?;
    ensure(!job.contains(char::is_control), "job", || "holds a control character".into())
}

fn time(name: &str, given: Duration, usual: Duration, most: Duration) -> Result<Duration, Invalid> {
    ensure(given <= most, name, || format!("is over the limit of {} s", most.as_secs()))?;
    Ok(if given.is_zero() { usual } else { given })
}

fn probe_timeout(given: Duration) -> Result<Duration, Invalid> {
    time("probe_timeout_ms", given, PROBE_TIMEOUT, limits::PROBE_TIMEOUT)
}

same_fields!(Check as pb::CheckRequest {
    nodes, policy, job, nonce, timeout = timeout_ms, probe_timeout = probe_timeout_ms
} then finish_check);

fn finish_check(check: Check) -> Result<Check, Invalid> {
    check.job.as_deref().map_or(Ok(()), validate_job)?;
    Ok(Check {
        timeout: time("timeout_ms", check.timeout, check_timeout(&check.policy), limits::TIMEOUT)?,
        probe_timeout: probe_timeout(check.probe_timeout)?,
        ..check
    })
}

same_fields!(Joining as pb::Joining {
    job, nonce, round, node_count, node_rank, world_size, local_size, nodes, policy, report_only,
    timeout = timeout_ms, probe_timeout = probe_timeout_ms, inventory,
    inventory_age = inventory_age_ms, abilities, origin, machine, waits_elsewhere, is_head,
    route_to_head, most_nodes, command,
} and { runs_under: None } then finish_joining);
same_fields!(RouteToHead as pb::RouteToHead { source, head });

fn finish_joining(join: Joining) -> Result<Joining, Invalid> {
    validate_job(&join.job)?;
    let has_size = join.node_count.or(join.world_size.and(join.local_size)).is_some();
    ensure(has_size, "node_count", || "is needed, or else world_size and local_size".into())?;
    let count = join.node_count.unwrap_or(NODES as u32);
    ensure(count as usize <= NODES, "node_count", || format!("is over the limit of {NODES}"))?;
    let has_place = join.node_rank.is_none_or(|rank| rank < count);
    ensure(has_place, "node_rank", || format!("must be below {count}"))?;
    let can_grow =
        join.most_nodes.is_none_or(|most| join.node_count.is_some_and(|least| least <= most));
    ensure(can_grow, "most_nodes", || "needs a node_count that is no larger".into())?;
    let most = limits::ORIGINS;
    ensure(join.origin.len() <= most, "origin", || format!("has over {most} entries"))?;
    Ok(Joining {
        timeout: time("timeout_ms", join.timeout, JOIN_TIMEOUT, limits::TIMEOUT)?,
        probe_timeout: probe_timeout(join.probe_timeout)?,
        ..join
    })
}

fn read_running(wire: pb::Running) -> Result<Joining, Invalid> {
    let joining: Joining = field("join", required("join", wire.join)?)?;
    let outcome: Outcome = field("outcome", wire.outcome)?;
    let nodes = outcome.plan.as_ref().map(|plan| &plan.nodes[..]);
    let is_own = matches!(nodes, Some([own]) if own.name == joining.inventory.node);
    ensure(is_own, "outcome", || "must hold the plan of this node alone".into())?;
    Ok(Joining { runs_under: Some(outcome.into()), ..joining })
}

const PROBES: [i32; 2] = [pb::ProbeKind::Tcp as i32, pb::ProbeKind::Rdma as i32];

impl Wire<pb::Abilities> for Abilities {
    fn write(&self) -> pb::Abilities {
        pb::Abilities {
            version: self.version.write(),
            variables: self.variables().map(Into::into).collect(),
            probes: if self.probes { PROBES.into() } else { Vec::new() },
            saved: self.saved,
            refreshes: self.refreshes,
        }
    }

    fn read(mut wire: pb::Abilities) -> Result<Self, Invalid> {
        wire.variables.sort_unstable();
        let listed = &wire.variables;
        let is_lacking = |name: &&str| {
            !listed.is_empty()
                && listed.binary_search_by(|variable| variable.as_str().cmp(name)).is_err()
        };
        Ok(Self {
            version: wire.version.chars().take(64).collect(),
            lacks_variables: variables::settable().filter(is_lacking).collect(),
            probes: !wire.saved && PROBES.iter().all(|kind| wire.probes.contains(kind)),
            saved: wire.saved,
            refreshes: !wire.saved && wire.refreshes,
        })
    }
}

empty_if_absent!(Abilities);
same_fields!(Hello as pb::Hello { instance, inventory, abilities });
same_fields!(Publication as pb::Publication { inventory, digest });
present!(Publication as pb::Publication);
same_fields!(Progress as pb::Progress { present, expected, awaited, reports, peers_are_running });
same_fields!(NodeVerdict as pb::NodeVerdict { outcome, reports });
same_fields!(Lease as pb::Lease { heartbeat = heartbeat_ms, lease = lease_ms });

impl Wire<pb::JoinRequest> for FromMember {
    fn write(&self) -> pb::JoinRequest {
        use join_request::Message as M;
        let message = match *self {
            Self::Join(ref joining) => match &joining.runs_under {
                None => M::Join(joining.write()),
                Some(outcome) => M::Running(pb::Running {
                    join: Some(joining.write()),
                    outcome: Some(Outcome::write(outcome)),
                }),
            },
            Self::Answer(ref answer) => M::Answer(answer.write()),
            Self::Acknowledge { wait_for_all } => {
                M::Acknowledgement(pb::Acknowledgement { wait_for_all })
            }
        };
        pb::JoinRequest { message: Some(message) }
    }

    fn read(wire: pb::JoinRequest) -> Result<Self, Invalid> {
        use join_request::Message as M;
        Ok(match required("message", wire.message)? {
            M::Join(join) => Self::Join(Box::new(field("join", join)?)),
            M::Running(running) => Self::Join(Box::new(read_running(running)?)),
            M::Answer(answer) => Self::Answer(field("answer", answer)?),
            M::Acknowledgement(acknowledgement) => {
                Self::Acknowledge { wait_for_all: acknowledgement.wait_for_all }
            }
        })
    }
}

/// `None` is a kind of message that a newer coordinator sends, which a node passes over.
impl Wire<pb::JoinResponse> for Option<ToMember> {
    fn write(&self) -> pb::JoinResponse {
        use join_response::Message as M;
        let message = self.as_ref().map(|message| match message {
            ToMember::Accepted { round, note } => {
                M::Seated(pb::Seated { round: *round, note: note.write() })
            }
            ToMember::Progress(progress) => M::Progress(progress.write()),
            ToMember::Measuring(measuring) => M::Measuring(measuring.write()),
            ToMember::Request(request) => M::Request(request.write()),
            ToMember::Verdict(verdict) => M::Verdict(verdict.write()),
            ToMember::Confirmation => M::Confirmation(pb::Confirmation {}),
        });
        pb::JoinResponse { message }
    }

    fn read(wire: pb::JoinResponse) -> Result<Self, Invalid> {
        use join_response::Message as M;
        let Some(message) = wire.message else { return Ok(None) };
        Ok(Some(match message {
            M::Seated(seated) => {
                ToMember::Accepted { round: seated.round, note: Wire::read(seated.note)? }
            }
            M::Progress(progress) => ToMember::Progress(Wire::read(progress)?),
            M::Measuring(measuring) => ToMember::Measuring(Wire::read(measuring)?),
            M::Request(request) => ToMember::Request(Box::new(field("request", request)?)),
            M::Verdict(verdict) => ToMember::Verdict(Box::new(field("verdict", verdict)?)),
            M::Confirmation(_) => ToMember::Confirmation,
        }))
    }
}

impl Wire<pb::AttendRequest> for FromAgent {
    fn write(&self) -> pb::AttendRequest {
        use attend_request::Message as M;
        let message = match self {
            Self::Hello(hello) => M::Hello(hello.write()),
            Self::Heartbeat { digest } => M::Heartbeat(pb::Heartbeat { digest: *digest }),
            Self::Inventory(publication) => M::Inventory(publication.write()),
            Self::Answer(answer) => M::Answer(answer.write()),
        };
        pb::AttendRequest { message: Some(message) }
    }

    fn read(wire: pb::AttendRequest) -> Result<Self, Invalid> {
        use attend_request::Message as M;
        Ok(match required("message", wire.message)? {
            M::Hello(hello) => Self::Hello(Box::new(field("hello", hello)?)),
            M::Heartbeat(heartbeat) => Self::Heartbeat { digest: heartbeat.digest },
            M::Inventory(inventory) => Self::Inventory(field("inventory", inventory)?),
            M::Answer(answer) => Self::Answer(field("answer", answer)?),
        })
    }
}

impl Wire<pb::AttendResponse> for Option<ToAgent> {
    fn write(&self) -> pb::AttendResponse {
        use attend_response::Message as M;
        let message = self.as_ref().map(|message| match message {
            ToAgent::Lease(lease) => M::Lease(lease.write()),
            ToAgent::Request(request) => M::Request(request.write()),
        });
        pb::AttendResponse { message }
    }

    fn read(wire: pb::AttendResponse) -> Result<Self, Invalid> {
        use attend_response::Message as M;
        let Some(message) = wire.message else { return Ok(None) };
        Ok(Some(match message {
            M::Lease(lease) => ToAgent::Lease(Wire::read(lease)?),
            M::Request(request) => ToAgent::Request(Box::new(field("request", request)?)),
        }))
    }
}

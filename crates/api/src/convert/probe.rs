use std::time::Duration;

use railcheck_model::{
    Invalid, Text,
    probe::{Endpoint, Observation, Order, ProbeId, RdmaEndpoint, Reply, TcpEndpoint, Ticket},
};

use super::{Wire, field, present, required, same_fields};
use crate::{
    pb::{self, answer::Answer as A, probe_end, request::Request as R, ticket},
    protocol::{Answer, Answered, Ask, Request},
};

impl Wire<pb::Request> for Request {
    fn write(&self) -> pb::Request {
        let request = match &self.ask {
            Ask::Refresh => Some(R::Refresh(pb::Refresh {})),
            Ask::Release => Some(R::Release(pb::Release {})),
            Ask::Probe(Order::Prepare { nonce, ends, transfers }) => {
                Some(R::Prepare(pb::Prepare {
                    nonce: nonce.write(),
                    ends: ends.write(),
                    transfers: transfers.write(),
                }))
            }
            Ask::Probe(Order::Connect { peers }) => {
                Some(R::Connect(pb::Connect { peers: peers.write() }))
            }
            Ask::Probe(Order::Run { deadline, limit }) => {
                Some(R::Run(pb::Run { timeout_ms: deadline.write(), limit_ms: limit.write() }))
            }
            Ask::Unknown => None,
        };
        pb::Request { id: self.id, session: self.session, request }
    }

    fn read(wire: pb::Request) -> Result<Self, Invalid> {
        let ask = match wire.request {
            Some(R::Refresh(_)) => Ask::Refresh,
            Some(R::Release(_)) => Ask::Release,
            Some(R::Prepare(prepare)) => Ask::Probe(Order::Prepare {
                nonce: field("nonce", prepare.nonce)?,
                ends: field("ends", prepare.ends)?,
                transfers: field("transfers", prepare.transfers)?,
            }),
            Some(R::Connect(connect)) => {
                Ask::Probe(Order::Connect { peers: field("peers", connect.peers)? })
            }
            Some(R::Run(run)) => {
                let deadline = Wire::read(run.timeout_ms)?;
                let limit = match run.limit_ms {
                    0 => deadline + Duration::from_secs(1),
                    given => Wire::read(given)?,
                };
                Ask::Probe(Order::Run { deadline, limit })
            }
            None => Ask::Unknown,
        };
        Ok(Self { id: wire.id, session: wire.session, ask })
    }
}

impl Wire<pb::Answer> for Answer {
    fn write(&self) -> pb::Answer {
        let answer = match &self.result {
            Answered::Refreshed(publication) => A::Refreshed(publication.write()),
            Answered::Declined(why) => A::Declined(why.write()),
            Answered::Probed(Reply::Prepared(ends)) => {
                A::Prepared(pb::Prepared { ends: ends.write() })
            }
            Answered::Probed(Reply::Connected) => A::Connected(pb::Connected {}),
            Answered::Probed(Reply::Ran(seen, measured)) => {
                A::Ran(pb::Ran { observations: seen.write(), measurements: measured.write() })
            }
        };
        pb::Answer { id: self.id, answer: Some(answer) }
    }

    fn read(wire: pb::Answer) -> Result<Self, Invalid> {
        let result = match required("answer", wire.answer)? {
            A::Refreshed(refreshed) => Answered::Refreshed(field("refreshed", refreshed)?),
            A::Declined(why) => Answered::Declined(short(&why)),
            A::Prepared(prepared) => {
                Answered::Probed(Reply::Prepared(field("ends", prepared.ends)?))
            }
            A::Connected(_) => Answered::Probed(Reply::Connected),
            A::Ran(ran) => Answered::Probed(Reply::Ran(
                field("observations", ran.observations)?,
                field("measurements", ran.measurements)?,
            )),
        };
        Ok(Self { id: wire.id, result })
    }
}

/// A node's own words are copied for each probe, and into reports.
pub(super) fn short(text: &str) -> Text {
    text.chars().take(300).collect()
}

impl Wire<pb::ProbeEnd> for (ProbeId, Endpoint) {
    fn write(&self) -> pb::ProbeEnd {
        let endpoint = match &self.1 {
            Endpoint::Tcp(tcp) => probe_end::Endpoint::Tcp(tcp.write()),
            Endpoint::Rdma(rdma) => probe_end::Endpoint::Rdma(rdma.write()),
        };
        pb::ProbeEnd { probe: self.0, endpoint: Some(endpoint), ticket: None }
    }

    fn read(wire: pb::ProbeEnd) -> Result<Self, Invalid> {
        let endpoint = match required("endpoint", wire.endpoint)? {
            probe_end::Endpoint::Tcp(tcp) => Endpoint::Tcp(field("tcp", tcp)?),
            probe_end::Endpoint::Rdma(rdma) => Endpoint::Rdma(field("rdma", rdma)?),
        };
        Ok((wire.probe, endpoint))
    }
}

impl Wire<pb::ProbeEnd> for (ProbeId, Endpoint, Ticket) {
    fn write(&self) -> pb::ProbeEnd {
        pb::ProbeEnd { ticket: self.2.write(), ..(self.0, self.1.clone()).write() }
    }

    fn read(wire: pb::ProbeEnd) -> Result<Self, Invalid> {
        let ticket = field("ticket", wire.ticket)?;
        let (probe, endpoint) = Wire::read(wire)?;
        Ok((probe, endpoint, ticket))
    }
}

same_fields!(TcpEndpoint as pb::TcpEndpoint { interface, address, mtu });
same_fields!(RdmaEndpoint as pb::RdmaEndpoint {
    device, port, link, gid_index, gid, lid, pkey_index, mtu, traffic_class, service_level
});

impl Wire<pb::Ticket> for Ticket {
    fn write(&self) -> pb::Ticket {
        let ticket = match *self {
            Self::Tcp { port } => ticket::Ticket::TcpPort(port.into()),
            Self::Rdma { queue_pair: number, sequence, buffer } => {
                ticket::Ticket::QueuePair(pb::QueuePair {
                    number,
                    sequence,
                    buffer: buffer.write(),
                })
            }
        };
        pb::Ticket { ticket: Some(ticket) }
    }

    fn read(wire: pb::Ticket) -> Result<Self, Invalid> {
        Ok(match required("ticket", wire.ticket)? {
            ticket::Ticket::TcpPort(port) => Self::Tcp { port: field("tcp_port", port)? },
            ticket::Ticket::QueuePair(pair) => Self::Rdma {
                queue_pair: pair.number,
                sequence: pair.sequence,
                buffer: field("buffer", pair.buffer)?,
            },
        })
    }
}

present!(Ticket as pb::Ticket);

impl Wire<pb::PreparedEnd> for (ProbeId, Result<Ticket, Text>) {
    fn write(&self) -> pb::PreparedEnd {
        let ticket = self.1.as_ref().ok().map(Wire::write);
        let error = self.1.as_ref().err().map(Wire::write).unwrap_or_default();
        pb::PreparedEnd { probe: self.0, ticket, error }
    }

    fn read(wire: pb::PreparedEnd) -> Result<Self, Invalid> {
        let ticket: Option<Ticket> = field("ticket", wire.ticket)?;
        Ok((wire.probe, ticket.ok_or_else(|| short(&wire.error))))
    }
}

impl Wire<pb::Observation> for (ProbeId, Observation) {
    fn write(&self) -> pb::Observation {
        use pb::ProbeOutcome as P;
        let (outcome, detail) = match &self.1 {
            Observation::Passed => (P::Passed, ""),
            Observation::Detoured(interface) => (P::Detoured, interface.as_str()),
            Observation::LargePacketsLost => (P::LargePacketsLost, ""),
            Observation::TimedOut => (P::TimedOut, ""),
            Observation::Failed(why) => (P::Failed, why.as_str()),
            Observation::NotRun(why) => (P::NotRun, why.as_str()),
        };
        pb::Observation { probe: self.0, outcome: outcome.into(), detail: detail.into() }
    }

    fn read(wire: pb::Observation) -> Result<Self, Invalid> {
        use pb::ProbeOutcome as P;
        let seen = match wire.outcome() {
            P::Passed => Observation::Passed,
            P::Detoured => Observation::Detoured(short(&wire.detail)),
            P::LargePacketsLost => Observation::LargePacketsLost,
            P::TimedOut => Observation::TimedOut,
            P::Failed => Observation::Failed(short(&wire.detail)),
            P::NotRun | P::Unspecified => Observation::NotRun(short(&wire.detail)),
        };
        Ok((wire.probe, seen))
    }
}

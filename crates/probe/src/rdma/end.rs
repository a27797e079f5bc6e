//! One end of an RDMA probe.

use std::{sync::Arc, time::Instant};

use railcheck_model::{
    Link,
    probe::{Observation, ProbeId, RdmaEndpoint, RemoteBuffer, Ticket},
    speed::{Load, Measurement},
};
use railcheck_verbs::{Domain, Error, Path, QueuePair};
use rustix::io::Errno;

use super::{
    exchange::{Exchange, GREETING, PAYLOAD},
    load,
};
use crate::{
    PEER_TAKES_NO_LOAD, measurement,
    threads::Abandoned,
    timer::{Expiry, Timer, cut_short},
};

const SEQUENCE_NUMBERS: u32 = 1 << 24;

pub(crate) struct Peer {
    pub(crate) end: RdmaEndpoint,
    pub(crate) queue_pair: u32,
    pub(crate) sequence: u32,
    pub(crate) buffer: Option<RemoteBuffer>,
}

pub(super) struct End {
    pub(super) id: ProbeId,
    own: RdmaEndpoint,
    needs_global_header: bool,
    sequence: u32,
    queue_pair: QueuePair,
    exchange: Exchange,
    peers_buffer: Option<RemoteBuffer>,
    /// Why no exchange can take place, or go on.
    obstacle: Option<Observation>,
}

impl End {
    pub(super) fn open(
        domain: Arc<Domain>,
        nonce: u128,
        id: ProbeId,
        own: RdmaEndpoint,
        is_loaded: bool,
    ) -> Result<Self, String> {
        let device = domain.device();
        let gid = device.gid(own.port, own.gid_index).map_err(|error| error.to_string())?;
        if gid != own.gid {
            return Err(format!("GID {} has changed from {} to {gid}", own.gid_index, own.gid));
        }
        let needs_global_header = own.link != Link::Infiniband
            || device.needs_global_header(own.port).map_err(|error| error.to_string())?;
        let exchange = Exchange::new(nonce, id);
        let queue_pair =
            QueuePair::new(domain, own.port, own.pkey_index, exchange.messages(), is_loaded)
                .map_err(|error| error.to_string())?;
        let sequence = fastrand::u32(..SEQUENCE_NUMBERS);
        let obstacle = Some(Observation::NotRun("no peer was named for this end".into()));
        Ok(Self {
            id,
            own,
            needs_global_header,
            sequence,
            queue_pair,
            exchange,
            peers_buffer: None,
            obstacle,
        })
    }

    pub(super) fn ticket(&self) -> Ticket {
        let buffer = self.queue_pair.scratch().map(|(address, key)| RemoteBuffer { address, key });
        Ticket::Rdma { queue_pair: self.queue_pair.number(), sequence: self.sequence, buffer }
    }

    pub(super) fn connect(&mut self, peer: &Peer) {
        self.peers_buffer = peer.buffer;
        self.obstacle = match path(&self.own, self.needs_global_header, peer) {
            Some(path) => self.queue_pair.connect(&path).err().map(|error| failure(&error)),
            None => Some(Observation::NotRun("a LID or GID index is out of range".into())),
        };
    }

    pub(super) fn start(&mut self, timer: &Timer) {
        if self.obstacle.is_none() {
            let started = self.queue_pair.start(self.sequence, timer.deadline());
            let greeted = started.and_then(|()| self.queue_pair.send(GREETING));
            self.obstacle = greeted.err().map(|error| failure(&error));
        }
    }

    /// Acts on what has happened, and returns whether there is nothing left to wait for.
    pub(super) fn advance(&mut self, timer: &mut Timer) -> bool {
        // Read first, so that all that came in time is still taken.
        let expiry = timer.read(Instant::now(), self.exchange.peer_is_behind());
        while self.obstacle.is_none() && !self.exchange.is_over() {
            let Some(completion) = self.queue_pair.poll() else {
                if expiry == Some(Expiry::CutShort) && self.observation() != Observation::Passed {
                    self.obstacle = Some(cut_short());
                }
                return expiry.is_some();
            };
            if self.exchange.take(completion) {
                self.obstacle = self.queue_pair.send(PAYLOAD).err().map(|error| failure(&error));
                // It counts as lost only once it has had time for all its retries.
                timer.allow_another_deadline();
                return self.obstacle.is_some();
            }
        }
        true
    }

    pub(super) fn send(
        &mut self,
        load: Load,
        end_by: Instant,
        abandoned: &Abandoned,
    ) -> Measurement {
        let target = self.peers_buffer.ok_or_else(|| PEER_TAKES_NO_LOAD.to_owned());
        measurement(
            target.and_then(|target| {
                load::send(&mut self.queue_pair, target, load, end_by, abandoned)
            }),
        )
    }

    pub(super) fn observation(&self) -> Observation {
        self.obstacle.clone().unwrap_or_else(|| self.exchange.observation())
    }
}

/// Addresses the peer as NCCL does. Within one InfiniBand subnet a LID is the whole address.
fn path(own: &RdmaEndpoint, needs_global_header: bool, peer: &Peer) -> Option<Path> {
    // A routable GID holds, in its prefix, the LID by which other subnets reach the port.
    let [_, _, foreign_lid, subnet, ..] = peer.end.gid.segments();
    let is_routed = own.link == Link::Infiniband && subnet != own.gid.segments()[3];
    let lid = match foreign_lid {
        1.. if is_routed => foreign_lid,
        _ => peer.end.lid.try_into().ok()?,
    };
    let is_global = needs_global_header || is_routed;
    Some(Path {
        queue_pair: peer.queue_pair,
        sequence: peer.sequence,
        lid,
        global: is_global.then_some((own.gid_index.try_into().ok()?, peer.end.gid)),
        mtu: own.mtu.min(peer.end.mtu),
        traffic_class: own.traffic_class,
        service_level: own.service_level,
    })
}

/// Connecting on RoCE needs a route and the next hop's answer, so it can show a broken path.
fn failure(error: &Error) -> Observation {
    let Error::Call { cause, .. } = error else {
        return Observation::NotRun(error.to_string().into());
    };
    match Errno::from_io_error(cause) {
        Some(Errno::TIMEDOUT) => Observation::TimedOut,
        Some(Errno::NETUNREACH | Errno::HOSTUNREACH) => {
            Observation::Failed(cause.kind().to_string().into())
        }
        // The kernel will not send from this GID for this process, nor then for the job.
        Some(Errno::NODEV | Errno::ADDRNOTAVAIL) => Observation::Failed(error.to_string().into()),
        _ => Observation::NotRun(error.to_string().into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn port(gid: &str, lid: u32, mtu: u32) -> RdmaEndpoint {
        let (device, link, gid) = ("mlx5_0".into(), Link::Infiniband, gid.parse().unwrap());
        RdmaEndpoint {
            device,
            port: 1,
            link,
            gid_index: 0,
            gid,
            lid,
            pkey_index: 0,
            mtu,
            traffic_class: 106,
            service_level: 3,
        }
    }

    fn way(own: &RdmaEndpoint, gid: &str, lid: u32, needs_global_header: bool) -> Option<Path> {
        let peer = Peer { end: port(gid, lid, 2048), queue_pair: 7, sequence: 9, buffer: None };
        path(own, needs_global_header, &peer)
    }

    #[test]
    fn infiniband_goes_by_lid_alone_unless_the_port_or_the_subnets_need_a_gid() {
        let own = port("fec0:0:4001:1::1", 1, 4096);
        let to = |gid, lid, needs_global_header| {
            way(&own, gid, lid, needs_global_header).map(|path| (path.lid, path.global.is_some()))
        };
        assert_eq!(to("fec0:0:4002:1::2", 2, false), Some((2, false)));
        assert_eq!(to("fec0:0:4002:1::2", 2, true), Some((2, true)));
        assert_eq!(to("fec0:0:4002:2::2", 2, false), Some((0x4002, true)));
        assert_eq!(to("fec0:0:0:2::2", 2, false), Some((2, true)));
        assert_eq!(to("fec0:0:0:1::2", 0x10000, false), None);
    }

    #[test]
    fn roce_takes_no_lid_from_an_ipv6_address_and_keeps_the_jobs_class_and_level() {
        let own = RdmaEndpoint { link: Link::Roce, gid_index: 3, ..port("fd00:0:7:1::1", 0, 4096) };
        let path = way(&own, "fd00:0:7:2::2", 0, true).unwrap();
        assert_eq!(path.global, Some((3, "fd00:0:7:2::2".parse().unwrap())));
        assert_eq!((path.lid, path.mtu, path.traffic_class, path.service_level), (0, 2048, 106, 3));
    }
}

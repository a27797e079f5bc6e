//! TCP and MTU probes. Each end listens on its own address, and dials the other's.

mod dial;
mod listen;
mod load;
mod pulse;
mod wire;

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    io, mem,
    net::{IpAddr, SocketAddr, SocketAddrV6},
    sync::Arc,
    time::Instant,
};

use railcheck_model::probe::{ProbeId, TcpEndpoint, Ticket};
use rustix::net::{AddressFamily, SocketType, netdevice};
use tokio::{sync::Semaphore, task::JoinSet, time::timeout_at};

use crate::{Loads, NO_TIME_FOR_LOAD, Results, Tickets, measurement, timer::Timer};

/// Dialled and accepted together, these stay under the usual limit of 1,024 open files.
const MOST_DIALLED: usize = 384;
const MOST_ACCEPTED: usize = 384;

/// Who this node is in this pass.
#[derive(Clone, Copy, Default)]
struct Identity {
    nonce: u128,
    /// Lets a node know its own call, which comes back to it if both ends own one address.
    token: u64,
}

#[derive(Default)]
pub(crate) struct Pass {
    identity: Identity,
    ends: HashMap<ProbeId, TcpEndpoint>,
    listeners: JoinSet<()>,
    targets: HashMap<ProbeId, io::Result<dial::Target>>,
}

impl Pass {
    /// Opens one listener for each address, however many probes end there.
    pub(crate) async fn prepare(
        &mut self,
        nonce: u128,
        ends: HashMap<ProbeId, TcpEndpoint>,
        loads: &Loads,
    ) -> Tickets {
        self.listeners.shutdown().await;
        // From the kernel's randomness. fastrand's seed is the time, which two nodes can share.
        let token = RandomState::new().hash_one(nonce);
        *self = Self { identity: Identity { nonce, token }, ..Self::default() };
        let mut shared: HashMap<TcpEndpoint, Vec<ProbeId>> = HashMap::new();
        ends.into_iter().for_each(|(id, end)| shared.entry(end).or_default().push(id));

        let room = Arc::new(Semaphore::new(MOST_ACCEPTED));
        let mut tickets = Tickets::new();
        for (end, ids) in shared {
            let due = ids.iter().map(|id| (*id, loads.received.get(id).copied())).collect();
            let ticket = match listen::Listener::open(&end, self.identity, due) {
                Ok((listener, port)) => {
                    self.listeners.spawn(listener.serve(room.clone()));
                    self.ends.extend(ids.iter().map(|id| (*id, end.clone())));
                    Ok(Ticket::Tcp { port })
                }
                Err(error) => {
                    Err(format!("cannot listen on {} of {}: {error}", end.address, end.interface)
                        .into())
                }
            };
            tickets.extend(ids.into_iter().map(|id| (id, ticket.clone())));
        }
        tickets
    }

    pub(crate) fn connect(&mut self, id: ProbeId, peer: &TcpEndpoint, port: u16) {
        if let Some(own) = self.ends.get(&id) {
            self.targets.insert(id, dial::Target::new(self.identity, id, own, peer, port));
        }
    }

    pub(crate) async fn run(&mut self, timer: Timer, loads: &Loads, end_by: Instant) -> Results {
        let room = Arc::new(Semaphore::new(MOST_DIALLED));
        let tests = mem::take(&mut self.targets).into_iter().map(|(id, target)| {
            let (room, load) = (room.clone(), loads.sent.get(&id).copied());
            async move {
                let (seen, stream) = match target {
                    Ok(target) => dial::test(target, room, timer).await,
                    Err(error) => (dial::not_run(&error), None),
                };
                let Some((stream, load)) = stream.zip(load) else { return (id, (seen, None)) };
                let sent = timeout_at(end_by.into(), load::send(stream, load, end_by)).await;
                let sent = sent.unwrap_or_else(|_| Err(io::Error::other(NO_TIME_FOR_LOAD)));
                (id, (seen, Some(measurement(sent))))
            }
        });
        tests.collect::<JoinSet<_>>().join_all().await.into_iter().collect()
    }
}

/// A link-local address means something only together with this node's interface.
fn socket_address(address: IpAddr, port: u16, interface: &str) -> io::Result<SocketAddr> {
    match address {
        _ if address.is_unspecified() || address.is_multicast() => {
            Err(io::Error::other(format!("{address} is not one host's address")))
        }
        IpAddr::V6(address) if address.is_unicast_link_local() => {
            Ok(SocketAddrV6::new(address, port, 0, interface_index(interface)?).into())
        }
        _ => Ok((address, port).into()),
    }
}

fn interface_index(name: &str) -> io::Result<u32> {
    let any_socket = rustix::net::socket(AddressFamily::UNIX, SocketType::DGRAM, None)?;
    Ok(netdevice::name_to_index(any_socket, name)?)
}

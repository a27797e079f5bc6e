//! The answering side.

use std::{collections::HashMap, io, os::fd::AsFd, sync::Arc, time::Duration};

use railcheck_model::{
    probe::{ProbeId, TcpEndpoint},
    speed::Load,
};
use rustix::net::netdevice;
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    sync::Semaphore,
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{Identity, interface_index, load, socket_address, wire};
use crate::LONGEST_PASS;

const BACKLOG: u32 = 4096;
/// How long to leave a caller in the backlog when there is no descriptor to take it with.
const BREATHER: Duration = Duration::from_millis(10);

pub(super) struct Listener {
    socket: TcpListener,
    identity: Identity,
    /// Each with the load that its caller will send.
    ids: HashMap<ProbeId, Option<Load>>,
    interface: u32,
    ipv6: bool,
}

impl Listener {
    /// Listens as the libraries do: on the address alone, at a port that the kernel picks.
    pub(super) fn open(
        end: &TcpEndpoint,
        identity: Identity,
        ids: HashMap<ProbeId, Option<Load>>,
    ) -> io::Result<(Self, u16)> {
        let ipv6 = end.address.is_ipv6();
        let socket = if ipv6 { TcpSocket::new_v6() } else { TcpSocket::new_v4() }?;
        if ids.values().any(|load| *load == Some(Load::Sample)) {
            // The kernel can then take all of it while this process is not running.
            socket.set_recv_buffer_size(2 * load::SAMPLE_BYTES as u32)?;
        }
        socket.bind(socket_address(end.address, 0, &end.interface)?)?;
        let socket = socket.listen(BACKLOG)?;
        let port = socket.local_addr()?.port();
        let interface = interface_index(&end.interface)?;
        Ok((Self { socket, identity, ids, interface, ipv6 }, port))
    }

    pub(super) async fn serve(self, room: Arc<Semaphore>) {
        let ids = Arc::new(self.ids.clone());
        let mut calls = JoinSet::new();
        loop {
            let Ok((mut stream, _)) = self.socket.accept().await else {
                sleep(BREATHER).await;
                continue;
            };
            let place = room.clone().acquire_owned().await;
            let (identity, ids, detour) = (self.identity, ids.clone(), self.detour(&stream));
            calls.spawn(timeout(LONGEST_PASS, async move {
                let _place = place;
                wire::answer(&mut stream, identity, &ids, &detour.unwrap_or_default()).await
            }));
            while calls.try_join_next().is_some() {}
        }
    }

    /// The interface on which a call arrived, if it is known not to be the intended one.
    fn detour(&self, stream: &TcpStream) -> Option<String> {
        let arrival = railcheck_verbs::arrival_interface(stream.as_fd(), self.ipv6).ok()?;
        let other = (arrival != self.interface).then_some(arrival)?;
        // Two nodes in one network namespace meet over loopback, whatever their addresses.
        netdevice::index_to_name(stream, other).ok().filter(|name| name != "lo")
    }
}

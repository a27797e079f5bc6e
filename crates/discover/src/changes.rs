//! Tells an agent when to discover again.

use std::{
    io,
    path::Path,
    sync::{Arc, Weak},
    thread,
    time::Duration,
};

use netlink_sys::{Socket, protocols::NETLINK_ROUTE};
use tokio::sync::Notify;

use crate::{SYS, rdma};

/// RTNLGRP_LINK, and the address, route and rule groups of IPv4 and of IPv6.
const GROUPS: [u32; 7] = [1, 5, 7, 8, 9, 11, 19];
/// Changes come in bursts, and the kernel updates GID tables a moment after addresses.
const SETTLING: Duration = Duration::from_millis(100);
/// Keeps a host that starts pods all day from discovering all day.
const REST: Duration = Duration::from_secs(1);
/// An InfiniBand port changes with no word on netlink, so ports are looked at once a heartbeat.
const PORT_PERIOD: Duration = Duration::from_secs(5);
/// Nothing at all announces a new P_Key, ARP setting or DNS record.
const PERIODS_BETWEEN_FULL_READS: u32 = 60;

/// Watches the node until it is dropped.
pub struct Changes(Arc<Notify>);

impl Changes {
    /// Call this before the first discovery, so that no change falls between the two.
    pub fn watch() -> io::Result<Self> {
        let mut socket = Socket::new(NETLINK_ROUTE)?;
        socket.bind_auto()?;
        GROUPS.iter().try_for_each(|group| socket.add_membership(*group))?;
        let changed = Arc::new(Notify::new());
        let (for_netlink, for_ports) = (Arc::downgrade(&changed), Arc::downgrade(&changed));
        thread::Builder::new().spawn(move || watch_netlink(&socket, &for_netlink))?;
        thread::Builder::new().spawn(move || watch_ports(&for_ports))?;
        Ok(Self(changed))
    }

    /// Waits until the inventory may have changed since the last call. Safe to cancel.
    pub async fn changed(&self) {
        self.0.notified().await;
    }
}

fn watch_netlink(socket: &Socket, changed: &Weak<Notify>) -> Option<()> {
    // What a message says does not matter, and an overflow error is news of a change too.
    let receive = |flags| socket.recv(&mut [0; 1].as_mut_slice(), flags);
    let without_waiting = rustix::net::RecvFlags::DONTWAIT.bits().cast_signed();
    loop {
        receive(0).ok();
        thread::sleep(SETTLING);
        while receive(without_waiting).is_ok() {}
        changed.upgrade()?.notify_one();
        thread::sleep(REST);
    }
}

fn watch_ports(changed: &Weak<Notify>) -> Option<()> {
    let mut before = rdma::port_states(Path::new(SYS));
    for period in (1..=PERIODS_BETWEEN_FULL_READS).cycle() {
        thread::sleep(PORT_PERIOD);
        let now = rdma::port_states(Path::new(SYS));
        let changed = changed.upgrade()?;
        if now != before || period == PERIODS_BETWEEN_FULL_READS {
            changed.notify_one();
        }
        before = now;
    }
    None
}

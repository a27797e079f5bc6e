//! What a node tells its round of itself, beside its inventory.

use std::{
    fs,
    net::{IpAddr, UdpSocket},
    time::Duration,
};

use nix::unistd::{Uid, User};
use railcheck_api::{DEFAULT_PORT, protocol::RouteToHead};
use railcheck_launcher::Surroundings;
use railcheck_model::Text;
use tokio::{net::lookup_host, time::timeout};

const TIME_TO_RESOLVE: Duration = Duration::from_secs(5);

/// By name, since one user's number may differ from host to host.
pub(crate) fn user() -> String {
    let uid = Uid::effective();
    User::from_uid(uid).ok().flatten().map_or_else(|| uid.to_string(), |user| user.name)
}

/// Names this network namespace of this boot of this host.
pub(crate) fn machine() -> Option<Text> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let namespace = fs::read_link("/proc/self/ns/net").ok()?;
    Some(format!("{} {}", boot.trim(), namespace.display()).into())
}

/// A hash of the command, without its digits since it may hold the node's rank.
pub(super) fn command(around: &Surroundings) -> Option<String> {
    let words = around.command.join("\0").replace(|letter: char| letter.is_ascii_digit(), "");
    (!words.is_empty()).then(|| blake3::hash(words.as_bytes()).to_string())
}

pub(crate) async fn resolve(host: &str) -> Vec<IpAddr> {
    let lookup = timeout(TIME_TO_RESOLVE, lookup_host((host, 0))).await;
    lookup.into_iter().flatten().flatten().map(|address| address.ip()).collect()
}

/// The address of `host`, if that is this node.
pub(super) async fn own_address(host: &str) -> Option<IpAddr> {
    let route = route_to(host).await?;
    (route.source == route.head || route.head.is_loopback()).then_some(route.head)
}

/// Asks the routing table, and sends nothing.
pub(super) async fn route_to(host: &str) -> Option<RouteToHead> {
    resolve(host).await.into_iter().find_map(|head| {
        let socket = UdpSocket::bind(if head.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
        socket.connect((head, DEFAULT_PORT)).ok()?;
        Some(RouteToHead { source: socket.local_addr().ok()?.ip(), head })
    })
}

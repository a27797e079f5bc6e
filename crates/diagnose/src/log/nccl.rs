//! NCCL's prefix, and what it says of its choices.

use std::{fmt::Write, net::Ipv6Addr};

use railcheck_model::Library;

use super::facts::{Connection, Fact, RdmaPort, Socket};
use crate::scan::{address, after, around, clipped, is_in_name, name, number};

/// NCCL's own limit.
const MOST_DEVICES: usize = 32;

/// These must be the same on every rank.
pub(crate) const MUST_AGREE: [&str; 7] = [
    "NCCL_ALGO",
    "NCCL_BUFFSIZE",
    "NCCL_CROSS_NIC",
    "NCCL_IB_QPS_PER_CONNECTION",
    "NCCL_OOB_NET_ENABLE",
    "NCCL_PROTO",
    "NCCL_SOCKET_FAMILY",
];
const TELLING: [&str; 4] = ["NCCL_IB_DISABLE", "NCCL_IB_GID_INDEX", "NCCL_IB_HCA", "NCCL_NET"];

/// The `HOST:PID:TID [GPU]` before a message.
pub(super) struct Prefix<'a> {
    /// Where it starts. What comes before is the launcher's, or another process's.
    pub(super) start: usize,
    pub(super) host: &'a str,
    pub(super) pid: u32,
}

/// `before` ends where ` NCCL INFO` or the like begins. A warning's source file comes between.
pub(super) fn prefix(before: &str) -> Option<Prefix<'_>> {
    let bytes = before.as_bytes();
    let back = |end: usize, belongs: fn(u8) -> bool| {
        end - bytes[..end].iter().rev().take_while(|byte| belongs(**byte)).count()
    };
    let colon_before_number = |end: usize| {
        let start = back(end, |byte| byte.is_ascii_digit());
        start.checked_sub(1).filter(|&colon| start < end && bytes[colon] == b':')
    };
    let space = memchr::memrchr(b'[', bytes)?.checked_sub(1).filter(|&at| bytes[at] == b' ')?;
    let pid_end = colon_before_number(space)?;
    let host_end = colon_before_number(pid_end)?;
    let start = back(host_end, |byte| byte != b'.' && is_in_name(byte));
    let pid = before[host_end + 1..pid_end].parse().ok()?;
    Some(Prefix { start, host: &before[start..host_end], pid })
}

/// A step of a communicator's start-up.
pub(super) enum Step {
    Started { ranks: u32 },
    Completed,
    Connected,
}

pub(super) enum Info {
    Facts(Fact, Option<Fact>),
    Step(Step),
    /// Newer releases log some errors, and all retries, at this level.
    MayBeError,
}

/// Reads what follows `NCCL INFO`. Most of a large log passes through here.
pub(super) fn info(message: &str) -> Option<Info> {
    let fact = |fact| Info::Facts(fact, None);
    let (first, rest) = message.split_at(message.bytes().position(|byte| byte == b' ')?);
    let rest = rest.trim_start_matches([' ', ':']);
    match first.trim_end_matches(':') {
        "Channel" | "Ring" => {
            let slash = memchr::memchr_iter(b'/', rest.as_bytes())
                .find(|&slash| rest[..slash].ends_with("via NET"))?;
            network(&rest[slash + 1..]).map(fact)
        }
        "Using" => network(rest.strip_prefix("network ")?).map(fact),
        "Bootstrap" => sockets(rest.strip_prefix("Using")?).next().map(Fact::Bootstrap).map(fact),
        "NET/Socket" => {
            let sockets: Vec<_> = sockets(rest.strip_prefix("Using [")?).collect();
            (!sockets.is_empty()).then(|| fact(Fact::Sockets(sockets)))
        }
        "NET/IB" => match rest.strip_prefix("Using") {
            Some(list) => ports(list),
            None if rest.starts_with("No device") => Some(Info::MayBeError),
            None => connection(rest).map(Fact::Connection).map(fact),
        },
        "NCCL" | "RCCL" => version(rest.strip_prefix("version")?).map(fact),
        "Connected" => rest.starts_with("all").then_some(Info::Step(Step::Connected)),
        "Call" | "Failed" | "Wrong" => Some(Info::MayBeError),
        _ if first.starts_with("socket") || first.starts_with("ncclOs") => Some(Info::MayBeError),
        _ if first.starts_with("NCCL_") => setting(first, rest).map(fact),
        _ if first.starts_with("ncclComm") || matches!(first, "comm" | "[Rank") => {
            communicator(rest)
        }
        _ => None,
    }
}

pub(super) fn version(text: &str) -> Option<Fact> {
    Some(Fact::Version(Library::Nccl, text.trim_start_matches([' ', ':']).parse().ok()?))
}

fn network(text: &str) -> Option<Fact> {
    // Only AWS's plugin has a space in its name.
    name(text.trim_start_matches("AWS ")).map(Fact::Network)
}

fn setting(variable: &str, rest: &str) -> Option<Fact> {
    let variable = MUST_AGREE.into_iter().chain(TELLING).find(|known| *known == variable)?;
    let value = rest.strip_prefix("set by environment to ").or(rest.strip_prefix("set to "))?;
    let value = value.split([' ', '\\', '"']).next()?.trim_end_matches('.');
    Some(Fact::Setting(variable, clipped(value, 200).into()))
}

fn communicator(text: &str) -> Option<Info> {
    if let Some(hosts) = after(text, " nNodes ").and_then(number) {
        return Some(Info::Facts(Fact::Hosts(hosts), None));
    }
    Some(Info::Step(match after(text, "- Init ")? {
        step if step.starts_with("START") => {
            Step::Started { ranks: number(after(text, " nranks ")?)? }
        }
        step if step.starts_with("COMPLETE") => Step::Completed,
        _ => return None,
    }))
}

/// The words of a list, each without its `[0]`.
fn entries(list: &str) -> impl Iterator<Item = &str> {
    list.split_ascii_whitespace()
        .map(|word| &word[memchr::memrchr(b']', word.as_bytes()).map_or(0, |at| at + 1)..])
}

/// `[0]eth0:10.0.0.1<0> [1]ib0:fe80::1%ib0<0>`
fn sockets(list: &str) -> impl Iterator<Item = Socket> {
    let socket = |entry: &str| {
        let (interface, rest) = entry.split_once(':')?;
        Some(Socket { interface: name(interface)?, address: address(rest)? })
    };
    entries(list).filter_map(socket).take(MOST_DEVICES)
}

/// `[0]mlx5_0:1/IB [1]mlx5_1:1/RoCE [RO]; OOB eth0:10.0.0.1<0>`
fn ports(text: &str) -> Option<Info> {
    // Without its end, the list may have been cut.
    let (list, out_of_band) = around(text, "OOB ")?;
    let port = |entry: &str| {
        let (port, link) = around(entry, "/")?;
        let (device, digits) = around(port, ":")?;
        let mut name = name(device)?;
        write!(name, ":{}", number::<u8>(digits)?).ok()?;
        Some(RdmaPort { name, is_roce: link.starts_with("RoCE") })
    };
    let ports: Vec<_> = entries(list).filter_map(port).take(MOST_DEVICES).collect();
    let bootstrap = sockets(out_of_band).next().map(Fact::Bootstrap);
    (!ports.is_empty()).then_some(Info::Facts(Fact::Ports(ports), bootstrap))
}

/// `NCCL Dev 0 IbDev 0 Port 1 qpn 17 mtu 3 GID 1 (0/1000A0AFFFF0000)`
fn connection(text: &str) -> Option<Connection> {
    let (before, rest) = around(text, " mtu ")?;
    let device = number(after(before, "IbDev ").or_else(|| after(before, "Dev "))?)?;
    let mtu = 128 << number::<u8>(rest).filter(|code| (1..=5).contains(code))?;
    let gid = after(rest, "GID ").map(|text| {
        let (high, low) = after(text, "(")?.split_once(')')?.0.split_once('/')?;
        // Each half is in network order, and printed as a little-endian number.
        let half = |digits| Some(u128::from(u64::from_str_radix(digits, 16).ok()?.swap_bytes()));
        Some((number(text)?, Ipv6Addr::from_bits(half(high)? << 64 | half(low)?).to_canonical()))
    });
    Some(Connection { device, mtu, gid: gid.flatten() })
}

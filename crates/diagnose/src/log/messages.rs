//! The libraries' messages that are known by some words in them, wherever in a line they stand.

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
use railcheck_model::Library;

use super::{
    facts::{DialFailure, Dialler, Error, Fact, Gids, NoRdma, UcxLack},
    nccl,
};
use crate::{
    addresses::stays_on_host,
    scan::{address, after, clipped, name, number},
};

/// Healthy jobs retry once or twice.
const TELLING_RETRY: u32 = 3;
/// A message's values lie this near its marker.
const LONGEST_MESSAGE: usize = 4096;
/// More in one line are no library's doing.
const MOST_MARKERS: usize = 16;

pub(super) enum Message {
    Fact(Fact),
    Error(Error),
    /// An error after which the library tries again, and may succeed.
    Retry(Error),
    GlooConnected,
}

/// The text on either side of a marker.
#[derive(Clone, Copy)]
struct Around<'a> {
    before: &'a str,
    after: &'a str,
}

enum Meaning {
    Is(Error),
    Lacks(NoRdma),
    Read(fn(Around<'_>) -> Option<Message>),
}
use Meaning::{Is, Lacks, Read};

/// With more than 64, the search can no longer use vector instructions.
const MARKERS: &[(&str, Meaning)] = &[
    // NCCL
    ("CCL version", Read(nccl_version)),
    ("wrong type ", Read(socket_types)),
    ("!= expected ", Read(socket_types)),
    ("device is incompatible with", Is(Error::LinkLayersDiffer)),
    ("connect incompatible devices", Is(Error::LinkLayersDiffer)),
    ("Can't connect net devices", Is(Error::LinkLayersDiffer)),
    ("Mismatched NCCL version", Is(Error::VersionsDiffer)),
    (" truncated : receiv", Is(Error::MessageSizesDiffer)),
    ("Bootstrap Root : ", Read(bootstrap_root)),
    ("ibv_modify_qp failed", Read(queue_pair)),
    ("failed in ncclIbRoceGetVersionNum", Is(Error::GidTypeUnreadable)),
    ("Got completion ", Read(completion)),
    ("ibv_reg_", Read(registration)),
    ("ibv_create_", Read(creation)),
    ("onnect to ", Read(nccl_dial)),
    ("Connect: exceeded ", Read(|text| dial(Dialler::Other, "", text.after))),
    ("no socket interface found", Is(Error::NoSuchInterface)),
    ("Error: network ", Read(|text| error_if(text.after.contains(" not found"), NO_TRANSPORT))),
    ("initialize any NET plugin", Is(NO_TRANSPORT)),
    ("NET/IB : No device found", Lacks(NoRdma::NoDevice)),
    ("Unable to open device ", Lacks(NoRdma::CannotOpen)),
    ("Failed to open libibverbs", Lacks(NoRdma::NoLibibverbs)),
    ("Got async ", Read(port_event)),
    ("Got non-fatal async ", Read(port_event)),
    ("Connection closed by ", Read(closed)),
    ("Call to recv from ", Read(|text| error(Error::PeerLeft(address(text.after))))),
    // PyTorch and Gloo
    ("NCCL error", Read(|text| error_if(text.after.starts_with([':', ' ']), Error::Unexplained))),
    ("Watchdog caught collective", Is(Error::Unexplained)),
    ("ms for recv operation", Is(Error::Unexplained)),
    ("ms for send operation", Is(Error::Unexplained)),
    ("connectFullMesh failed", Read(gloo_mesh)),
    ("gloo/transport/tcp/pair.cc", Read(gloo_pair)),
    ("Unable to find address for", Is(Error::NoSuchInterface)),
    (" peer ranks. Expected", Read(|_| Some(Message::GlooConnected))),
    ("client socket has timed out", Read(store_timeout)),
    ("waiting for clients. ", Is(Error::RanksAbsent)),
    // UCX and libibverbs
    ("UCX  INFO ", Read(ucx_info)),
    ("not available, please use one", Read(ucx_lack)),
    (" transport to ", Read(ucx_unreachable)),
    ("dest_addr=", Read(ucx_dial)),
    ("ransport retry count", Read(retries)),
    ("unhandled timeout error", Is(Error::Unacknowledged(NO_GIDS))),
    ("Please set max locked memory", Is(Error::CannotPinMemory)),
    ("find specified pkey", Is(Error::NoPartition)),
    ("no userspace device-specific", Lacks(NoRdma::CannotOpen)),
    // Open MPI
    ("unexpected process identifier", Is(Error::WrongProcess)),
    ("cannot find a corresponding process", Is(Error::WrongProcess)),
    ("connect() to ", Read(|text| dial_if(text.after.contains(" failed"), text.after))),
    ("Unable to connect to the peer ", Read(|text| dial_if(true, text.after))),
    ("unable to complete a TCP connection", Read(|_| dial_if(true, ""))),
    ("are unable to reach each other", Is(Error::NoTransportToPeer)),
    ("selected pml ", Read(|text| error_if(text.after.contains("but peer"), Error::PmlsDiffer))),
    ("able to be opened in the pml", Is(Error::NoUcxPml)),
    // Intel MPI, MPICH and libfabric
    ("MPI Library, Version ", Read(|text| version(Library::IntelMpi, text.after))),
    ("libfabric provider: ", Read(|text| name(text.after).map(Fact::Provider).map(Message::Fact))),
    ("Chosen addr for using: ", Read(provider_address)),
    ("connection failure (sockerr ", Read(provider_dial)),
    ("get address vector map failed", Is(Error::AddressTable)),
    ("info() failed", Read(no_provider)),
    ("Fatal error in ", Read(|text| error_if(text.before.contains("Abort("), Error::Unexplained))),
    // BytePS
    ("unsupported van type: ", Read(van)),
    ("(RDMA_CM_EVENT_", Read(connection_manager)),
    ("Resolve RDMA address failed", Is(Error::RdmaAddressUnresolved)),
    ("!= (-1) bind failed", Is(Error::CannotBind)),
];
const _: () = assert!(MARKERS.len() <= 64);

const NO_GIDS: Gids = Gids { local: None, remote: None };
const NO_TRANSPORT: Error = Error::NoSuchTransport;

static SEARCH: LazyLock<AhoCorasick> = LazyLock::new(|| {
    let mut builder = AhoCorasick::builder();
    let markers = MARKERS.iter().map(|(marker, _)| marker);
    builder.match_kind(MatchKind::LeftmostFirst).build(markers).expect("the markers are few")
});

/// The known messages in a line, each with the place of its marker.
pub(super) fn find(line: &str) -> impl Iterator<Item = (usize, Message)> {
    SEARCH.find_iter(line).take(MOST_MARKERS).filter_map(|found| {
        let (before, after) = (&line[..found.start()], &line[found.end()..]);
        let message = match &MARKERS[found.pattern().as_usize()].1 {
            Is(error) => Message::Error(*error),
            Lacks(why) => Message::Fact(Fact::NoRdma(*why)),
            Read(read) => read(Around { before, after: clipped(after, LONGEST_MESSAGE) })?,
        };
        Some((found.start(), message))
    })
}

fn error(error: Error) -> Option<Message> {
    Some(Message::Error(error))
}

fn error_if(holds: bool, error: Error) -> Option<Message> {
    holds.then_some(Message::Error(error))
}

/// `... retrying 2/35 after` and `... retrying (2/34) after` are not yet failures.
fn unless_retried(error: Error, text: &str) -> Option<Message> {
    match after(text, "retrying") {
        None => Some(Message::Error(error)),
        Some(rest) => number(rest.trim_start_matches([' ', '(']))
            .filter(|attempt: &u32| *attempt >= TELLING_RETRY)
            .map(|_| Message::Retry(error)),
    }
}

fn version(library: Library, text: &str) -> Option<Message> {
    Some(Message::Fact(Fact::Version(library, text.parse().ok()?)))
}

/// Frameworks also name releases that they want, and do not have.
fn nccl_version(text: Around<'_>) -> Option<Message> {
    let is_nccls = text.after.trim_start().split(' ').next()?.contains("+cuda");
    let is_in_use = is_nccls || text.before.ends_with('R') || text.before.ends_with(", N");
    nccl::version(text.after).filter(|_| is_in_use).map(Message::Fact)
}

/// 3 is the Socket transport and 4 is IB. Any other pair is a stray connection.
fn socket_types(text: Around<'_>) -> Option<Message> {
    let is_pair = |one: &str, other: &str| {
        text.after.starts_with(&format!("{one} != {other}"))
            || text.before.ends_with(&format!("peer {one} ")) && text.after.starts_with(other)
    };
    error_if(is_pair("3", "4") || is_pair("4", "3"), Error::TransportsDiffer)
}

fn bootstrap_root(text: Around<'_>) -> Option<Message> {
    let clash = text.after.starts_with("mismatch") || text.after.contains("already checked in");
    error_if(clash, Error::RanksClash)
}

fn gids(text: &str, local: &str, remote: &str) -> Gids {
    let gid = |label| address(text.rsplit_once(label)?.1);
    Gids { local: gid(local), remote: gid(remote) }
}

fn rdma_setup(reason: &str, gids: Gids) -> Option<Error> {
    let says = |reasons: &[&str]| reasons.iter().any(|known| reason.contains(known));
    if says(&["timed out", "unreachable", "No route"]) {
        Some(Error::NoRdmaPath(gids))
    } else {
        says(&["No such device", "Invalid argument", "No data available"])
            .then_some(Error::BadGid(gids))
    }
}

fn queue_pair(text: Around<'_>) -> Option<Message> {
    let error = rdma_setup(text.after, gids(text.after, "local GID ", "remote GID "));
    unless_retried(error.unwrap_or(Error::Unexplained), text.after)
}

fn completion(text: Around<'_>) -> Option<Message> {
    let status = after(text.after, "status=").or_else(|| after(text.after, "with error "))?;
    // The resilient transport's own lines, which it recovers from, have no such number.
    let status = number(status).or_else(|| number(after(status.split(' ').next()?, "_ERR(")?))?;
    error(match status {
        12 => Error::Unacknowledged(gids(text.after, "localGid ", "remoteGids")),
        1 | 9 => Error::BadLength,
        5 => Error::PeerLeft(text.after.strip_prefix("from peer ").and_then(address)),
        0u8 => return None,
        _ => Error::Unexplained,
    })
}

fn retries(text: Around<'_>) -> Option<Message> {
    let is_exceeded = text.after.trim_start_matches("er").starts_with(" exceeded");
    error_if(is_exceeded, Error::Unacknowledged(NO_GIDS))
}

/// UCX tries registrations that may fail, and says so below the level of an error.
fn registration(text: Around<'_>) -> Option<Message> {
    let is_trial = text.before.contains("UCX  D") || text.before.contains("NCCL INFO");
    let has_failed = text.after.contains("failed") && text.after.contains("Cannot allocate memory");
    error_if(has_failed && !is_trial, Error::CannotPinMemory)
}

fn creation(text: Around<'_>) -> Option<Message> {
    if !text.after.starts_with("ah(") || text.before.contains("UCX  D") {
        return registration(text);
    }
    let remote = after(text.after, "dgid=").and_then(address);
    error(rdma_setup(after(text.after, "failed")?, Gids { local: None, remote })?)
}

fn dial_error(dialler: Dialler, target: &str, reason: &str) -> Error {
    let failure = if reason.contains("refused") || reason.starts_with("retries") {
        DialFailure::Refused
    } else if reason.contains("Network is unreachable") {
        DialFailure::NoRoute
    } else {
        DialFailure::NoAnswer
    };
    Error::Dial(dialler, address(target), failure)
}

fn dial(dialler: Dialler, target: &str, reason: &str) -> Option<Message> {
    error(dial_error(dialler, target, reason))
}

fn dial_if(has_failed: bool, text: &str) -> Option<Message> {
    error_if(has_failed, dial_error(Dialler::Other, text, text))
}

/// Only NCCL writes a port as `<5000>`.
fn nccl_dial(text: Around<'_>) -> Option<Message> {
    let (target, rest) = text.after.split_once(' ')?;
    let has_failed = rest.starts_with("failed") || rest.starts_with("returned");
    (target.ends_with('>') && has_failed).then_some(())?;
    unless_retried(dial_error(Dialler::Other, target, rest), rest)
}

fn port_event(text: Around<'_>) -> Option<Message> {
    let port = text.before.trim_end().rsplit(' ').next().and_then(name)?;
    text.after.contains("port error").then_some(Message::Fact(Fact::PortWentDown(port)))
}

fn closed(text: Around<'_>) -> Option<Message> {
    let peer = text.after.strip_prefix("remote peer").or(text.after.strip_prefix("peer ["))?;
    error(Error::PeerLeft(address(peer)))
}

fn no_provider(text: Around<'_>) -> Option<Message> {
    error_if(
        ["OFI addr", "OFI fi_get"].iter().any(|call| text.before.ends_with(call)),
        NO_TRANSPORT,
    )
}

fn gloo_mesh(text: Around<'_>) -> Option<Message> {
    if text.after.contains("] Connect timeout") {
        return error(Error::NeverConnected);
    }
    // What the pair says, if anything, is read by its own marker.
    error_if(!text.after.contains("tcp/pair.cc"), Error::Unexplained)
}

/// In some releases a refusal reads `no error`, and names no address.
fn gloo_pair(text: Around<'_>) -> Option<Message> {
    let said = after(text.after, "] ")?;
    let target = after(said, "remote=").or(said.strip_prefix("connect "));
    match target {
        Some(target) => dial(Dialler::Gloo, target, said),
        None if said.starts_with("no error") => dial(Dialler::Gloo, "", "refused"),
        None if said.starts_with("Connection closed") => None,
        None if said.contains("]:") && said.contains(": Connection timed out") => {
            error(Error::StreamStalled)
        }
        None if said.starts_with("Read error") => error(Error::PeerLeft(None)),
        None => error(Error::Unexplained),
    }
}

/// PyTorch and torchrun both try again after this.
fn store_timeout(text: Around<'_>) -> Option<Message> {
    let target = after(text.after, "connect to ").unwrap_or_default();
    let error = dial_error(Dialler::Store, target, "");
    let is_raised = text.before.contains("Error: ");
    Some(if is_raised { Message::Error(error) } else { Message::Retry(error) })
}

fn ucx_info(text: Around<'_>) -> Option<Message> {
    let said = text.after.trim_start();
    if let Some(release) = said.strip_prefix("Version ") {
        return version(Library::Ucx, release);
    }
    let lanes = after(said, "inter-node cfg#").or_else(|| after(said, "ep_cfg["))?;
    let mut lanes = lanes.split(['(', ' ', ')']).filter_map(|lane| lane.split_once('/'));
    let (transport, device) = lanes.find(|(transport, _)| is_network_transport(transport))?;
    Some(Message::Fact(Fact::Lane(name(transport)?, name(device)?)))
}

fn is_rdma_transport(transport: &str) -> bool {
    matches!(transport.split('_').next(), Some("rc" | "ud" | "dc" | "ib" | "srd"))
}

fn is_network_transport(transport: &str) -> bool {
    transport == "tcp" || is_rdma_transport(transport)
}

/// `transports 'rc','ud' are not available, please use one or more of: cma, tcp`, or
/// `network device 'mlx5_0:1' is not available, please use one or more of: 'ib0'(tcp)`
fn ucx_lack(text: Around<'_>) -> Option<Message> {
    let offered = after(text.after, "of:")?;
    let (kind, asked) = text.before.rsplit_once(" '")?;
    let asked = || asked.split('\'').step_by(2);
    let (wants_rdma, has_rdma) = if kind.trim_end_matches('s').ends_with("transport") {
        // Naming a GPU's transports where there is none is common, and harmless.
        asked().any(is_network_transport).then_some(())?;
        let has_rdma = offered.split([',', ' ']).any(is_rdma_transport);
        (asked().any(is_rdma_transport), has_rdma)
    } else {
        (asked().any(|device| device.contains(':')), offered.contains(':'))
    };
    let mut networks = asked().filter(|transport| is_network_transport(transport)).peekable();
    let is_dc = networks.peek().is_some() && networks.all(|transport| transport.starts_with("dc"));
    error(Error::UcxLacks(match (wants_rdma && !has_rdma, is_dc) {
        (true, _) => UcxLack::Rdma,
        (_, true) => UcxLack::Dc,
        _ => UcxLack::Named,
    }))
}

/// `no active messages transport to n2:41: self/memory - Destination is unreachable, ...`
fn ucx_unreachable(text: Around<'_>) -> Option<Message> {
    let is_ucx = text.before.contains("UCX") && text.before.contains("ERROR")
        || text.before.ends_with("no active messages");
    let lacks_route = |attempt: &str| {
        let lane = attempt.split_once(" - no route to ").and_then(|(lane, _)| lane.split_once('/'));
        lane.is_some_and(|(transport, _)| is_rdma_transport(transport))
    };
    if is_ucx && text.after.split(", ").any(lacks_route) {
        return error(Error::UnroutedRail);
    }
    let mut tried = text.after.split(' ').filter_map(|word| word.split_once('/')).peekable();
    let is_local =
        tried.peek().is_some() && !tried.any(|(transport, _)| is_network_transport(transport));
    error_if(is_ucx, if is_local { Error::OnlyLocalTransports } else { Error::NoTransportToPeer })
}

fn ucx_dial(text: Around<'_>) -> Option<Message> {
    let is_error = text.before.contains("connect(fd=") && !text.before.contains("UCX  D");
    dial_if(is_error && text.after.contains(") failed"), text.after)
}

fn provider_address(text: Around<'_>) -> Option<Message> {
    address(text.after)
        .filter(|own| stays_on_host(*own))
        .map(Fact::LocalProviderAddress)
        .map(Message::Fact)
}

fn provider_dial(text: Around<'_>) -> Option<Message> {
    let failure = match number::<u16>(text.after.trim_start_matches('-'))? {
        111 => DialFailure::Refused,
        101 => DialFailure::NoRoute,
        _ => DialFailure::NoAnswer,
    };
    error(Error::Dial(Dialler::Other, None, failure))
}

fn van(text: Around<'_>) -> Option<Message> {
    let is_known = matches!(name(text.after).as_deref(), Some("1" | "ibverbs" | "fabric" | "ucx"));
    error(if is_known { Error::NoRdmaVan } else { Error::UnknownVan })
}

fn connection_manager(text: Around<'_>) -> Option<Message> {
    let is_address = ["ADDR_ERROR", "ROUTE_ERROR", "UNREACHABLE"]
        .iter()
        .any(|event| text.after.starts_with(event));
    error_if(is_address && text.before.contains("unknown event"), Error::RdmaAddressUnresolved)
}

//! One line of `ibstat`, `ibstatus`, `ibv_devinfo`, `show_gids`, `ibdev2netdev`, `rdma link` or
//! `ip addr`. Indentation is not relied on, since pasting often loses it.

use std::net::Ipv6Addr;

use ipnet::IpNet;
use railcheck_model::{Gid, GidType, Interface, InterfaceKind, Link, PortState, Rate, Text};

use crate::scan::{after, name, number};

/// In the order in which the tools print them: a device, a port of it, and then that port's facts.
pub(super) enum Item {
    NoDevices,
    Device(Text),
    /// iWARP and EFA show only here.
    DeviceLink(Link),
    Guid(u64),
    Port(u8),
    State(PortState),
    /// That of the port's interface.
    LikelyState(PortState),
    Physical(Text),
    Link(Link),
    /// From a tool that does not say, by the interface's name or the like.
    LikelyLink(Link),
    Rate(Rate),
    Lanes(u32),
    LaneRate(Rate),
    Mtu(u32),
    SmLid(u32),
    Gid(Gid),
    PortInterface(Text),
    /// With an MTU of 0 if that is not shown.
    Interface(Interface),
    /// It comes only with the heading of an interface, and in its lines with an address.
    InterfaceKind(InterfaceKind),
    Address(IpNet),
}

impl Item {
    /// Whether it can be the first of a tool's output.
    pub(super) fn is_heading(&self) -> bool {
        matches!(self, Self::NoDevices | Self::Device(_) | Self::Interface(_))
    }
}

/// The items of a line that starts a tool's output, or a part of it.
pub(super) fn heading(line: &str) -> Option<Vec<Item>> {
    let mut words = line.split_ascii_whitespace();
    let (first, second) = (words.next()?, words.next()?);
    let device = |word: &str| name(word.trim_start_matches('\'')).map(Item::Device);
    match (first, second) {
        ("CA" | "RNIC", _) if second.starts_with('\'') && second.ends_with('\'') => {
            Some(vec![device(second)?])
        }
        ("hca_id:", _) => Some(vec![device(second)?]),
        ("Infiniband", "device") => {
            Some(vec![device(words.next()?)?, Item::Port(number(words.nth(1)?)?)])
        }
        ("No", "IB") if line.contains("devices found") => Some(vec![Item::NoDevices]),
        ("Failed", "to") if line.contains("get IB devices list") => Some(vec![Item::NoDevices]),
        ("link", _) => rdma_link(second, line),
        (_, "port") => ibdev2netdev(first, line),
        (_, "UP" | "DOWN" | "UNKNOWN" | "LOWERLAYERDOWN") => brief_address(first, second, words),
        _ if first.strip_suffix(':').is_some_and(|index| index.parse::<u32>().is_ok()) => {
            interface(second, line)
        }
        // An older `rdma link` starts with indexes, as in `3/1:`.
        _ if first.ends_with(':') && first.contains('/') => rdma_link(second, line),
        _ if second.len() <= 3 => show_gids(first, second.parse().ok()?, words),
        // `ibdev2netdev -v` starts with the PCI address, and says much between.
        _ if first.len() == "0000:00:00.0".len() && first.as_bytes()[4] == b':' => {
            ibdev2netdev(second, line)
        }
        _ => None,
    }
}

/// A line under a heading.
pub(super) fn detail(line: &str) -> Option<Item> {
    let mut words = line.split_ascii_whitespace();
    match words.next()? {
        "inet" | "inet6" => return address(words).map(Item::Address),
        "link/ether" => return Some(Item::InterfaceKind(InterfaceKind::Ethernet)),
        "link/infiniband" => return Some(Item::InterfaceKind(InterfaceKind::Ipoib)),
        "link/none" | "link/ipip" => return Some(Item::InterfaceKind(InterfaceKind::Tunnel)),
        _ => {}
    }
    let (key, value) = line.split_once(':')?;
    let value = value.trim();
    let after_code = value.rsplit(": ").next()?;
    Some(match key.trim() {
        "port" => Item::Port(number(value)?),
        "State" | "state" => Item::State(state(after_code)?),
        "Physical state" | "phys state" | "phys_state" => Item::Physical(physical(after_code)?),
        "Rate" | "rate" => Item::Rate(rate(value)?),
        "active_width" => Item::Lanes(number(value).filter(|lanes| *lanes <= 12)?),
        "active_speed" => Item::LaneRate(rate(value)?),
        "active_mtu" => Item::Mtu(number(value).filter(|mtu| (256..=4096).contains(mtu))?),
        "SM lid" | "sm lid" | "sm_lid" => Item::SmLid(match value.strip_prefix("0x") {
            Some(digits) => u32::from_str_radix(digits, 16).ok()?,
            None => number(value)?,
        }),
        "Link layer" | "link_layer" => Item::Link(match value {
            "InfiniBand" | "IB" => Link::Infiniband,
            "Ethernet" => Link::Roce,
            _ => return None,
        }),
        "transport" if value.starts_with("iWARP") => Item::DeviceLink(Link::Iwarp),
        "vendor_id" if value == "0x1d0f" => Item::DeviceLink(Link::Efa),
        "Node GUID" | "node_guid" => {
            let digits = value.trim_start_matches("0x").replace(':', "");
            Item::Guid(u64::from_str_radix(&digits, 16).ok().filter(|_| digits.len() == 16)?)
        }
        key if key.starts_with("GID[") => {
            let (gid, version) = value.split_once(',').unwrap_or((value, ""));
            let kind = version.trim().strip_prefix("RoCE ").unwrap_or_default();
            Item::Gid(self::gid(number(&key["GID[".len()..])?, gid, kind, None)?)
        }
        key => Item::Port(key.strip_prefix("Port ")?.parse().ok()?),
    })
}

fn state(text: &str) -> Option<PortState> {
    match name(text)?.to_lowercase().trim_start_matches("port_") {
        "active" | "active_defer" => Some(PortState::Active),
        "down" => Some(PortState::Down),
        "init" | "initializing" => Some(PortState::Init),
        "armed" => Some(PortState::Armed),
        _ => None,
    }
}

/// `LINK_UP` as sysfs spells it, `LinkUp`.
fn physical(text: &str) -> Option<Text> {
    let word = name(text)?;
    let capitalised = |part: &str| {
        let (first, rest) = part.split_at(part.len().min(1));
        first.to_owned() + &rest.to_lowercase()
    };
    let is_capitals = !word.bytes().any(|byte| byte.is_ascii_lowercase());
    Some(if is_capitals { word.split('_').map(capitalised).collect() } else { word })
}

fn rate(text: &str) -> Option<Rate> {
    Rate::from_gbps(text.split(' ').next()?.parse().ok()?).filter(|rate| rate.mbps > 0)
}

fn gid(index: u16, text: &str, version: &str, interface: Option<Text>) -> Option<Gid> {
    let gid: Ipv6Addr = text.parse().ok()?;
    let kind = match version {
        "v1" => GidType::V1,
        "v2" => GidType::V2,
        _ => GidType::Other,
    };
    (!gid.is_unspecified()).then_some(Gid { index, gid, kind, interface })
}

/// `mlx5_0 1 3 0000:0000:0000:0000:0000:ffff:0a00:0001 10.0.0.1 v2 eth2`
fn show_gids<'a>(
    device: &str,
    port: u8,
    mut words: impl Iterator<Item = &'a str>,
) -> Option<Vec<Item>> {
    let (index, text) = (words.next()?.parse().ok()?, words.next()?);
    text.parse::<Ipv6Addr>().ok()?;
    let version = words.find(|word| matches!(*word, "v1" | "v2"))?;
    let interface = words.next().and_then(name);
    // An InfiniBand port is listed as v1, with no interface.
    let is_roce = version == "v2" || interface.is_some();
    let link = Item::LikelyLink(if is_roce { Link::Roce } else { Link::Infiniband });
    let gid = Item::Gid(gid(index, text, version, interface)?);
    Some(vec![Item::Device(name(device)?), Item::Port(port), link, gid])
}

/// `mlx5_0 port 1 ==> ib0 (Up)`. The state is the interface's: IPoIB is often down on a good port.
fn ibdev2netdev(device: &str, line: &str) -> Option<Vec<Item>> {
    let (before, rest) = line.split_once("==>")?;
    let (port, interface) = (before.rsplit_once(" port ")?.1, name(rest)?);
    let is_ipoib = interface.starts_with("ib");
    let of_interface = match rest.split_ascii_whitespace().nth(1)? {
        "(Up)" => Some(PortState::Active),
        "(Down)" if interface.starts_with("en") || interface.starts_with("eth") => {
            Some(PortState::Down)
        }
        _ => None,
    };
    let mut items = vec![Item::Device(name(device)?), Item::Port(number(port)?)];
    items.extend(after(port, "(").and_then(state).map(Item::State));
    items.extend(of_interface.map(Item::LikelyState));
    items.push(Item::LikelyLink(if is_ipoib { Link::Infiniband } else { Link::Roce }));
    items.push(Item::PortInterface(interface));
    Some(items)
}

/// `link mlx5_0/1 state ACTIVE physical_state LINK_UP netdev eth2`
fn rdma_link(port: &str, line: &str) -> Option<Vec<Item>> {
    let (device, port) = port.split_once('/')?;
    let state = Item::State(state(after(line, " state ")?)?);
    let mut items = vec![Item::Device(name(device)?), Item::Port(number(port)?), state];
    items.push(Item::Physical(physical(after(line, " physical_state ")?)?));
    items.extend(after(line, " sm_lid ").and_then(number).map(Item::SmLid));
    let interface = after(line, " netdev ").and_then(name);
    if line.contains(" subnet_prefix ") {
        items.push(Item::Link(Link::Infiniband));
    } else if interface.is_some() {
        items.push(Item::LikelyLink(Link::Roce));
    }
    items.extend(interface.map(Item::PortInterface));
    Some(items)
}

/// `10.0.0.1/24 ...`, or `10.0.0.1 peer 10.0.0.2/31 ...`
fn address<'a>(mut words: impl Iterator<Item = &'a str>) -> Option<IpNet> {
    let own = words.next()?;
    own.parse().ok().or_else(|| {
        IpNet::new(own.parse().ok()?, words.nth(1)?.parse::<IpNet>().ok()?.prefix_len()).ok()
    })
}

fn new_interface(word: &str, up: bool, mtu: u32) -> Option<Interface> {
    let name = name(word)?;
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    let kind = match name.as_str() {
        "lo" => InterfaceKind::Loopback,
        _ if starts(&["docker", "virbr", "br-", "cni"]) => InterfaceKind::Bridge,
        _ => InterfaceKind::Other,
    };
    Some(Interface { name, kind, up, mtu, ..Interface::default() })
}

/// `2: eth0: <BROADCAST,UP,LOWER_UP> mtu 1500 ...`, or from `ip -o addr`, `2: eth0 inet 10.0.0.1/24`
fn interface(word: &str, line: &str) -> Option<Vec<Item>> {
    let mut words = line.split_ascii_whitespace().skip(2);
    match words.next()? {
        "inet" | "inet6" => Some(vec![
            Item::Interface(new_interface(word, true, 0)?),
            Item::Address(address(words)?),
        ]),
        flags if flags.starts_with('<') && flags.ends_with('>') && words.next()? == "mtu" => {
            let mtu = number(words.next()?)?;
            Some(vec![Item::Interface(new_interface(word, flags.contains("LOWER_UP"), mtu)?)])
        }
        _ => None,
    }
}

/// `eth0 UP 10.0.0.1/24 fe80::1/64`, from `ip -br addr`
fn brief_address<'a>(
    word: &str,
    state: &str,
    words: impl Iterator<Item = &'a str>,
) -> Option<Vec<Item>> {
    let mut addresses = words.filter_map(|word| word.parse().ok()).map(Item::Address).peekable();
    addresses.peek()?;
    let interface = Item::Interface(new_interface(word, !state.ends_with("DOWN"), 0)?);
    Some([interface].into_iter().chain(addresses).collect())
}

//! What the tools have shown of one host. Whatever is absent is unknown.

use railcheck_model::{Gid, Interface, InterfaceKind, Link, PortState, Rate, Text};

use super::tools::Item;

const MOST_PORTS: usize = 64;
const MOST_GIDS: usize = 64;
const MOST_INTERFACES: usize = 256;
const MOST_ADDRESSES: usize = 64;

#[derive(Default)]
pub(super) struct Node {
    pub(super) name: Text,
    pub(super) ports: Vec<Port>,
    pub(super) interfaces: Vec<Interface>,
    /// `ibv_devinfo` found none. Any that other tools list cannot be opened.
    pub(super) has_no_devices: bool,
    /// Its lines contradict each other, or do not fit, so they are of no use.
    pub(super) is_muddled: bool,
    /// The tools print a table in one go, so only the last can have been cut short.
    pub(super) cursor: Cursor,
}

#[derive(Default)]
pub(super) enum Cursor {
    #[default]
    None,
    Device(Device),
    Port(usize),
    Interface(usize),
}

#[derive(Clone, Default)]
pub(super) struct Device {
    pub(super) name: Text,
    guid: Option<u64>,
    link: Option<Link>,
}

#[derive(Default)]
pub(super) struct Port {
    pub(super) device: Device,
    pub(super) number: u8,
    link: Option<Link>,
    likely_link: Option<Link>,
    state: Option<PortState>,
    likely_state: Option<PortState>,
    pub(super) physical: Option<Text>,
    rate: Option<Rate>,
    lanes: Option<u32>,
    lane_rate: Option<Rate>,
    pub(super) mtu: Option<u32>,
    pub(super) sm_lid: Option<u32>,
    pub(super) interface: Option<Text>,
    pub(super) gids: Vec<Gid>,
    /// The output ended among its GIDs.
    pub(super) may_have_more_gids: bool,
}

impl Port {
    pub(super) fn link(&self) -> Option<Link> {
        let is_efa = self.device.name.starts_with("rdmap") || self.device.name.starts_with("efa");
        self.device.link.or(is_efa.then_some(Link::Efa)).or(self.link).or(self.likely_link)
    }

    pub(super) fn rate(&self) -> Option<Rate> {
        let of_lanes = || Some(Rate { mbps: self.lane_rate?.mbps.checked_mul(self.lanes?)? });
        self.rate.or_else(of_lanes)
    }

    pub(super) fn state(&self) -> Option<PortState> {
        self.state.or(self.likely_state)
    }

    pub(super) fn may_be_active(&self) -> bool {
        self.state().is_none_or(|state| state == PortState::Active)
    }
}

impl Node {
    /// Returns how many ports, GIDs, interfaces and addresses that added.
    pub(super) fn add(&mut self, item: Item) -> usize {
        match (item, &mut self.cursor) {
            (Item::NoDevices, _) => self.has_no_devices = true,
            (Item::Device(name), _) => {
                self.cursor = Cursor::Device(Device { name, ..Device::default() });
            }
            (Item::Guid(guid), Cursor::Device(device)) => device.guid = Some(guid),
            (Item::DeviceLink(link), Cursor::Device(device)) => device.link = Some(link),
            (Item::Port(number), Cursor::Device(device)) => {
                let device = device.clone();
                return self.open_port(device, number);
            }
            (Item::Port(number), &mut Cursor::Port(place)) => {
                return self.open_port(self.ports[place].device.clone(), number);
            }
            (Item::Interface(interface), _) => return self.open_interface(interface),
            (item, &mut Cursor::Port(place)) => return self.add_to_port(place, item),
            (Item::InterfaceKind(kind), &mut Cursor::Interface(place)) => {
                let own = &mut self.interfaces[place].kind;
                *own = if *own == InterfaceKind::Other { kind } else { *own };
            }
            (Item::Address(address), &mut Cursor::Interface(place)) => {
                let own = &mut self.interfaces[place].addresses;
                if own.len() < MOST_ADDRESSES && !own.contains(&address) {
                    own.push(address);
                    return 1;
                }
            }
            _ => {}
        }
        0
    }

    /// The output of a tool has ended, and `is_whole` if something shows that it was not cut.
    pub(super) fn close(&mut self, is_whole: bool) {
        if let Cursor::Port(place) = std::mem::take(&mut self.cursor) {
            self.ports[place].may_have_more_gids = !is_whole;
        }
    }

    fn open_port(&mut self, device: Device, number: u8) -> usize {
        let is_same = |port: &Port| port.device.name == device.name && port.number == number;
        if let Some(place) = self.ports.iter().position(is_same) {
            let known = &mut self.ports[place].device;
            self.is_muddled |= known.guid.zip(device.guid).is_some_and(|(old, new)| old != new);
            (known.guid, known.link) = (known.guid.or(device.guid), known.link.or(device.link));
            self.cursor = Cursor::Port(place);
            return 0;
        }
        if self.ports.len() == MOST_PORTS {
            (self.is_muddled, self.cursor) = (true, Cursor::None);
            return 0;
        }
        self.cursor = Cursor::Port(self.ports.len());
        self.ports.push(Port { device, number, ..Port::default() });
        1
    }

    /// A Kubernetes host has hundreds, of which the physical ones come first.
    fn open_interface(&mut self, interface: Interface) -> usize {
        let known = self.interfaces.iter().position(|own| own.name == interface.name);
        match known {
            Some(place) if interface.mtu > 0 => {
                let own = &mut self.interfaces[place];
                (own.mtu, own.up) = (interface.mtu, interface.up);
            }
            Some(_) => {}
            None if self.interfaces.len() == MOST_INTERFACES => {
                self.cursor = Cursor::None;
                return 0;
            }
            None => self.interfaces.push(interface),
        }
        self.cursor = Cursor::Interface(known.unwrap_or(self.interfaces.len() - 1));
        usize::from(known.is_none())
    }

    fn add_to_port(&mut self, place: usize, item: Item) -> usize {
        let port = &mut self.ports[place];
        match item {
            Item::State(state) => port.state = Some(state),
            Item::LikelyState(state) => port.likely_state = Some(state),
            Item::Physical(physical) => port.physical = Some(physical),
            Item::Link(link) => port.link = Some(link),
            Item::LikelyLink(link) => port.likely_link = Some(link),
            Item::Rate(rate) => port.rate = Some(rate),
            Item::Lanes(lanes) => port.lanes = Some(lanes),
            Item::LaneRate(rate) => port.lane_rate = Some(rate),
            Item::Mtu(mtu) => port.mtu = Some(mtu),
            Item::SmLid(lid) => port.sm_lid = Some(lid).filter(|lid| *lid > 0),
            Item::PortInterface(name) => port.interface = Some(name),
            Item::Gid(gid) => match port.gids.binary_search_by_key(&gid.index, |own| own.index) {
                Ok(at) => {
                    self.is_muddled |= port.gids[at].gid != gid.gid;
                    if gid.interface.is_some() {
                        port.gids[at] = gid;
                    }
                }
                Err(at) if port.gids.len() < MOST_GIDS => {
                    port.gids.insert(at, gid);
                    return 1;
                }
                Err(_) => {}
            },
            _ => {}
        }
        0
    }
}

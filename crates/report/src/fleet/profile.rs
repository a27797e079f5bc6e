//! What of a node is compared with others and with its own past. Addresses are left out, since
//! they always differ, and so are the interfaces that come and go with containers.

use std::{collections::BTreeMap, fmt};

use itertools::{EitherOrBoth, Itertools};
use railcheck_model::{
    Code, Device, Interface, InterfaceKind, Inventory, Link, Part, Port, PortState, Rate, Text,
    hostlist,
};

use crate::phrase;

/// Each port and interface, sorted by name.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Profile(Vec<(Text, State)>);

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum State {
    Up {
        kind: Kind,
        rate: Option<Rate>,
        mtu: Option<u32>,
        is_addressed: bool,
    },
    /// With the words for it, such as `down (Polling)`.
    Down(Text),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Kind {
    Port { link: Link, sm_lid: Option<u32> },
    Interface(InterfaceKind),
}

impl Profile {
    pub(super) fn of(inventory: &Inventory) -> Self {
        let ports = inventory
            .ports()
            .map(|(device, port)| (device.port_name(port), State::of_port(device, port)));
        let interfaces = inventory.interfaces.iter().filter_map(|interface| {
            Some((interface.name.clone(), State::of_interface(interface)?))
        });
        Self(ports.chain(interfaces).sorted().collect())
    }

    pub(super) fn parts(&self) -> Vec<Part> {
        fold(self.0.iter().map(|(name, state)| (name, (Some(state), None)))).collect()
    }

    /// What differs from `usual`, with its state there.
    pub(super) fn differences(&self, usual: &Self) -> Vec<Part> {
        fold(self.unlike(usual).map(|(name, (own, usual))| (name, (own, Some(usual))))).collect()
    }

    /// Each port or interface that is worse than in `usual`, with a code and in words.
    pub(super) fn faults(&self, usual: &Self) -> Vec<(Text, Code, String)> {
        let fault = |(name, (own, usual)): (&Text, (Option<&State>, Option<&State>))| {
            let usual = usual.filter(|usual| usual.is_up())?;
            let (code, state) = match own {
                Some(own) if own.is_as_good_as(usual) => return None,
                Some(own) if own.is_up() => (Code::LayoutMismatch, own.to_string()),
                _ => (Code::LinkDown, own.map_or("absent".into(), State::to_string)),
            };
            Some((name.clone(), code, format!("is {state}; usually {usual}")))
        };
        self.unlike(usual).filter_map(fault).collect()
    }

    pub(super) fn distance(&self, other: &Self) -> usize {
        self.unlike(other).count()
    }

    fn unlike<'a>(
        &'a self,
        other: &'a Self,
    ) -> impl Iterator<Item = (&'a Text, (Option<&'a State>, Option<&'a State>))> {
        let pairs = self.0.iter().merge_join_by(&other.0, |a, b| a.0.cmp(&b.0));
        let states = pairs.map(|pair: EitherOrBoth<_>| {
            let name = &pair.clone().reduce(|own, _| own).0;
            (name, pair.map_any(|named| &named.1, |named| &named.1).left_and_right())
        });
        states.filter(|(_, (own, other))| own != other)
    }

    /// Whether each thing that works in `usual` has one here that is as good, under any name.
    pub(super) fn matches_up_to(&self, usual: &Self) -> bool {
        let mut spare = self.0.iter().map(|(_, state)| state).sorted().collect_vec();
        let needed = usual.0.iter().map(|(_, state)| state).filter(|state| state.is_up());
        needed.sorted().all(|needed| {
            let found = spare.iter().position(|own| own.is_as_good_as(needed));
            found.map(|place| spare.remove(place)).is_some()
        })
    }

    /// The number of RDMA ports that are up.
    pub(super) fn ports(&self) -> usize {
        self.0.iter().filter_map(|(_, state)| state.port_rate()).count()
    }

    /// Whether an RDMA port is slower than in `usual`.
    pub(super) fn has_slower_port(&self, usual: &Self) -> bool {
        self.unlike(usual).any(|(_, (own, usual))| {
            let rates = own.and_then(State::port_rate).zip(usual.and_then(State::port_rate));
            rates.is_some_and(|(own, usual)| own.is_some() && own < usual)
        })
    }

    /// Whether this is the hardware of `usual`, with something down that is up there.
    pub(super) fn is_broken_copy_of(&self, usual: &Self) -> bool {
        self.unlike(usual).all(|(_, (own, usual))| own.is_some() && usual.is_some())
            && self.unlike(usual).any(|(_, (own, usual))| {
                own.is_some_and(|state| !state.is_up()) && usual.is_some_and(State::is_up)
            })
    }
}

/// A state, which is absent with the port, and the usual one if there is a comparison.
type Compared<'a> = (Option<&'a State>, Option<Option<&'a State>>);

fn fold<'a>(each: impl Iterator<Item = (&'a Text, Compared<'a>)>) -> impl Iterator<Item = Part> {
    let mut by_state: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    each.for_each(|(name, states)| by_state.entry(states).or_default().push(name));
    let describe = |state: Option<&State>| state.map_or("absent".into(), State::to_string);
    by_state.into_iter().map(move |((own, usual), names)| Part {
        names: hostlist::brief(names),
        state: describe(own),
        usual: usual.map(describe),
    })
}

impl State {
    fn of_port(device: &Device, port: &Port) -> Self {
        if port.state != PortState::Active || device.unusable.is_some() {
            return Self::Down(phrase::outage(device, port).into());
        }
        let is_roce = port.link == Link::Roce;
        Self::Up {
            kind: Kind::Port { link: port.link, sm_lid: port.sm_lid.filter(|_| !is_roce) },
            rate: port.rate,
            mtu: port.mtu,
            is_addressed: port.is_addressed(),
        }
    }

    fn of_interface(interface: &Interface) -> Option<Self> {
        let up = Self::Up {
            kind: Kind::Interface(interface.kind),
            rate: interface.speed_mbps.map(|mbps| Rate { mbps }),
            mtu: Some(interface.mtu),
            is_addressed: interface.is_addressed(),
        };
        interface.is_lasting().then(|| if interface.up { up } else { Self::Down("down".into()) })
    }

    /// Present for an RDMA port that is up.
    fn port_rate(&self) -> Option<Option<Rate>> {
        match self {
            Self::Up { kind: Kind::Port { .. }, rate, .. } => Some(*rate),
            _ => None,
        }
    }

    fn is_up(&self) -> bool {
        matches!(self, Self::Up { .. })
    }

    fn is_as_good_as(&self, other: &Self) -> bool {
        match (self, other) {
            (
                Self::Up { kind, rate, mtu, is_addressed },
                Self::Up { kind: its_kind, rate: its_rate, mtu: its_mtu, is_addressed: its },
            ) => (kind, mtu) == (its_kind, its_mtu) && rate >= its_rate && is_addressed >= its,
            _ => false,
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, rate, mtu, is_addressed) = match self {
            Self::Down(words) => return words.fmt(f),
            Self::Up { kind, rate, mtu, is_addressed } => (kind, rate, mtu, is_addressed),
        };
        let (title, sm_lid) = match kind {
            Kind::Port { link, sm_lid } => (link.title(), *sm_lid),
            Kind::Interface(kind) => (kind.as_str(), None),
        };
        let words = [
            Some(title.to_owned()),
            rate.map(|rate| rate.to_string()),
            mtu.map(|mtu| format!("mtu {mtu}")),
            sm_lid.map(|lid| format!("SM LID {lid}")),
            (!is_addressed).then(|| "no address".into()),
        ];
        words.iter().flatten().format(", ").fmt(f)
    }
}

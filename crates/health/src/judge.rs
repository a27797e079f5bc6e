//! A node's faults.

use railcheck_model::{
    CounterRule, Counters, Device, Fault, FaultKind, Health, Interface, InterfaceKind, Inventory,
    Pcie, Port, PortState, Rate, Selector, Severity, Text,
};

use crate::{
    layout::{Declared, Layout, Section},
    usage::{is_interface_excluded, is_meant_for_use, is_port_excluded, is_port_in_use},
};

/// By the node's section of the layout, which says what jobs use. Without one, by what is in use.
/// What is excluded is never judged.
pub fn judge(node: &Inventory, layout: &Layout, exclude: &[Selector]) -> Health {
    let section = layout.section_of(&node.node);
    let mut judge = Judge { node, exclude, faults: Vec::new() };
    match section {
        Some(section) => judge.by_section(section),
        None => judge.alone(),
    }
    judge.faults.sort_by_key(|fault| fault.severity);
    Health { section: section.map(|section| section.hosts.clone()), faults: judge.faults }
}

struct Judge<'a> {
    node: &'a Inventory,
    exclude: &'a [Selector],
    faults: Vec<Fault>,
}

impl Judge<'_> {
    fn add(&mut self, port: &str, severity: Severity, kind: FaultKind) {
        self.faults.push(Fault { port: port.into(), severity, kind });
    }

    fn alone(&mut self) {
        let (node, exclude) = (self.node, self.exclude);
        let is_way_out = |interface: &Interface| {
            interface.up && interface.is_addressed() && interface.kind != InterfaceKind::Loopback
        };
        if !node.interfaces.is_empty() && !node.interfaces.iter().any(is_way_out) {
            self.add("", Severity::Error, FaultKind::NoNetwork);
        }
        for (device, port) in node.ports() {
            let name = || device.port_name(port);
            let is_up = port.state == PortState::Active;
            if is_up && is_quiet(device.pcie, &port.counters)
                || device.manages_nvswitch
                || is_port_excluded(exclude, device, port)
            {
                continue;
            } else if !is_up && looks_cabled(node, device, port) {
                self.add(&name(), Severity::Warning, FaultKind::PerhapsDown(outage(port)));
            } else if is_port_in_use(device, port) {
                self.pcie_against_best(name, device.pcie, port.rate);
                self.counters(name, port.counters.as_deref());
            }
        }
        for interface in &node.interfaces {
            let name = || interface.name.clone();
            if interface.up && is_quiet(interface.pcie, &interface.counters)
                || !is_meant_for_use(interface)
                || is_interface_excluded(exclude, interface)
            {
                continue;
            } else if interface.up {
                self.pcie_against_best(name, interface.pcie, speed(interface));
                self.counters(name, interface.counters.as_deref());
            } else if interface.is_addressed() {
                self.add(&name(), Severity::Warning, FaultKind::PerhapsDown(None));
            }
        }
    }

    fn by_section(&mut self, section: &Section) {
        let (node, exclude) = (self.node, self.exclude);
        let is_left_out = |name: &str| exclude.iter().any(|selector| selector.matches_name(name));
        for (name, declared) in &section.ports {
            match find_port(node, name) {
                Some((device, port)) if is_port_excluded(exclude, device, port) => {}
                Some((device, port)) => self.port(name, device, port, declared),
                None if is_left_out(name) => {}
                None => self.add(name, Severity::Error, FaultKind::Absent),
            }
        }
        for (name, declared) in &section.interfaces {
            match node.interface(name) {
                Some(interface) if is_interface_excluded(exclude, interface) => {}
                Some(interface) => self.interface(interface, declared),
                // With none at all, they are unknown.
                None if is_left_out(name) || node.interfaces.is_empty() => {}
                None => self.add(name, Severity::Error, FaultKind::Absent),
            }
        }
        if section.needs_peer_memory && node.context.peer_memory != Some(true) {
            self.add("", Severity::Error, FaultKind::NoPeerMemory);
        }
    }

    fn port(&mut self, name: &Text, device: &Device, port: &Port, declared: &Declared) {
        if port.state != PortState::Active {
            return self.add(name, Severity::Error, FaultKind::Down(outage(port)));
        }
        if device.unusable.is_some() && declared.opens {
            self.add(name, Severity::Error, FaultKind::CannotOpen);
        }
        if let Some(declared) = declared.link.filter(|link| *link != port.link) {
            self.add(name, Severity::Error, FaultKind::OtherLink { has: port.link, declared });
        }
        if let Some((has, declared)) = device.firmware.clone().zip(declared.firmware.clone())
            && numbers(&has).lt(numbers(&declared))
        {
            self.add(name, Severity::Warning, FaultKind::OldFirmware { has, declared });
        }
        let link = Working {
            is_addressed: port.is_addressed(),
            rate: port.rate.filter(|_| !port.rate_is_nominal),
            mtu: port.mtu,
            pcie: device.pcie,
            counters: port.counters.as_deref(),
        };
        self.working(name, link, declared);
    }

    fn interface(&mut self, interface: &Interface, declared: &Declared) {
        if !interface.up {
            return self.add(&interface.name, Severity::Error, FaultKind::Down(None));
        }
        let link = Working {
            is_addressed: interface.is_addressed(),
            rate: speed(interface),
            mtu: Some(interface.mtu),
            pcie: interface.pcie,
            counters: interface.counters.as_deref(),
        };
        self.working(&interface.name, link, declared);
    }

    fn working(&mut self, name: &Text, link: Working<'_>, declared: &Declared) {
        let slow = link.rate.zip(declared.rate).filter(|(has, declared)| has < declared);
        let mtu = link.mtu.zip(declared.mtu).filter(|(has, declared)| has != declared);
        let pcie = link.pcie.map(|pcie| pcie.now).zip(declared.pcie);
        let pcie = pcie.filter(|(has, declared)| has.rate() < declared.rate());
        let kinds = [
            (declared.is_addressed && !link.is_addressed).then_some(FaultKind::NoAddress),
            slow.map(|(has, declared)| FaultKind::Slow { has, declared }),
            mtu.map(|(has, declared)| FaultKind::Mtu { has, declared }),
            pcie.map(|(has, declared)| FaultKind::PcieBelowDeclared { has, declared }),
        ];
        kinds.into_iter().flatten().for_each(|kind| self.add(name, Severity::Error, kind));
        if declared.pcie.is_none() {
            self.pcie_against_best(|| name.clone(), link.pcie, link.rate);
        }
        self.counters(|| name.clone(), link.counters);
    }

    /// It costs nothing while the bus still outruns the port.
    fn pcie_against_best(
        &mut self,
        name: impl Fn() -> Text,
        pcie: Option<Pcie>,
        rate: Option<Rate>,
    ) {
        if let Some(pcie) = pcie.filter(Pcie::is_degraded) {
            let holds_back = rate.is_some_and(|rate| pcie.now.rate() < rate);
            let severity = if holds_back { Severity::Error } else { Severity::Warning };
            self.add(&name(), severity, FaultKind::PcieBelowBest(pcie));
        }
    }

    fn counters(&mut self, name: impl Fn() -> Text, counters: Option<&Counters>) {
        let Some(Counters { totals, rising }) = counters else { return };
        for rule in CounterRule::ALL {
            if rising.contains(rule.name()) {
                self.add(&name(), rule.severity, FaultKind::Rising(rule));
            } else if rule.ceiling.is_some_and(|ceiling| totals.get(rule.name()) == Some(&ceiling))
            {
                self.add(&name(), Severity::Warning, FaultKind::Saturated(rule));
            }
        }
    }
}

/// What a port that is active and an interface that is up have in common.
struct Working<'a> {
    is_addressed: bool,
    rate: Option<Rate>,
    mtu: Option<u32>,
    pcie: Option<Pcie>,
    counters: Option<&'a Counters>,
}

/// True of nearly every link of a large fleet, and quick to tell.
fn is_quiet(pcie: Option<Pcie>, counters: &Option<Box<Counters>>) -> bool {
    counters.is_none() && !pcie.is_some_and(|pcie| pcie.is_degraded())
}

/// A device's name alone stands for its first port.
fn find_port<'a>(node: &'a Inventory, name: &str) -> Option<(&'a Device, &'a Port)> {
    node.ports().find(|(device, port)| match name.strip_prefix(device.name.as_str()) {
        Some("") => true,
        Some(rest) => rest.strip_prefix(':').is_some_and(|number| number.parse() == Ok(port.port)),
        None => false,
    })
}

/// It has a signal, or it is like a card that works and is its GPU's only one.
fn looks_cabled(node: &Inventory, device: &Device, port: &Port) -> bool {
    let active = || node.ports().filter(|(_, port)| port.state == PortState::Active);
    matches!(port.state, PortState::Init | PortState::Armed)
        || device.gpu.is_some()
            && active().any(|(other, its)| other.pci_id == device.pci_id && its.link == port.link)
            && active().all(|(other, _)| other.gpu != device.gpu)
}

fn outage(port: &Port) -> Option<Text> {
    match port.state {
        PortState::Down => port.physical.clone(),
        other => Some(other.as_str().into()),
    }
}

fn speed(interface: &Interface) -> Option<Rate> {
    interface.speed_mbps.map(|mbps| Rate { mbps })
}

fn numbers(version: &str) -> impl Iterator<Item = u64> {
    version.split(|letter: char| !letter.is_ascii_digit()).filter_map(|part| part.parse().ok())
}

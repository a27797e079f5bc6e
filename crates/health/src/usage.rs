//! Which ports and interfaces jobs use, where no layout says.

use railcheck_model::{Device, Interface, InterfaceKind, Link, Port, PortState, Selector};

pub(crate) fn is_port_in_use(device: &Device, port: &Port) -> bool {
    port.state == PortState::Active && port.is_addressed() && !device.manages_nvswitch
}

/// Bridges come and go with containers, so a card that serves one stands for it.
pub(crate) fn is_meant_for_use(interface: &Interface) -> bool {
    let serves_a_bridge = interface.bridge.is_some() && interface.kind != InterfaceKind::Veth;
    interface.is_lasting() && (interface.is_addressed() || serves_a_bridge)
}

pub(crate) fn is_port_excluded(exclude: &[Selector], device: &Device, port: &Port) -> bool {
    exclude.iter().any(|selector| {
        let interfaces = port.gids.iter().map(|gid| &gid.interface).chain([&port.interface]);
        let mut addresses = port.gids.iter().filter(|_| port.link == Link::Roce);
        selector.matches_name(&device.name)
            || selector.matches_name(&format!("{}:{}", device.name, port.port))
            || interfaces.flatten().any(|name| selector.matches_name(name))
            || addresses.any(|gid| selector.matches_address(gid.address()))
    })
}

pub(crate) fn is_interface_excluded(exclude: &[Selector], interface: &Interface) -> bool {
    exclude.iter().any(|selector| {
        selector.matches_name(&interface.name)
            || interface.addresses.iter().any(|own| selector.matches_address(own.addr()))
    })
}

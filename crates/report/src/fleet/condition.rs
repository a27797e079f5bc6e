//! Changes to a node that leave its ports and interfaces as they look.

use std::collections::BTreeMap;

use itertools::Itertools;
use railcheck_model::{Counters, Inventory, Pcie, Text, hostlist};

/// What one of the two inventories does not know has not changed.
pub(super) fn changes(before: &Inventory, after: &Inventory) -> Vec<String> {
    let earlier: BTreeMap<_, _> = facts(before).collect();
    let changed = facts(after).filter(|(key, now)| earlier.get(key).is_some_and(|was| was != now));
    let alike = changed.map(|((name, _), now)| (now, name)).into_group_map();
    let phrase = |(now, names): (String, Vec<Text>)| {
        format!("{} {now}", hostlist::brief(names.iter().map(Text::as_str)))
    };
    alike.into_iter().map(phrase).sorted().collect()
}

/// Each by its owner and its kind.
fn facts(node: &Inventory) -> impl Iterator<Item = ((Text, &'static str), String)> {
    let of_link = |name: Text, pcie: Option<Pcie>, counters: Option<&Counters>| {
        let rising = match counters.filter(|counters| !counters.rising.is_empty()) {
            Some(counters) => format!("now counts {}", counters.rising.iter().join(", ")),
            None => "no longer counts errors".into(),
        };
        let pcie = pcie.map(|pcie| ((name.clone(), "pcie"), format!("now on PCIe {}", pcie.now)));
        pcie.into_iter().chain([((name, "counters"), rising)])
    };
    let ports = node.ports().flat_map(move |(device, port)| {
        of_link(device.port_name(port), device.pcie, port.counters.as_deref())
    });
    let interfaces = node.interfaces.iter().filter(|interface| interface.is_lasting());
    let interfaces = interfaces.flat_map(move |interface| {
        of_link(interface.name.clone(), interface.pcie, interface.counters.as_deref())
    });
    let firmware = node.rdma.iter().filter_map(|device| {
        let now = format!("now has firmware {}", device.firmware.as_ref()?);
        Some(((device.name.clone(), "firmware"), now))
    });
    let peer_memory = node.context.peer_memory.map(|is_loaded| {
        let now = if is_loaded { "now loaded" } else { "no longer loaded" };
        (("GPU peer memory".into(), "module"), now.into())
    });
    ports.chain(interfaces).chain(firmware).chain(peer_memory)
}

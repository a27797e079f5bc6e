//! What netlink does not give of an interface: its speed and the ARP settings in force.

use std::{io, path::Path};

use itertools::Itertools;
use railcheck_model::{Arp, InterfaceKind};

use super::links::Link;
use crate::{reading::Gaps, sysfs};

/// What the kernel says of every veth.
const VETH_MBPS: u32 = 10_000;

pub(super) fn read<'a>(sys: &Path, links: impl Iterator<Item = &'a mut Link>, gaps: &mut Gaps) {
    let everywhere = gaps.keep("ARP settings", arp("all"));
    // Reading a speed may ask the firmware, so only interfaces that can carry a job are asked.
    for link in links.filter(|link| link.interface.up && !link.interface.addresses.is_empty()) {
        link.interface.speed_mbps = match link.interface.kind {
            InterfaceKind::Loopback => continue,
            InterfaceKind::Veth => Some(VETH_MBPS),
            _ => gaps.keep(format!("speed of {}", link.interface.name), speed(sys, link)).flatten(),
        };
        let interface = &mut link.interface;
        if interface.addresses.iter().any(|address| address.addr().is_ipv4()) {
            interface.arp = everywhere.zip(arp(&interface.name).ok()).map(|(all, own)| Arp {
                ignore: all.ignore.max(own.ignore),
                announce: all.announce.max(own.announce),
                filter: all.filter || own.filter,
            });
        }
    }
}

fn speed(sys: &Path, link: &Link) -> io::Result<Option<u32>> {
    let folder = sys.join("class/net").join(&link.interface.name);
    let address = link.hardware_address.iter().map(|byte| format!("{byte:02x}")).join(":");
    if sysfs::text(folder.join("address"))? != address {
        return Err(io::Error::other("/sys shows another network namespace"));
    }
    // A driver that knows no speed gives -1, or fails the read.
    Ok(sysfs::value(folder.join("speed")).ok().filter(|mbps| (1..u32::MAX).contains(mbps)))
}

fn arp(interface: &str) -> io::Result<Arp> {
    let folder = Path::new("/proc/sys/net/ipv4/conf").join(interface);
    Ok(Arp {
        ignore: sysfs::value(folder.join("arp_ignore"))?,
        announce: sysfs::value(folder.join("arp_announce"))?,
        filter: sysfs::text(folder.join("arp_filter"))? != "0",
    })
}

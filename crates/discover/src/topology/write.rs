//! A topology file that puts each NIC where its rail's NIC should be.
//!
//! NICs only take each other's places, so the node looks to NCCL like one that is cabled rightly.

use std::{fmt, path::Path};

use itertools::Itertools;
use railcheck_model::{Device, GpuPath, Inventory, NicGpus};
use roxmltree::Node;

use super::{Layout, NO_FILE, merges_functions, parse, text};
use crate::{gpus::socket, pci::Position};

/// Starts from the file that NCCL would load, if there is one.
pub(crate) fn rearranged(sys: &Path, node: &Inventory, wanted: &NicGpus) -> Result<String, String> {
    let own = node.context.nccl.as_ref().and_then(|nccl| nccl.topology.as_ref());
    let source = own.map(|own| text(Path::new(&own.path))).transpose();
    let source = source.map_err(|error| error.to_string())?;
    let document = parse(source.as_deref().unwrap_or(NO_FILE))?;
    let layout = Layout { document, sys, merges_functions: merges_functions(&node.context) };
    let gpus = layout.gpus().into_iter().map(|(_, position)| position).collect_vec();
    let cards = layout.in_order(&node.rdma).unique_by(|device| layout.card(device));
    let slots = cards.filter_map(|device| {
        let position = layout.of_device(device)?;
        Some((position.nearest(&gpus)?, position))
    });
    let slots = slots.into_group_map();

    let mut system = Element::copy_of(layout.document.root_element());
    // 2.21 takes a CPU that the file leaves out for another host's. Left to itself, NCCL puts those
    // of the job's GPUs first.
    let held = node.context.gpus.iter().flat_map(|gpus| gpus.held());
    let held = held.filter_map(|(gpu, _)| gpus.get(usize::from(gpu)).cloned());
    let nics = node.rdma.iter().filter_map(|device| layout.of_device(device));
    for position in held.chain(nics).chain(gpus.iter().cloned()) {
        system.make(&Position { switches: Vec::new(), ..position });
    }
    let mut done = Vec::new();
    for (name, gpu) in &wanted.0 {
        let device = node.rdma.iter().find(|device| device.name == name);
        let found = device.and_then(|own| Some((own, layout.card(own)?, layout.of_device(own)?)));
        let (device, card, real) =
            found.ok_or_else(|| format!("no PCI device is called {name}"))?;
        if done.iter().any(|(other, _)| *other == card) {
            continue;
        }
        let beside = slots.iter().filter(|((own, _), _)| own == gpu).min_by_key(|(near, _)| *near);
        let (_, beside) = beside.ok_or_else(|| format!("GPU {gpu} has no NIC beside it"))?;
        let earlier = done.iter().filter(|(_, own)| own == gpu).count();
        let slot = &beside[earlier.min(beside.len() - 1)];
        let is_near = real.path_to(slot) <= GpuPath::Pxb;
        if !is_near && socket(sys, &real).is_none_or(|own| Some(own) != socket(sys, slot)) {
            return Err(format!("{name} is not known to be on the socket of GPU {gpu}"));
        }
        let element = system.take(device, &card).unwrap_or(Element::new("pci", "busid", &card));
        system.make(slot).children.push(element);
        done.push((card, *gpu));
    }
    Ok(system.to_string())
}

struct Element {
    tag: String,
    attributes: Vec<(String, String)>,
    children: Vec<Element>,
}

impl Element {
    fn new(tag: &str, name: &str, value: &str) -> Self {
        Self {
            tag: tag.into(),
            attributes: vec![(name.into(), value.into())],
            children: Vec::new(),
        }
    }

    fn copy_of(node: Node) -> Self {
        Self {
            tag: node.tag_name().name().into(),
            attributes: node
                .attributes()
                .map(|own| (own.name().into(), own.value().into()))
                .collect(),
            children: node.children().filter(Node::is_element).map(Self::copy_of).collect(),
        }
    }

    fn is(&self, tag: &str, name: &str, value: &str) -> bool {
        self.tag == tag && self.attributes.iter().any(|own| own.0 == name && own.1 == value)
    }

    /// Whether it is the device's `pci`, or a `nic` of its that stands under no `pci`.
    fn stands_for(&self, device: &Device, card: &str) -> bool {
        let names_it =
            |nic: &Self| nic.children.iter().any(|net| net.is("net", "name", &device.name));
        self.is("pci", "busid", card)
            || names_it(self)
            || self.tag == "pci" && self.children.iter().any(names_it)
    }

    fn take(&mut self, device: &Device, card: &str) -> Option<Self> {
        match self.children.iter().position(|child| child.stands_for(device, card)) {
            Some(place) => Some(self.children.remove(place)),
            None => self.children.iter_mut().find_map(|child| child.take(device, card)),
        }
    }

    /// The element at this position. NCCL fills in from sysfs whatever a new one lacks.
    fn make(&mut self, position: &Position) -> &mut Self {
        let cpu = self.child("cpu", "numaid", position.numa_node.as_deref().unwrap_or("-1"));
        position.switches.iter().fold(cpu, |above, own| above.child("pci", "busid", &own.address))
    }

    fn child(&mut self, tag: &str, name: &str, value: &str) -> &mut Self {
        let place = self.children.iter().position(|child| child.is(tag, name, value));
        let place = place.unwrap_or_else(|| {
            self.children.push(Self::new(tag, name, value));
            self.children.len() - 1
        });
        &mut self.children[place]
    }
}

/// The width is the indent. NCCL knows no escapes, and no `<?xml ...?>` line.
impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let indent = f.width().unwrap_or(0);
        write!(f, "{:indent$}<{}", "", self.tag)?;
        self.attributes.iter().try_for_each(|(name, value)| write!(f, " {name}=\"{value}\""))?;
        if self.children.is_empty() {
            return writeln!(f, "/>");
        }
        writeln!(f, ">")?;
        self.children.iter().try_for_each(|child| write!(f, "{child:0$}", indent + 2))?;
        writeln!(f, "{:indent$}</{}>", "", self.tag)
    }
}

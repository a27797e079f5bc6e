//! The topology file that NCCL will load. What it says of a card overrules the PCI tree, and what
//! it leaves out is still taken from there.

mod write;

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use itertools::Itertools;
use railcheck_model::{Context, Device, NicPlace, Text, Topology};
use roxmltree::{Document, Node, ParsingOptions};

pub(crate) use self::write::rearranged;
use crate::{
    pci::{self, Position, Slot, Switch},
    reading::{Gaps, LONG_DEADLINE, Reading},
};

const DEFAULT_FILE: &str = "/var/run/nvidia-topologyd/virtualTopology.xml";
const NO_FILE: &str = r#"<system version="1"/>"#;
/// NCCL itself takes 256 elements, which real files spell in under 50 KiB.
const MOST_BYTES: u64 = 1 << 20;
/// Comments and the white space between elements count too.
const MOST_NODES: u32 = 2048;

fn setting<'a>(context: &'a Context, name: &str) -> Option<&'a Text> {
    context.env.get(name).or_else(|| context.nccl.as_ref()?.conf.get(name))
}

fn merges_functions(context: &Context) -> bool {
    setting(context, "NCCL_IB_MERGE_VFS").is_none_or(|value| value != "0")
}

/// Gives where the file puts the GPUs, if there is a file.
pub(crate) fn add_to(
    context: &mut Context,
    sys: &Path,
    devices: &[Device],
    gaps: &mut Gaps,
) -> Option<Vec<(Slot, Position)>> {
    let named = setting(context, "NCCL_TOPO_FILE").cloned();
    let merges_functions = merges_functions(context);
    let (sys, devices) = (PathBuf::from(sys), devices.to_vec());
    let reading = Reading::start("NCCL's topology file", LONG_DEADLINE, move |gaps| {
        // NCCL goes on without a file that is missing, and an empty name switches the default off.
        let is_expected = named.as_ref().is_some_and(|path| !path.is_empty());
        let path = named.unwrap_or(DEFAULT_FILE.into());
        let file = Path::new(&path);
        let text = (is_expected || file.exists()).then(|| gaps.keep(&path, text(file)))??;
        let document = gaps.keep(&path, parse(&text))?;
        let layout = Layout { document, sys: &sys, merges_functions };
        Some((Topology { path, nics: places(&layout, &devices) }, layout.gpus()))
    });
    let (topology, gpus) = reading.finish(gaps)??;
    context.nccl.get_or_insert_default().topology = Some(topology);
    Some(gpus)
}

fn text(file: &Path) -> io::Result<String> {
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let text = io::read_to_string(File::open(file)?.take(MOST_BYTES + 1))?;
    if text.len() as u64 > MOST_BYTES {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    Ok(text)
}

/// NCCL's own parser knows less than XML, and fails the job over what it does not know.
fn parse(text: &str) -> Result<Document<'_>, String> {
    let options = ParsingOptions { nodes_limit: MOST_NODES, ..ParsingOptions::default() };
    let document = Document::parse_with_options(text, options)
        .map_err(|error| format!("it is not a topology in XML: {error}"))?;
    let mut between_tags =
        document.descendants().filter(Node::is_text).filter_map(|node| node.text());
    let obstacle = if text.starts_with('\u{feff}') {
        "a byte order mark"
    } else if text.starts_with("<?") {
        "the <?xml ...?> line"
    } else if between_tags.any(|text| text.contains(|c| !" \r\n".contains(c))) {
        "tabs or text between the tags"
    } else if !document.root_element().has_tag_name("system") {
        "anything but <system> as the outermost tag"
    } else {
        return Ok(document);
    };
    Err(format!("NCCL cannot read {obstacle}"))
}

fn places(layout: &Layout, devices: &[Device]) -> Vec<NicPlace> {
    let gpus = layout.gpus().into_iter().map(|(_, position)| position).collect_vec();
    let place = |device: &Device| {
        let (gpu, gpu_path) = layout.of_device(device)?.nearest(&gpus)?;
        Some(NicPlace { device: device.name.clone(), gpu, gpu_path })
    };
    layout.in_order(devices).filter_map(place).collect()
}

/// The file, laid over the PCI tree.
struct Layout<'a> {
    document: Document<'a>,
    sys: &'a Path,
    /// `NCCL_IB_MERGE_VFS`.
    merges_functions: bool,
}

impl Layout<'_> {
    fn gpus(&self) -> Vec<(Slot, Position)> {
        pci::gpus(self.sys).into_iter().map(|gpu| (gpu.clone(), self.of_slot(&gpu))).collect()
    }

    /// NCCL keeps the file's order, and sorts the cards that it finds itself by their addresses.
    fn in_order<'d>(&self, devices: &'d [Device]) -> impl Iterator<Item = &'d Device> {
        devices.iter().sorted_by_cached_key(|device| {
            let card = self.card(device);
            let element = self.find("net", "name", &device.name);
            let element = element.or_else(|| self.find("pci", "busid", card.as_ref()?));
            (element.map_or(u32::MAX, |element| element.id().get()), card)
        })
    }

    /// The address of its card's first function.
    fn card(&self, device: &Device) -> Option<String> {
        let address = device.pci.as_ref()?;
        Some(match self.merges_functions {
            true => format!("{}:00.0", address.rsplit_once(':')?.0),
            false => format!("{}.0", address.rsplit_once('.')?.0),
        })
    }

    /// NCCL looks for the device's name, and then for its card.
    fn of_device(&self, device: &Device) -> Option<Position> {
        if let Some(net) = self.find("net", "name", &device.name) {
            return Some(
                self.above(net.ancestors().find(|up| up.has_tag_name("pci")).unwrap_or(net)),
            );
        }
        let (address, card) = (device.pci.as_ref()?, self.card(device)?);
        self.of_address(&card).or_else(|| {
            Some(self.of_slot(&Slot::at(self.sys, &card).or_else(|| Slot::at(self.sys, address))?))
        })
    }

    fn of_slot(&self, slot: &Slot) -> Position {
        slot.position(|address| self.of_address(address))
    }

    fn of_address(&self, address: &str) -> Option<Position> {
        self.find("pci", "busid", address).map(|element| self.above(element))
    }

    fn find(&self, tag: &str, attribute: &str, value: &str) -> Option<Node<'_, '_>> {
        let mut elements = self.document.descendants().filter(|node| node.has_tag_name(tag));
        elements.find(|element| element.attribute(attribute) == Some(value))
    }

    fn above(&self, element: Node) -> Position {
        let enclosing = |tag| element.ancestors().skip(1).filter(move |up| up.has_tag_name(tag));
        let switch = |element: Node| {
            let address = element.attribute("busid").unwrap_or_default();
            let real = Slot::at(self.sys, address);
            Switch::new(address.into(), |name| {
                element.attribute(name).map(Text::from).or_else(|| real.as_ref()?.attribute(name))
            })
        };
        let mut switches: Vec<Switch> = enclosing("pci").map(switch).collect();
        switches.reverse();
        let numa_node = enclosing("cpu").find_map(|cpu| cpu.attribute("numaid").map(Text::from));
        Position { numa_node, switches }
    }
}

#[cfg(feature = "fuzz")]
pub(crate) fn fuzz(text: &str) {
    if let Ok(document) = parse(text) {
        let layout = Layout { document, sys: Path::new("/nonexistent"), merges_functions: true };
        layout.document.descendants().for_each(|node| drop(layout.above(node)));
    }
}

//! What a site declares that its nodes have. `docs/health.md` gives the file's form.

mod read;
mod write;

use std::collections::HashMap;

use railcheck_model::{Link, PcieLink, Rate, Text};
use wildmatch::WildMatch;

pub use self::write::write_layout;

/// The default declares nothing.
#[derive(Debug, Clone, Default)]
pub struct Layout {
    sections: Vec<Section>,
    /// Each node's section, by its name in lower case.
    named: HashMap<Text, usize>,
    /// The longest first.
    patterns: Vec<(WildMatch, usize)>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Section {
    pub(crate) hosts: Text,
    pub(crate) ports: Vec<(Text, Declared)>,
    pub(crate) interfaces: Vec<(Text, Declared)>,
    pub(crate) needs_peer_memory: bool,
}

/// Of one port or interface, which must be there and up.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Declared {
    pub(crate) link: Option<Link>,
    pub(crate) rate: Option<Rate>,
    pub(crate) mtu: Option<u32>,
    pub(crate) pcie: Option<PcieLink>,
    pub(crate) firmware: Option<Text>,
    pub(crate) is_addressed: bool,
    pub(crate) opens: bool,
}

impl Default for Declared {
    fn default() -> Self {
        let (is_addressed, opens) = (true, true);
        Self { link: None, rate: None, mtu: None, pcie: None, firmware: None, is_addressed, opens }
    }
}

impl Layout {
    /// A name comes before a pattern, and the whole name before its part up to the first dot.
    pub(crate) fn section_of(&self, node: &str) -> Option<&Section> {
        if self.sections.is_empty() {
            return None;
        }
        let whole = node.to_lowercase();
        let names = [whole.as_str(), whole.split('.').next().unwrap_or(&whole)];
        let by_pattern = |name| self.patterns.iter().find(|(pattern, _)| pattern.matches(name));
        let place = names.iter().find_map(|name| self.named.get(*name));
        let place = place.or_else(|| Some(&names.into_iter().find_map(by_pattern)?.1))?;
        Some(&self.sections[*place])
    }
}

//! Reads the output of network tools, and works out which host each line is of.

mod gids;
mod inventory;
mod judge;
mod node;
mod tools;

use std::{collections::HashMap, path::Path};

use itertools::Itertools;
use railcheck_model::Text;

use self::{
    node::{Cursor, Node},
    tools::Item,
};
use crate::scan::{host_name, is_in_name};

const MOST_NODES: usize = 1024;
/// Ports, GIDs, interfaces and addresses, of all hosts together.
const MOST_ITEMS: usize = 65_536;
const LONGEST_LINE: usize = 1024;
/// `ibv_devinfo -v` says this much between two things that are read.
const MOST_LINES_BETWEEN: u32 = 150;
/// Left out of a file's name, so that `n1-ibstat.txt` and `n1-ip.txt` are of one host.
const TOOL_WORDS: [&str; 14] = [
    "ibstat",
    "ibstatus",
    "ibv",
    "devinfo",
    "show",
    "gids",
    "ibdev2netdev",
    "rdma",
    "link",
    "ip",
    "addr",
    "address",
    "ipaddr",
    "a",
];

#[derive(Default)]
pub(crate) struct Pasted {
    nodes: Vec<Node>,
    places: HashMap<Text, usize>,
    items: usize,
    is_partial: bool,
    /// Whose the lines without a prefix are: the last prompt's host, or else the file's.
    current: Text,
    /// The hosts that this file has begun a tool's output of.
    open: Vec<usize>,
    lines_since_item: u32,
}

impl Pasted {
    pub(crate) fn start_file(&mut self, path: &str) {
        self.current = host_of_file(Path::new(path));
    }

    pub(crate) fn end_file(&mut self) {
        self.close(false);
    }

    fn close(&mut self, is_whole: bool) {
        for place in self.open.drain(..) {
            self.nodes[place].close(is_whole);
        }
    }

    /// Whether the line is a tool's.
    pub(crate) fn read_line(&mut self, line: &str) -> bool {
        if line.len() > LONGEST_LINE {
            return false;
        }
        // Browsers turn indentation into no-break spaces.
        if memchr::memchr(0xa0, line.as_bytes()).is_some() && line.contains('\u{a0}') {
            return self.read_line(&line.replace('\u{a0}', " "));
        }
        let line = line.trim_start_matches([' ', '\t', '>']).trim_ascii_end();
        let (first, rest) = line.split_once([' ', '\t']).unwrap_or((line, ""));
        // As pdsh and clush put it.
        let label = first.strip_suffix(':').filter(|label| label.parse::<u32>().is_err());
        let is_known = self.read_of(None, line)
            || label.and_then(host_name).is_some_and(|host| self.read_of(Some(host), rest));
        if is_known {
            self.lines_since_item = 0;
        } else if let Some(host) = host_in_prompt(first, rest) {
            self.close(true);
            self.current = host.into();
        } else if !self.open.is_empty() {
            self.lines_since_item += 1;
            let has_ended = line.starts_with("n_gids_found");
            if has_ended || self.lines_since_item > MOST_LINES_BETWEEN * self.open.len() as u32 {
                self.close(has_ended);
            }
        }
        is_known
    }

    fn read_of(&mut self, host: Option<&str>, line: &str) -> bool {
        let items = match tools::heading(line) {
            Some(items) => items,
            None if self.open.is_empty() => return false,
            None => Vec::from_iter(tools::detail(line)),
        };
        let Some(first) = items.first() else { return false };
        let Some(place) = self.place(host, first) else { return false };
        if self.items >= MOST_ITEMS {
            self.is_partial = true;
            return true;
        }
        let node = &mut self.nodes[place];
        if matches!(node.cursor, Cursor::None) {
            if !first.is_heading() {
                return false;
            }
            self.open.extend((!self.open.contains(&place)).then_some(place));
        }
        self.items += items.into_iter().map(|item| node.add(item)).sum::<usize>();
        true
    }

    fn place(&mut self, host: Option<&str>, first: &Item) -> Option<usize> {
        let name = host.unwrap_or(&self.current);
        if let Some(&place) = self.places.get(name) {
            return Some(place);
        }
        first.is_heading().then_some(())?;
        self.is_partial |= self.nodes.len() == MOST_NODES;
        (self.nodes.len() < MOST_NODES).then(|| {
            self.places.insert(name.into(), self.nodes.len());
            self.nodes.push(Node { name: name.into(), ..Node::default() });
            self.nodes.len() - 1
        })
    }
}

/// `root@n1:~#`, `[me@n1 ~]$` or `(base) me@n1:~$`
fn host_in_prompt<'a>(first: &'a str, rest: &'a str) -> Option<&'a str> {
    let (first, rest) = match first.starts_with('(') && first.ends_with(')') {
        true => rest.split_once(' ').unwrap_or((rest, "")),
        false => (first, rest),
    };
    let (_, place) = first.split_once('@')?;
    let (host, _) = place.split_once(':').unwrap_or((place, ""));
    let ends_prompt = |word: &str| word.ends_with(['#', '$', '%']);
    let is_prompt = ends_prompt(first) || rest.split(' ').next().is_some_and(ends_prompt);
    host_name(host.trim_end_matches(['#', '$', '%', ']'])).filter(|_| is_prompt)
}

/// `n1` for `n1.txt`, `n1-ibstat.txt`, `n1.ibstat` and `n1/ibstat.txt`.
fn host_of_file(path: &Path) -> Text {
    let plain = |name: &std::ffi::OsStr| {
        let name = name.to_string_lossy();
        let name = name.replace(|c| !u8::try_from(c).is_ok_and(is_in_name), "_");
        let is_tool = |word: &&str| TOOL_WORDS.contains(&word.trim_end_matches(['-', '_', '.']));
        let words = name.split_inclusive(['-', '_', '.']).collect_vec();
        // `ip-10-0-0-1` and `host-a` are names of hosts.
        let is_whole = |word: &&str| matches!(*word, "ip-" | "a");
        let has_tool = words.iter().any(|word| is_tool(word) && !is_whole(word));
        let kept = words.into_iter().filter(|word| !(has_tool && is_tool(word))).join("");
        host_name(kept.trim_matches(['-', '_', '.'])).map(Text::from)
    };
    let folder = || plain(path.parent()?.file_name()?);
    path.file_stem().and_then(plain).or_else(folder).unwrap_or_else(|| "unnamed".into())
}

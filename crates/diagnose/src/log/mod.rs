//! Reads a job's output: whose each line is, and what it shows.

pub(crate) mod facts;
pub(crate) mod hosts;
mod messages;
pub(crate) mod nccl;

use std::sync::LazyLock;

use memchr::memmem::Finder;

use self::{
    facts::Fact,
    hosts::{Hosts, UNNAMED},
    messages::Message,
    nccl::{Info, Step},
};
use crate::scan::number;

static NCCL: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(" NCCL "));
const LEVEL_END: usize = " NCCL INFO ".len();
/// How much of a line is quoted before the words that gave it away.
const QUOTED_BEFORE: usize = 72;

#[derive(Default)]
pub(crate) struct Log {
    hosts: Hosts,
    path: String,
    line: u64,
    /// Up to two of the hosts that this file has named.
    file_hosts: Vec<usize>,
    /// Up to two of the releases that it has shown with no host.
    file_versions: Vec<Fact>,
}

impl Log {
    pub(crate) fn start_file(&mut self, path: &str) {
        path.clone_into(&mut self.path);
    }

    /// Older releases print their version with no prefix. In a file of one host, it is that host's.
    pub(crate) fn end_file(&mut self) {
        let place = if let [only] = self.file_hosts[..] { only } else { UNNAMED };
        for version in self.file_versions.drain(..) {
            self.hosts.add_fact(place, version);
        }
        self.file_hosts.clear();
    }

    pub(crate) fn finish(self) -> Hosts {
        self.hosts.finish()
    }

    /// Whether the line is one of the libraries'. Lines of several ranks may have run together.
    pub(crate) fn read_line(&mut self, number: u64, line: &str) -> bool {
        self.line = number;
        let mut levels = NCCL
            .find_iter(line.as_bytes())
            .filter(|&at| {
                let level = line.as_bytes().get(at + " NCCL ".len()..at + LEVEL_END);
                matches!(level, Some(b"INFO " | b"WARN " | b"ATTN "))
            })
            .peekable();
        let Some(&first) = levels.peek() else { return self.read_messages(None, line) };
        let mut prefix = nccl::prefix(&line[..first]);
        while let Some(at) = levels.next() {
            let place = self.place(prefix.map(|prefix| (prefix.host, Some(prefix.pid))));
            let start = at + LEVEL_END;
            let next = levels.peek().map_or(line.len(), |&next| next.max(start));
            prefix = levels.peek().and_then(|_| nccl::prefix(&line[start..next]));
            let end = prefix.as_ref().map_or(next, |prefix| start + prefix.start);
            if line[at..].starts_with(" NCCL INFO") {
                self.read_info(place, &line[at..end]);
            } else {
                self.read_messages(Some(place), &line[at..end]);
            }
        }
        true
    }

    fn place(&mut self, speaker: Option<(&str, Option<u32>)>) -> usize {
        let Some(place) = speaker.and_then(|(name, pid)| self.hosts.place(name, pid)) else {
            return UNNAMED;
        };
        if self.file_hosts.len() < 2 && !self.file_hosts.contains(&place) {
            self.file_hosts.push(place);
        }
        place
    }

    fn read_info(&mut self, place: usize, text: &str) {
        match nccl::info(&text[LEVEL_END..]) {
            None => {}
            Some(Info::Facts(first, second)) => {
                [first].into_iter().chain(second).for_each(|fact| self.hosts.add_fact(place, fact));
            }
            Some(Info::Step(Step::Started { ranks })) => {
                self.hosts.all[place].start(ranks, 1);
                // PyTorch's store has done its work.
                self.hosts.all[UNNAMED].forget_retries();
            }
            Some(Info::Step(step)) => {
                self.hosts.all[place].completions += u64::from(matches!(step, Step::Completed));
                self.hosts.all[place].forget_retries();
                self.hosts.all[UNNAMED].forget_retries();
            }
            Some(Info::MayBeError) => {
                self.read_messages(Some(place), text);
            }
        }
    }

    fn read_messages(&mut self, mut place: Option<usize>, text: &str) -> bool {
        let mut is_known = false;
        for (at, message) in messages::find(text) {
            is_known = true;
            let place = *place.get_or_insert_with(|| self.place(speaker(text, at)));
            let error = match message {
                Message::Error(error) => (error, false),
                Message::Retry(error) => (error, true),
                Message::Fact(fact) => {
                    self.add_fact(place, fact);
                    continue;
                }
                Message::GlooConnected => {
                    self.hosts.all[UNNAMED].forget_retries();
                    continue;
                }
            };
            let source = || match self.path.as_str() {
                "" => String::new(),
                path => format!("{path}:{}: ", self.line),
            };
            self.hosts.add_error(place, error, (source, &text[quote_start(text, at)..]));
        }
        is_known
    }

    fn add_fact(&mut self, place: usize, fact: Fact) {
        if place != UNNAMED || !matches!(fact, Fact::Version(..)) {
            self.hosts.add_fact(place, fact);
        } else if self.file_versions.len() < 2 && !self.file_versions.contains(&fact) {
            self.file_versions.push(fact);
        }
    }
}

/// The start of a word shortly before the marker, or of the library's level if that is there.
fn quote_start(text: &str, marker: usize) -> usize {
    let earliest = marker.saturating_sub(QUOTED_BEFORE);
    let word = || {
        let space = text.as_bytes()[earliest..marker].iter().position(|byte| *byte == b' ');
        space.map_or(marker, |space| earliest + space)
    };
    text[..marker].rfind("UCX  ").unwrap_or_else(|| if earliest == 0 { 0 } else { word() })
}

/// The host in UCX's `[n1:42  :0]`, or in Open MPI's `[n1:42]` or `[n1][[5,1],0]`.
fn speaker(text: &str, marker: usize) -> Option<(&str, Option<u32>)> {
    text[..marker].match_indices('[').rev().take(16).find_map(|(at, _)| {
        let (inside, rest) = text[at + 1..].split_once(']')?;
        let (host, ids) = inside.split_once(':').unwrap_or((inside, ""));
        let is_ucx = ids.contains(':')
            && rest.contains(" UCX ")
            && !host.bytes().all(|byte| byte.is_ascii_digit());
        let is_open_mpi = rest.starts_with("[[") || rest.starts_with(" [[");
        (is_ucx || is_open_mpi).then(|| (host, number(ids)))
    })
}

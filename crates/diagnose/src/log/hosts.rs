//! What the lines have shown of each host, within fixed limits.

use std::{
    mem::{Discriminant, discriminant},
    net::IpAddr,
    rc::Rc,
};

use railcheck_model::{Text, hostlist};
use rustc_hash::{FxHashMap, FxHashSet};

use super::facts::{Connection, Error, Fact, NoRdma, RdmaPort, Socket};
use crate::scan::{clipped, host_name};

pub(crate) const MOST_HOSTS: usize = 16_384;
const FACTS_OF_A_HOST: usize = 64;
const ERRORS_OF_A_KIND: usize = 4;
const PIDS_OF_A_HOST: usize = 16;
const LONGEST_QUOTE: usize = 300;
/// For all hosts together. The first error of each kind is kept, with its line, whatever is left.
const FACT_BYTES: usize = 24 << 20;
const ERROR_BYTES: usize = 6 << 20;
const QUOTE_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(crate) struct Host {
    /// Empty for the lines that name no host.
    pub(crate) name: Text,
    facts: Vec<Rc<Fact>>,
    pub(crate) errors: Vec<Logged>,
    /// How often a rank began NCCL's start-up, and how often one finished it.
    pub(crate) starts: u64,
    pub(crate) completions: u64,
    /// The size of its largest communicator, and how many of that size its ranks began.
    pub(crate) largest: (u32, u64),
    lines: u64,
    pids: Vec<u32>,
}

pub(crate) struct Logged {
    pub(crate) error: Error,
    pub(crate) is_retry: bool,
    /// The line, after its file and number.
    pub(crate) quote: Option<Box<str>>,
}

macro_rules! facts {
    ($host:expr, $pattern:pat => $value:expr) => {
        $host.facts().filter_map(move |fact| if let $pattern = fact { Some($value) } else { None })
    };
}
pub(crate) use facts;

impl Host {
    pub(crate) fn facts(&self) -> impl Iterator<Item = &Fact> + Clone {
        self.facts.iter().map(Rc::as_ref)
    }

    pub(crate) fn bootstrap(&self) -> Option<&Socket> {
        facts!(self, Fact::Bootstrap(socket) => socket).next()
    }

    /// Empty if they were not shown.
    pub(crate) fn ports(&self) -> &[RdmaPort] {
        let lists = facts!(self, Fact::Ports(ports) => ports.as_slice());
        lists.max_by_key(|ports| ports.len()).unwrap_or_default()
    }

    pub(crate) fn sockets(&self) -> &[Socket] {
        facts!(self, Fact::Sockets(sockets) => sockets.as_slice()).next().unwrap_or_default()
    }

    /// The addresses that it gave its peers.
    pub(crate) fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.bootstrap().into_iter().chain(self.sockets()).map(|socket| socket.address)
    }

    pub(crate) fn connections(&self) -> impl Iterator<Item = &Connection> {
        facts!(self, Fact::Connection(connection) => connection)
    }

    /// NCCL's transports. It lists a transport's devices before it names it.
    pub(crate) fn networks(&self) -> Vec<&str> {
        let mut named: Vec<_> = facts!(self, Fact::Network(name) => name.as_str()).collect();
        if named.is_empty() {
            named.extend((!self.ports().is_empty()).then_some("IB"));
            named.extend((!self.sockets().is_empty()).then_some("Socket"));
        }
        named.sort_unstable();
        named
    }

    pub(crate) fn setting(&self, variable: &str) -> Option<&Text> {
        let mut settings = facts!(self, Fact::Setting(name, value) => (*name, value));
        settings.find_map(|(name, value)| (name == variable).then_some(value))
    }

    pub(crate) fn why_no_rdma(&self) -> Option<NoRdma> {
        facts!(self, Fact::NoRdma(why) => *why).min()
    }

    /// The most hosts that one of its communicators has met on.
    pub(crate) fn job_size(&self) -> Option<u32> {
        facts!(self, Fact::Hosts(count) => *count).max()
    }

    pub(crate) fn has_started(&self) -> bool {
        self.completions > 0 && self.completions >= self.starts
    }

    pub(crate) fn has_error(&self, test: impl Fn(Error) -> bool) -> bool {
        self.errors.iter().any(|logged| test(logged.error))
    }

    pub(super) fn start(&mut self, ranks: u32, count: u64) {
        self.starts += count;
        if ranks > self.largest.0 {
            self.largest = (ranks, 0);
        }
        self.largest.1 += if ranks == self.largest.0 { count } else { 0 };
    }

    /// It got further, so what it was retrying has worked.
    pub(super) fn forget_retries(&mut self) {
        self.errors.retain(|logged| !logged.is_retry);
    }

    fn absorb(&mut self, other: Host) {
        self.start(other.largest.0, other.starts);
        self.completions += other.completions;
        self.errors.extend(other.errors);
        for fact in other.facts {
            if !self.facts.contains(&fact) {
                self.facts.push(fact);
            }
        }
    }
}

/// The place in [`Hosts`] of the lines that name no host.
pub(super) const UNNAMED: usize = 0;

pub(crate) struct Hosts {
    /// The unnamed one, and then the others. Once finished, in the order of their names.
    pub(crate) all: Vec<Host>,
    /// Some hosts, or some of their choices, did not fit.
    pub(crate) is_partial: bool,
    places: FxHashMap<Text, usize>,
    /// Most facts are the same on every host.
    shared: FxHashSet<Rc<Fact>>,
    error_kinds: Vec<Discriminant<Error>>,
    fact_bytes: usize,
    error_bytes: usize,
    quote_bytes: usize,
}

impl Default for Hosts {
    fn default() -> Self {
        Self {
            all: vec![Host::default()],
            is_partial: false,
            places: FxHashMap::default(),
            shared: FxHashSet::default(),
            error_kinds: Vec::new(),
            fact_bytes: 0,
            error_bytes: 0,
            quote_bytes: 0,
        }
    }
}

impl Hosts {
    pub(crate) fn unnamed(&self) -> &Host {
        &self.all[UNNAMED]
    }

    pub(crate) fn named(&self) -> &[Host] {
        &self.all[UNNAMED + 1..]
    }

    pub(crate) fn has_error(&self, test: impl Fn(Error) -> bool + Copy) -> bool {
        self.all.iter().any(|host| host.has_error(test))
    }

    /// Counts a line of this host, if that is a host's name.
    pub(super) fn place(&mut self, name: &str, pid: Option<u32>) -> Option<usize> {
        let known = self.places.get(name).copied();
        let place = known.or_else(|| self.find_or_add(host_name(name)?))?;
        let host = &mut self.all[place];
        host.lines += 1;
        host.pids
            .extend(pid.filter(|pid| host.pids.len() < PIDS_OF_A_HOST && !host.pids.contains(pid)));
        Some(place)
    }

    /// Past the limit, further hosts go unnamed.
    fn find_or_add(&mut self, name: &str) -> Option<usize> {
        if let Some(&place) = self.places.get(name) {
            return Some(place);
        }
        if self.places.len() == MOST_HOSTS {
            self.is_partial = true;
            return None;
        }
        self.places.insert(name.into(), self.all.len());
        self.all.push(Host { name: name.into(), ..Host::default() });
        Some(self.all.len() - 1)
    }

    pub(super) fn add_fact(&mut self, place: usize, fact: Fact) {
        let own = &mut self.all[place].facts;
        let is_full = self.is_partial && own.len() == FACTS_OF_A_HOST;
        if is_full || own.iter().any(|known| **known == fact) {
            return;
        }
        let known = self.shared.get(&fact);
        let bytes = 2 * size_of::<Rc<Fact>>() + if known.is_some() { 0 } else { size(&fact) };
        if own.len() == FACTS_OF_A_HOST || self.fact_bytes + bytes > FACT_BYTES {
            self.is_partial = true;
            return;
        }
        self.fact_bytes += bytes;
        let fact = known.cloned().unwrap_or_else(|| Rc::new(fact));
        self.shared.insert(fact.clone());
        own.push(fact);
    }

    pub(super) fn add_error(
        &mut self,
        place: usize,
        (error, is_retry): (Error, bool),
        (source, line): (impl FnOnce() -> String, &str),
    ) {
        let (own, kind) = (&mut self.all[place].errors, discriminant(&error));
        let alike = own.iter().filter(|old| discriminant(&old.error) == kind);
        let alike = alike.filter(|old| old.is_retry == is_retry);
        if alike.clone().count() == ERRORS_OF_A_KIND || alike.clone().any(|old| old.error == error)
        {
            return;
        }
        let is_first = !is_retry && !self.error_kinds.contains(&kind);
        if !is_first && self.error_bytes > ERROR_BYTES {
            return;
        }
        self.error_kinds.extend(is_first.then_some(kind));
        let quote = (is_first || self.quote_bytes < QUOTE_BYTES)
            .then(|| (source() + clipped(line.trim(), LONGEST_QUOTE)).into_boxed_str());
        self.quote_bytes += quote.as_ref().map_or(0, |quote| quote.len());
        // A retry that is forgotten gives nothing back, so it must not use the room up.
        self.error_bytes +=
            if own.len() == own.capacity() { own.len().max(4) } else { 0 } * size_of::<Logged>();
        own.push(Logged { error, is_retry, quote });
    }

    /// A line that follows output with no newline seems to be of a host such as `Loadingn1`. Its
    /// process id shows whose it is.
    pub(super) fn finish(mut self) -> Self {
        for place in UNNAMED + 1..self.all.len() {
            let odd = &self.all[place];
            let owner = |start: usize| {
                let &owner = self.places.get(&odd.name[start..])?;
                let Host { lines, pids, .. } = &self.all[owner];
                (*lines > odd.lines && pids.contains(odd.pids.first()?)).then_some(owner)
            };
            if odd.lines <= 2
                && let Some(owner) = (1..odd.name.len()).find_map(owner)
            {
                let odd = std::mem::take(&mut self.all[place]);
                self.all[owner].absorb(odd);
            }
        }
        let mut named = self.all.split_off(UNNAMED + 1);
        named.retain(|host| !host.name.is_empty());
        named.sort_by(|a, b| hostlist::compare(&a.name, &b.name));
        self.all.extend(named);
        Self { all: self.all, is_partial: self.is_partial, ..Self::default() }
    }
}

/// Roughly, with its entry in the shared set.
fn size(fact: &Fact) -> usize {
    let text = |text: &Text| if text.is_heap_allocated() { text.capacity() } else { 0 };
    let held = match fact {
        Fact::Ports(ports) => {
            let names: usize = ports.iter().map(|port| text(&port.name)).sum();
            ports.capacity() * size_of::<RdmaPort>() + names
        }
        Fact::Sockets(sockets) => {
            let names: usize = sockets.iter().map(|socket| text(&socket.interface)).sum();
            sockets.capacity() * size_of::<Socket>() + names
        }
        Fact::Bootstrap(Socket { interface: name, .. })
        | Fact::Network(name)
        | Fact::Setting(_, name)
        | Fact::PortWentDown(name)
        | Fact::Provider(name) => text(name),
        Fact::Lane(transport, device) => text(transport) + text(device),
        _ => 0,
    };
    size_of::<Fact>() + 4 * size_of::<usize>() + held
}

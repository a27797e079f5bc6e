//! One network of the plan, the loads that it has carried, and what rate to expect of it.

use std::cmp::Reverse;

use itertools::Itertools;
use railcheck_model::{
    Expected, InterfaceKind, Inventory, ProbeMode, Rate, Text,
    probe::Endpoint,
    speed::{Load, Measurement, Stream, Throughput},
};
use rustc_hash::FxHashMap;

use crate::{
    probing::{
        conclusion::name,
        paths::Role,
        record::{EndId, Path},
        schedule::ring,
        session::{ProbeSession, Tested},
    },
    survey::Survey,
};

/// A sender and a receiver, as members of a network.
pub(super) type Pair = (usize, usize);

/// What counts as slow, and how long it is measured.
struct Standard {
    share_of_others: f64,
    share_of_link: f64,
    /// Above this, cores rather than links set the pace of one TCP connection.
    most_of_tcp: Rate,
    millis: u32,
}

const BRIEF: Standard = Standard {
    share_of_others: 0.33,
    share_of_link: 0.1,
    most_of_tcp: Rate { mbps: 5000 },
    millis: 200,
};
/// It finds a card at half its speed.
const THOROUGH: Standard = Standard {
    share_of_others: 0.66,
    share_of_link: 0.33,
    most_of_tcp: Rate { mbps: 10_000 },
    millis: 500,
};

/// Slow on any link that claims a gigabit, whatever lies beneath it.
const CRAWL: Rate = Rate { mbps: 25 };
const GIGABIT: Rate = Rate { mbps: 1000 };

pub(super) struct Member {
    pub(super) end: EndId,
    pub(super) node: usize,
    /// Absent where it is unknown or made up, as a virtual interface's is.
    pub(super) link: Option<Rate>,
    /// What an interface says of itself, made up or not.
    claimed: Option<Rate>,
    /// A software RDMA device, which is as fast as its host's cores are free.
    is_emulated: bool,
}

pub(super) struct Trial<'a> {
    pub(super) pair: Pair,
    pub(super) is_stream: bool,
    pub(super) measured: &'a Measurement,
}

impl Trial<'_> {
    pub(super) fn throughput(&self) -> Option<&Throughput> {
        match self.measured {
            Measurement::Made(throughput) => Some(throughput),
            Measurement::NotMade(_) => None,
        }
    }
}

pub(super) struct Network<'a> {
    pub(super) name: Text,
    pub(super) is_rdma: bool,
    pub(super) is_thorough: bool,
    pub(super) members: Vec<Member>,
    /// The pairs of its ring that connect.
    pub(super) ring: Vec<Pair>,
    pub(super) trials: Vec<Trial<'a>>,
    /// What its better paths carry.
    usual: Option<Rate>,
    /// A path with the usual rate, if only a sample vouches for that.
    pub(super) unconfirmed_yardstick: Option<Pair>,
}

impl<'a> Network<'a> {
    /// In the plan's order. Ports that two libraries use in different ways are measured once.
    pub(super) fn all(session: &'a ProbeSession<'_>, survey: &Survey<'_>) -> Vec<Self> {
        let used =
            session.sets.iter().filter(|set| set.role == Some(Role::Used) && set.ends.len() > 1);
        let ports = |set: &Tested| {
            let ends = set.ends.iter().map(|&end| session.record.end(end));
            ends.map(|end| (&end.node, name(&end.endpoint))).collect_vec()
        };
        let mut counts = [0; 2];
        let distinct = used.sorted_by_key(|set| set.place_in_draft).unique_by(|set| ports(set));
        let network = |set: &Tested| {
            let count = &mut counts[usize::from(set.is_rdma)];
            let name = match (set.is_rdma, *count) {
                (true, rail) => format!("rail {rail}"),
                (false, 0) => "control".into(),
                (false, nth) => format!("tcp {nth}"),
            };
            *count += 1;
            Self::of(session, survey, set, name.into())
        };
        distinct.filter_map(network).collect()
    }

    fn of(
        session: &'a ProbeSession<'_>,
        survey: &Survey<'_>,
        set: &Tested,
        name: Text,
    ) -> Option<Self> {
        let record = &session.record;
        let member = |&end: &EndId| {
            let node = session.place_of(end)?;
            Member::of(end, node, survey.nodes[node], &record.end(end).endpoint)
        };
        let members: Vec<Member> = set.ends.iter().map(member).collect::<Option<_>>()?;
        let places: FxHashMap<EndId, usize> = set.ends.iter().copied().zip(0..).collect();
        let is_thorough = session.mode == ProbeMode::Bandwidth;
        let is_judged = is_thorough || members.iter().all(|member| !member.is_emulated);
        let sent = set.ends.iter().enumerate().filter(|_| is_judged);
        let trials =
            sent.flat_map(|(from, &end)| record.sent_by(end).iter().map(move |sent| (from, sent)));
        let trials = trials.filter_map(|(from, (to, load, measured))| {
            let is_stream = *load != Load::Sample;
            let trial = Trial { pair: (from, *places.get(to)?), is_stream, measured };
            (is_stream || !is_thorough).then_some(trial)
        });
        let connects =
            |&(from, to): &Pair| record.path(set.ends[from], set.ends[to]).is_some_and(Path::works);
        let mut network = Self {
            name,
            is_rdma: set.is_rdma,
            is_thorough,
            ring: ring(members.len()).filter(connects).collect(),
            trials: trials.collect(),
            members,
            usual: None,
            unconfirmed_yardstick: None,
        };
        network.find_usual();
        Some(network)
    }

    /// The upper quartile of the ring, since one slow port spoils two of its paths.
    fn find_usual(&mut self) {
        let first = self.trials.iter().filter(|trial| {
            let (from, to) = trial.pair;
            trial.is_stream == self.is_thorough && to == (from + 1) % self.members.len()
        });
        let rates = first.filter_map(|trial| Some((trial.pair, trial.throughput()?.rate)));
        let rates = rates
            .unique_by(|(pair, _)| *pair)
            .sorted_by_key(|(_, rate)| Reverse(*rate))
            .collect_vec();
        let Some(&(pair, rate)) = rates.get(rates.len().saturating_sub(1) / 4) else { return };
        self.usual = Some(rate);
        if self.is_thorough {
            return;
        }
        // A shaper may let most of a sample through at once, so streams are held to a stream.
        let streams = || self.trials.iter().filter(|trial| trial.is_stream);
        let is_confirmed = streams().any(|trial| trial.pair == pair);
        // Where a node hardly ran, the peak is a guess that can be far too high.
        let shown = streams()
            .filter_map(Trial::throughput)
            .map(|made| made.peak.min(Rate { mbps: made.rate.mbps.saturating_mul(3) / 2 }));
        self.usual = Some(shown.max().filter(|_| is_confirmed).map_or(rate, |best| best.min(rate)));
        self.unconfirmed_yardstick = (!is_confirmed).then_some(pair);
    }

    fn standard(&self, (from, to): Pair) -> &'static Standard {
        let is_emulated = self.members[from].is_emulated || self.members[to].is_emulated;
        if self.is_thorough && !is_emulated { &THOROUGH } else { &BRIEF }
    }

    /// The rate below which a path is slow, and where that comes from. A link that is known to be
    /// slower than the others is held only to its own rate.
    pub(super) fn least(&self, pair: Pair) -> Option<(Rate, Expected)> {
        let standard = self.standard(pair);
        let links = [pair.0, pair.1].map(|member| self.members[member].link);
        let most = links
            .into_iter()
            .flatten()
            .chain((!self.is_rdma).then_some(standard.most_of_tcp))
            .min();
        let share = |rate: Rate, share: f64| Rate {
            mbps: (f64::from(most.map_or(rate, |most| most.min(rate)).mbps) * share) as u32,
        };
        let of_others = self
            .usual
            .map(|rate| (share(rate, standard.share_of_others), Expected::OfOthers(rate)));
        let link = links[0].zip(links[1]).map(|(own, other)| own.min(other));
        let of_link =
            link.map(|rate| (share(rate, standard.share_of_link), Expected::OfLink(rate)));
        let claimed = self.members[pair.0].claimed.min(self.members[pair.1].claimed);
        let floor =
            claimed.filter(|rate| *rate >= GIGABIT).map(|rate| (CRAWL, Expected::OfLink(rate)));
        [floor, of_link, of_others].into_iter().flatten().max_by_key(|(least, _)| *least)
    }

    pub(super) fn stream(&self, pair: Pair) -> Load {
        if self.is_thorough {
            return Load::Stream(Stream { millis: THOROUGH.millis, enough: None });
        }
        let least = self.least(pair).map(|(least, _)| least);
        let enough = match self.unconfirmed_yardstick == Some(pair) {
            true => least
                .map(|least| Rate { mbps: (f64::from(least.mbps) / BRIEF.share_of_others) as u32 }),
            false => least,
        };
        Load::Stream(Stream { millis: BRIEF.millis, enough })
    }
}

impl Member {
    fn of(end: EndId, node: usize, inventory: &Inventory, endpoint: &Endpoint) -> Option<Self> {
        match endpoint {
            Endpoint::Tcp(own) => {
                let interface = inventory.interface(&own.interface)?;
                let claimed = interface.speed_mbps.map(|mbps| Rate { mbps });
                // One connection takes one member of a bond, and IPoIB gets a fraction of its port.
                let link = claimed.filter(|_| interface.kind == InterfaceKind::Ethernet);
                Some(Self { end, node, link, claimed, is_emulated: false })
            }
            Endpoint::Rdma(own) => {
                let (device, port) = inventory
                    .ports()
                    .find(|(device, port)| device.name == own.device && port.port == own.port)?;
                let is_emulated = device.pci.is_none();
                let link = port.rate.filter(|_| !is_emulated && !port.rate_is_nominal);
                Some(Self { end, node, link, claimed: None, is_emulated })
            }
        }
    }
}

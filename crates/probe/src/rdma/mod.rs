//! RDMA probes, over one reliable queue pair for each end.

mod end;
mod exchange;
mod load;

use std::{
    collections::{HashMap, HashSet},
    mem,
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use railcheck_model::{
    Text,
    probe::{Observation, ProbeId, RdmaEndpoint},
    speed::Load,
};
use railcheck_verbs::{DeviceList, Domain};
use tokio::{
    sync::mpsc::{UnboundedSender, unbounded_channel},
    time::timeout,
};

use crate::{
    Loads, Results, Tickets,
    threads::{Abandoned, at_once, detached},
    timer::{Expiry, Timer, cut_short},
};
use end::End;
pub(crate) use end::Peer;

/// How long a driver may go without an answer.
const DRIVER_DEADLINE: Duration = Duration::from_secs(10);
const HUNG: &str = "the RDMA driver did not answer";
/// A peer that is there is found well within this.
const RESOLVING_GRACE: Duration = Duration::from_millis(100);
/// Completions are polled for, since a healthy path answers sooner than an interrupt is set up.
const FIRST_NAP: Duration = Duration::from_micros(50);
const LONGEST_NAP: Duration = Duration::from_millis(5);

type Observations = HashMap<ProbeId, Observation>;

#[derive(Default)]
pub(crate) struct Pass {
    ends: Vec<End>,
    /// Ends for which the kernel still seeks the next hop. It gives up only after a second, so
    /// they are left to it, and join the test when they return.
    resolving: Option<Resolving>,
}

struct Resolving {
    ids: HashSet<ProbeId>,
    returned: mpsc::Receiver<End>,
}

impl Pass {
    pub(crate) async fn prepare(
        &mut self,
        nonce: u128,
        ends: HashMap<ProbeId, RdmaEndpoint>,
        loads: &Loads,
    ) -> Tickets {
        let mut tickets: Tickets = ends.keys().map(|id| (*id, Err(HUNG.into()))).collect();
        if ends.is_empty() && self.ids().next().is_none() {
            return tickets;
        }
        let earlier = mem::take(self);
        let (sender, mut opened) = unbounded_channel();
        let loaded = loads.sent.keys().chain(loads.received.keys()).copied().collect();
        let opening = move || {
            drop(earlier);
            open(nonce, ends, &loaded, &sender);
        };
        thread::Builder::new().spawn(opening).ok();
        // A driver that still opens ends is slow, not hung, so each end renews its time.
        while let Ok(Some((id, end))) = timeout(DRIVER_DEADLINE, opened.recv()).await {
            tickets.insert(id, end.as_ref().map(End::ticket).map_err(Text::clone));
            self.ends.extend(end);
        }
        tickets
    }

    pub(crate) async fn connect(&mut self, peers: HashMap<ProbeId, Peer>) {
        self.lend(DRIVER_DEADLINE, |pass, _| pass.connect_ends(peers)).await;
    }

    pub(crate) async fn run(
        &mut self,
        timer: Timer,
        limit: Duration,
        loads: &Loads,
        end_by: Instant,
    ) -> Results {
        let hung = |id| (id, (Observation::NotRun(HUNG.into()), None));
        let mut seen: Results = self.ids().map(hung).collect();
        let loads = loads.sent.clone();
        let test = move |pass: &mut Self, abandoned: &Abandoned| {
            let seen = pass.test(timer, abandoned);
            pass.send(seen, &loads, end_by, abandoned)
        };
        seen.extend(self.lend(limit + DRIVER_DEADLINE, test).await.unwrap_or_default());
        seen
    }

    fn send(
        &mut self,
        seen: Observations,
        loads: &HashMap<ProbeId, Load>,
        end_by: Instant,
        abandoned: &Abandoned,
    ) -> Results {
        let passed = self.ends.iter_mut().filter(|end| end.observation() == Observation::Passed);
        let due = passed.filter_map(|end| Some((*loads.get(&end.id)?, end))).collect();
        let measured = at_once(due, |(load, end): (Load, &mut End)| {
            (end.id, end.send(load, end_by, abandoned))
        });
        let mut measured: HashMap<_, _> = measured.into_iter().collect();
        seen.into_iter().map(|(id, seen)| (id, (seen, measured.remove(&id)))).collect()
    }

    fn ids(&self) -> impl Iterator<Item = ProbeId> {
        let resolving = self.resolving.iter().flat_map(|resolving| &resolving.ids);
        self.ends.iter().map(|end| end.id).chain(resolving.copied())
    }

    /// Lends the ends to another thread. If that hangs, it frees them when it wakes.
    async fn lend<T: Send + 'static>(
        &mut self,
        patience: Duration,
        step: impl FnOnce(&mut Self, &Abandoned) -> T + Send + 'static,
    ) -> Option<T> {
        self.ids().next()?;
        let mut pass = mem::take(self);
        let lent = detached(patience, move |abandoned| (step(&mut pass, abandoned), pass));
        let result;
        (result, *self) = lent.await?;
        Some(result)
    }

    /// Each end has a thread of its own, so that none waits behind one that blocks.
    fn connect_ends(&mut self, mut peers: HashMap<ProbeId, Peer>) {
        let (sender, returned) = mpsc::channel();
        let mut ids = HashSet::new();
        for mut end in mem::take(&mut self.ends) {
            let (id, sender) = (end.id, sender.clone());
            let Some(peer) = peers.remove(&id) else { continue };
            let connect = move || {
                end.connect(&peer);
                sender.send(end).ok();
            };
            ids.extend(thread::Builder::new().spawn(connect).ok().map(|_| id));
        }
        drop(sender);
        while let Ok(end) = returned.recv_timeout(RESOLVING_GRACE) {
            ids.remove(&end.id);
            self.ends.push(end);
        }
        self.resolving = Some(Resolving { ids, returned });
    }

    fn test(&mut self, mut timer: Timer, abandoned: &Abandoned) -> Observations {
        let start = |mut end: End, timer: Timer| {
            end.start(&timer);
            (end, timer)
        };
        let mut testing = at_once(mem::take(&mut self.ends), |end| start(end, timer));
        let mut seen = Observations::new();
        let mut nap = FIRST_NAP;
        loop {
            let expiry = timer.read(Instant::now(), false);
            if let Some(Resolving { ids, returned }) = &mut self.resolving {
                for end in returned.try_iter() {
                    let mut late = timer;
                    late.allow_another_deadline();
                    ids.remove(&end.id);
                    testing.push(start(end, late));
                }
                let unresolved = expiry.map(|expiry| match expiry {
                    Expiry::Due => Observation::TimedOut,
                    Expiry::CutShort => cut_short(),
                });
                if ids.is_empty() || unresolved.is_some() {
                    seen.extend(ids.drain().zip(unresolved.into_iter().cycle()));
                    self.resolving = None;
                }
            }
            // A finished end stays open, since its peer may still need it to acknowledge.
            for (end, _) in testing.extract_if(.., |(end, timer)| end.advance(timer)) {
                seen.insert(end.id, end.observation());
                self.ends.push(end);
            }
            if (testing.is_empty() && self.resolving.is_none()) || abandoned() {
                return seen;
            }
            thread::sleep(nap);
            nap = LONGEST_NAP.min(nap + nap / 4);
        }
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        at_once(mem::take(&mut self.ends), drop);
    }
}

fn open(
    nonce: u128,
    ends: HashMap<ProbeId, RdmaEndpoint>,
    loaded: &HashSet<ProbeId>,
    opened: &UnboundedSender<(ProbeId, Result<End, Text>)>,
) {
    let list = DeviceList::new();
    let names: HashSet<Text> = ends.values().map(|end| end.device.clone()).collect();
    let domains = at_once(names.into_iter().collect(), |name| {
        let list = list.as_ref().map_err(ToString::to_string);
        let domain = list.and_then(|list| {
            list.open(&name).and_then(Domain::new).map_err(|error| error.to_string())
        });
        (name, domain)
    });
    let domains: HashMap<Text, Result<Arc<Domain>, String>> = domains.into_iter().collect();
    at_once(ends.into_iter().collect(), |(id, own)| {
        let port = format!("{}:{}", own.device, own.port);
        let end = domains[&own.device]
            .clone()
            .and_then(|domain| End::open(domain, nonce, id, own, loaded.contains(&id)));
        opened.send((id, end.map_err(|why| format!("cannot use {port}: {why}").into()))).ok();
    });
}

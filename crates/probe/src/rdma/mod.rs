//! RDMA probes, over one reliable queue pair for each end.

mod end;
mod exchange;
mod threads;

use std::{
    collections::{HashMap, HashSet},
    mem,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use railcheck_model::{
    Text,
    probe::{Observation, ProbeId, RdmaEndpoint},
};
use railcheck_verbs::{DeviceList, Domain};

use crate::{Observations, Tickets};
use end::End;
pub(crate) use end::Peer;
use threads::{Abandoned, at_once, detached};

/// How long a driver may take over one step for all ends.
const DRIVER_DEADLINE: Duration = Duration::from_secs(10);
const HUNG: &str = "the RDMA driver did not answer";
/// Completions are polled for, since a healthy path answers sooner than an interrupt is set up.
const FIRST_NAP: Duration = Duration::from_micros(50);
const LONGEST_NAP: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(crate) struct Pass {
    ends: Vec<End>,
}

impl Pass {
    pub(crate) async fn prepare(
        &mut self,
        nonce: u128,
        ends: HashMap<ProbeId, RdmaEndpoint>,
    ) -> Tickets {
        let mut tickets: Tickets = ends.keys().map(|id| (*id, Err(HUNG.into()))).collect();
        if ends.is_empty() && self.ends.is_empty() {
            return tickets;
        }
        let earlier = mem::take(self);
        let opened = detached(DRIVER_DEADLINE, move |_| {
            drop(earlier);
            open(nonce, ends)
        });
        for (id, end) in opened.await.unwrap_or_default() {
            tickets.insert(id, end.as_ref().map(End::ticket).map_err(Text::clone));
            self.ends.extend(end);
        }
        tickets
    }

    pub(crate) async fn connect(&mut self, peers: HashMap<ProbeId, Peer>) {
        let step = move |ends: Vec<End>, _: &Abandoned| {
            at_once(ends, |mut end| {
                peers.get(&end.id).into_iter().for_each(|peer| end.connect(peer));
                end
            })
        };
        self.with_ends(DRIVER_DEADLINE, step).await;
    }

    pub(crate) async fn run(&mut self, deadline: Duration) -> Observations {
        let hung = |end: &End| (end.id, Observation::NotRun(HUNG.into()));
        let mut seen: Observations = self.ends.iter().map(hung).collect();
        let step = move |ends, abandoned: &Abandoned| test(ends, deadline, abandoned);
        self.with_ends(deadline + DRIVER_DEADLINE, step).await;
        seen.extend(self.ends.iter().map(|end| (end.id, end.observation())));
        seen
    }

    /// Lends the ends to another thread. If that hangs, it frees them when it wakes.
    async fn with_ends(
        &mut self,
        patience: Duration,
        step: impl FnOnce(Vec<End>, &Abandoned) -> Vec<End> + Send + 'static,
    ) {
        if !self.ends.is_empty() {
            let ends = mem::take(&mut self.ends);
            let lent = detached(patience, move |abandoned| step(ends, abandoned));
            self.ends = lent.await.unwrap_or_default();
        }
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        at_once(mem::take(&mut self.ends), drop);
    }
}

fn open(nonce: u128, ends: HashMap<ProbeId, RdmaEndpoint>) -> Vec<(ProbeId, Result<End, Text>)> {
    let list = DeviceList::new();
    let names: HashSet<Text> = ends.values().map(|end| end.device.clone()).collect();
    let domains = at_once(names.into_iter().collect(), |name| {
        let list = list.as_ref().map_err(ToString::to_string);
        let domain = list
            .and_then(|list| list.open(&name).and_then(Domain::new).map_err(|it| it.to_string()));
        (name, domain)
    });
    let domains: HashMap<Text, Result<Arc<Domain>, String>> = domains.into_iter().collect();
    at_once(ends.into_iter().collect(), |(id, own)| {
        let port = format!("{}:{}", own.device, own.port);
        let end = domains[&own.device].clone().and_then(|domain| End::open(domain, nonce, id, own));
        (id, end.map_err(|why| format!("cannot use {port}: {why}").into()))
    })
}

fn test(ends: Vec<End>, deadline: Duration, abandoned: &Abandoned) -> Vec<End> {
    let start = Instant::now();
    let mut ends = at_once(ends, |mut end| {
        end.start(deadline);
        end
    });
    let mut nap = FIRST_NAP;
    loop {
        let is_early = start.elapsed() < deadline / 2;
        let waiting = ends.iter_mut().map(|end| end.advance(is_early)).filter(|done| !done).count();
        if waiting == 0 || start.elapsed() >= deadline || abandoned() {
            return ends;
        }
        thread::sleep(nap);
        nap = LONGEST_NAP.min(nap + nap / 4);
    }
}

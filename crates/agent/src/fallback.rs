//! Waits at a site's coordinator and, when that is slow to answer, at the job's own as well.
//!
//! The job never gets two plans. The job's own coordinator agrees only after every node has
//! answered it, and a node stops listening to the site before it answers. So either some node has
//! taken the site's verdict and the job's own round stays incomplete, or none ever takes it.

use std::{
    cell::{Cell, RefCell},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use railcheck_api::{
    client::{self, Client},
    protocol::{Joining, NodeVerdict},
};
use railcheck_model::{Code, Finding};
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use crate::{Event, JoinError, Receipt, Source, join};

pub struct Fallback<Connect> {
    /// Gives a client for the job's own coordinator, and what to join it with. Not polled unless
    /// that is needed.
    pub connect: Connect,
    /// How long the site has this node to itself.
    pub delay: Duration,
}

pub struct Met {
    pub verdict: NodeVerdict,
    pub receipt: Receipt,
    /// At the job's own coordinator.
    pub is_embedded: bool,
}

#[derive(Clone, Copy, Default)]
struct AtSite {
    is_counted: bool,
    is_deciding: bool,
    has_been_lost: bool,
    has_failed: bool,
}

/// As [`join`]. An error is the site's.
pub async fn join_with_fallback(
    site: &Client,
    source: &Arc<Source>,
    joining: Joining,
    connect_timeout: Option<Duration>,
    fallback: Fallback<impl Future<Output = (Client, Joining)>>,
    tell: impl FnMut(Event),
) -> Result<Met, JoinError> {
    let deadline = Instant::now() + joining.timeout;
    let tell = RefCell::new(tell);
    let at_site = watch::Sender::new(AtSite::default());
    let has_left_site = watch::Sender::new(false);

    let is_at_fallback = Cell::new(false);

    let hear_site = |event: Event| {
        at_site.send_modify(|state| {
            state.is_counted = !matches!(event, Event::Disconnected(_));
            state.is_deciding = matches!(event, Event::Asked | Event::Measuring(_));
            state.has_been_lost |= !state.is_counted;
        });
        if at_site.borrow().is_counted || !is_at_fallback.get() {
            tell.borrow_mut()(event);
        }
    };
    let mut from_site = pin!(async {
        let mut left = has_left_site.subscribe();
        loop {
            let _ = left.wait_for(|has_left| !has_left).await;
            let joining = Joining { timeout: deadline - Instant::now(), ..joining.clone() };
            tokio::select! {
                biased;
                _ = left.wait_for(|has_left| *has_left) => site.hang_up(),
                joined = join(site, source, joining, connect_timeout, hear_site) => break joined,
            }
        }
    });

    let hear_fallback = |event: Event| {
        match event {
            Event::Asked => _ = has_left_site.send_replace(true),
            // The round is open again, so it cannot agree without asking anew.
            Event::Accepted { .. } | Event::Progress(_) => _ = has_left_site.send_replace(false),
            Event::Measuring(_) => return tell.borrow_mut()(event),
            Event::Disconnected(_) => {}
        }
        is_at_fallback.set(matches!(event, Event::Progress(_)));
        if is_at_fallback.get() && !at_site.borrow().is_counted {
            tell.borrow_mut()(event);
        }
    };
    let mut from_fallback = pin!(async {
        let mut state = at_site.subscribe();
        let _ = timeout(fallback.delay, state.wait_for(|state| state.has_failed)).await;
        let _ = state.wait_for(|state| !state.is_deciding || state.has_been_lost).await;
        let (client, joining) = fallback.connect.await;
        let timeout = deadline - Instant::now();
        let joining = Joining { timeout, waits_elsewhere: true, ..joining };
        join(&client, source, joining, None, hear_fallback).await
    });

    let met = |is_embedded| move |(verdict, receipt)| Met { verdict, receipt, is_embedded };
    tokio::select! {
        biased;
        joined = &mut from_site => match joined {
            Ok(joined) => Ok(met(false)(joined)),
            Err(error) if is_final(&error, connect_timeout) => Err(error),
            Err(error) => {
                hear_site(Event::Disconnected(error.to_string()));
                at_site.send_modify(|state| state.has_failed = true);
                from_fallback.await.map(met(true)).map_err(|_| error)
            }
        },
        joined = &mut from_fallback => match joined {
            joined if *has_left_site.borrow() => joined.map(met(true)),
            // A refusal. If nodes are absent, the site may know better who, or still agree.
            Ok(joined) if !at_site.borrow().is_counted && !joined.0.outcome.findings.iter().any(is_absence) => Ok(met(true)(joined)),
            joined => match (from_site.await, joined) {
                (Ok(joined), _) => Ok(met(false)(joined)),
                (Err(_), Ok(refused)) => Ok(met(true)(refused)),
                (Err(error), Err(_)) => Err(error),
            },
        },
    }
}

fn is_absence(finding: &Finding) -> bool {
    finding.code == Code::NodeMissing
}

/// A caller that set a `connect_timeout` would rather go without than wait.
fn is_final(error: &JoinError, connect_timeout: Option<Duration>) -> bool {
    match error {
        JoinError::NotJoined(client::Error::Unreachable(_)) => connect_timeout.is_some(),
        JoinError::NotJoined(error) => error.is_bad_input(),
        JoinError::BadPlan(_) => true,
        JoinError::Lost(_) => false,
    }
}

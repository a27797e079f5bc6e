//! Says whom the job is waiting for: one changing line on a terminal, and seldom in a log.

use std::{
    cell::RefCell,
    io::{self, IsTerminal, Write},
    time::Duration,
};

use railcheck_agent::Event;
use railcheck_model::speed::Measuring;
use tokio::time::{Instant, sleep};

use crate::output;

const TICK: Duration = Duration::from_millis(500);
/// Nodes that start this far apart are nothing to speak of.
const QUIET_OF_THE_REPORTER: Duration = Duration::from_secs(2);
const QUIET_OF_THE_OTHERS: Duration = Duration::from_secs(4);
const QUIET_AFTER_A_LINE: Duration = Duration::from_secs(30);
const BAR_WIDTH: usize = 24;
const CLEAR_LINE: &str = "\r\x1b[K";
/// Keeps a long line from wrapping, which would leave its start behind.
const WRAP: [&str; 2] = ["\x1b[?7l", "\x1b[?7h"];

pub(crate) struct Progress {
    is_terminal: bool,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    /// What this step of the wait is for, such as "the coordinator", and since when.
    step: Option<(String, Instant)>,
    /// What is known more exactly.
    detail: Option<Detail>,
    last_trouble: Option<String>,
    shown: Option<(String, Instant)>,
    has_named_peers: bool,
    has_shown_bar: bool,
    /// How many have joined, and since when.
    present: Option<(u32, Instant)>,
    is_deciding: bool,
}

enum Detail {
    Peers { text: String, reports: bool },
    Verdict,
    Measuring(Measuring),
    Trouble(String),
}

impl Progress {
    pub(crate) fn new() -> Self {
        Self { is_terminal: io::stderr().is_terminal(), state: RefCell::default() }
    }

    pub(crate) fn wait_for(&self, what: &str) {
        if self.state.borrow().step.as_ref().is_none_or(|(current, _)| current != what) {
            self.end();
            self.state.borrow_mut().step = Some((what.into(), Instant::now()));
        }
    }

    /// Says no more, and leaves the terminal's line free.
    pub(crate) fn end(&self) {
        self.clear();
        let mut state = self.state.borrow_mut();
        (state.step, state.detail) = (None, None);
    }

    pub(super) fn last_trouble(&self) -> Option<String> {
        self.state.borrow().last_trouble.clone()
    }

    /// When the round last gained a node.
    pub(super) fn last_arrival(&self) -> Option<Instant> {
        self.state.borrow().present.map(|(_, since)| since)
    }

    /// Whether all nodes have come or are running, and the verdict is being made.
    pub(super) fn is_deciding(&self) -> bool {
        self.state.borrow().is_deciding
    }

    pub(crate) fn tell(&self, event: Event) {
        // A latecomer may hear of its running peers before the job's next round takes it in.
        let is_late =
            self.is_deciding() && matches!(self.state.borrow().detail, Some(Detail::Peers { .. }));
        if is_late && matches!(event, Event::Accepted { .. }) {
            return;
        }
        self.state.borrow_mut().is_deciding = match &event {
            Event::Progress(round) => round.peers_are_running,
            event => matches!(event, Event::Asked | Event::Measuring(_)),
        };
        let detail = match event {
            Event::Accepted { note: Some(note), .. } => {
                self.clear();
                output::note(&format!("{note}; waiting in case the job is run again"));
                Detail::Verdict
            }
            Event::Asked if matches!(self.state.borrow().detail, Some(Detail::Measuring(_))) => {
                return;
            }
            Event::Accepted { .. } | Event::Asked => Detail::Verdict,
            Event::Measuring(measuring) => Detail::Measuring(measuring),
            Event::Progress(round) => {
                let present = &mut self.state.borrow_mut().present;
                if round.present > present.map_or(1, |(before, _)| before) {
                    *present = Some((round.present, Instant::now()));
                }
                let mut text = round.awaited.to_string();
                if round.present < round.expected {
                    text += &format!(" ({} of {} are here)", round.present, round.expected);
                }
                Detail::Peers { text, reports: round.reports }
            }
            Event::Disconnected(cause) => {
                self.state.borrow_mut().last_trouble = Some(cause.clone());
                Detail::Trouble(cause)
            }
        };
        self.state.borrow_mut().detail = Some(detail);
    }

    pub(crate) async fn during<T>(&self, work: impl Future<Output = T>) -> T {
        let result = tokio::select! {
            biased;
            result = work => result,
            never = self.keep_showing() => match never {},
        };
        self.clear();
        result
    }

    async fn keep_showing(&self) -> std::convert::Infallible {
        loop {
            sleep(TICK).await;
            self.show();
        }
    }

    fn show(&self) {
        let state = &mut *self.state.borrow_mut();
        let Some((step, since)) = &state.step else { return };
        let (awaited, quiet) = match &state.detail {
            Some(Detail::Peers { text, reports: true }) => (text.clone(), QUIET_OF_THE_REPORTER),
            Some(Detail::Peers { text, .. }) => (text.clone(), QUIET_OF_THE_OTHERS),
            Some(Detail::Verdict) => (format!("the verdict of {step}"), QUIET_OF_THE_OTHERS),
            Some(Detail::Measuring(measuring)) => (bar(*measuring), Duration::ZERO),
            Some(Detail::Trouble(cause)) => (format!("{step} ({cause})"), QUIET_OF_THE_OTHERS),
            None => (step.clone(), QUIET_OF_THE_OTHERS),
        };
        let line = format!("waiting for {awaited}");
        let is_peers = matches!(state.detail, Some(Detail::Peers { .. }));
        let is_bar = matches!(state.detail, Some(Detail::Measuring(_)));
        let is_first = is_peers && !state.has_named_peers || is_bar && !state.has_shown_bar;
        let is_due = match &state.shown {
            Some((shown, _)) if *shown == line => false,
            _ if self.is_terminal => since.elapsed() >= TICK,
            // The first word of who is absent, or of a test, is not held back by an earlier line.
            Some((_, at)) if !is_first => at.elapsed() >= QUIET_AFTER_A_LINE,
            _ => since.elapsed() >= quiet,
        };
        if !is_due {
            return;
        }
        if self.is_terminal {
            let (line, [off, on]) = (railcheck_report::printable(&line), WRAP);
            let _ = write!(io::stderr(), "{CLEAR_LINE}{off}railcheck: {line}{on}");
        } else {
            output::note(&line);
        }
        state.has_named_peers |= is_peers;
        state.has_shown_bar |= is_bar;
        state.shown = Some((line, Instant::now()));
    }

    fn clear(&self) {
        if self.state.borrow_mut().shown.take().is_some() && self.is_terminal {
            let _ = write!(io::stderr(), "{CLEAR_LINE}");
        }
    }
}

fn bar(Measuring { done, rounds }: Measuring) -> String {
    let filled = "#".repeat(BAR_WIDTH * done.min(rounds) as usize / rounds.max(1) as usize);
    format!("the bandwidth test [{filled:-<BAR_WIDTH$}] {done} of {rounds} rounds")
}

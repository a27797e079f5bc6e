//! Starts a command on every host, and sees all of its processes to their end.

use std::{collections::HashSet, time::Duration};

use futures_util::future::select_all;
use railcheck_model::{Outcome, Text, hostlist};
use rustix::process::Signal;
use tokio::{
    signal::unix::{self, SignalKind},
    sync::{mpsc, watch},
    time::{Instant, sleep_until},
};

use super::{
    lines::{self, Output},
    remote::GRACE,
    round::{Request, Round},
    session::Event,
};
use crate::{
    exit::{Exit, Failure},
    signals,
};

/// As ssh's own.
const LOST_CONNECTION: u8 = 255;
/// For a host to say that it has killed its processes.
const TIME_TO_CONFIRM: Duration = Duration::from_secs(3);

/// Gives the exit code. `report` is shown the verdict before any of the command's output.
pub(crate) async fn launch(
    request: &Request<'_>,
    report: impl Fn(&Outcome),
) -> Result<u8, Failure> {
    let (mut round, output, mut outputs) = Round::connect(request).await?;
    let mut interrupts = Interrupts::new()?;
    let interrupt = tokio::select! {
        decided = round.decide(request, true, &mut outputs) => {
            let outcome = decided?.outcome;
            report(&outcome);
            if outcome.plan.is_none() {
                round.close().await;
                return Ok(Exit::Refused as u8);
            }
            None
        }
        signal = interrupts.next() => Some(signal),
    };
    let running = round.sessions.iter().map(|session| session.host.clone()).collect();
    let mut job = Job { round, running, code: None, deadline: None, output, endings: Vec::new() };
    interrupt.into_iter().for_each(|signal| job.interrupt(signal));
    Ok(job.follow(interrupts, lines::print(outputs)?).await)
}

struct Job {
    round: Round,
    /// The hosts whose command has not exited.
    running: HashSet<Text>,
    /// Set when the job begins to stop.
    code: Option<u8>,
    /// Set once the user has asked for an end.
    deadline: Option<Instant>,
    output: mpsc::Sender<Output>,
    /// Said last, where no host's output can bury them.
    endings: Vec<String>,
}

impl Job {
    async fn follow(
        mut self,
        mut interrupts: Interrupts,
        mut printing: watch::Receiver<bool>,
    ) -> u8 {
        loop {
            tokio::select! {
                biased;
                signal = interrupts.next() => self.interrupt(signal),
                () = until(self.deadline) => break,
                event = self.round.next_event() => match event {
                    Some((host, event)) => self.observe(host, event),
                    None => break,
                },
                Ok(_) = printing.wait_for(|reader_has_gone| *reader_has_gone), if self.code.is_none() => {
                    self.stop(code_of(Signal::PIPE), Signal::TERM);
                }
            }
        }
        let Self { round, code, deadline, output, mut endings, .. } = self;
        if !round.sessions.is_empty() {
            let hosts = hostlist::brief(round.sessions.iter().map(|session| session.host.as_str()));
            endings.push(format!("no word from {hosts} that the command has ended"));
        }
        drop(round);
        let flushed = async {
            for ending in endings {
                let _ = output.send(Output::Note(ending)).await;
            }
            drop(output);
            while printing.changed().await.is_ok() {}
        };
        tokio::select! {
            () = flushed => {}
            () = until(deadline.map(|_| Instant::now() + TIME_TO_CONFIRM)) => {}
            signal = interrupts.next() => return code_of(signal),
        }
        code.unwrap_or(0)
    }

    fn observe(&mut self, host: Text, event: Event) {
        let was_running = self.running.remove(&host);
        match event {
            Event::Exited(0) => {}
            Event::Exited(code) if self.code.is_none() => {
                let others = if self.running.is_empty() { "" } else { ", so the job was stopped" };
                self.endings.push(format!("the command exited with {code} on {host}{others}"));
                self.stop(code, Signal::TERM);
            }
            Event::Exited(_) => {}
            Event::Closed(left) if !left.is_empty() => {
                self.endings.push(format!("processes {left:?} on {host} could not be ended"));
            }
            Event::Closed(_) => {}
            Event::Lost(cause) => {
                self.endings.push(format!("lost the connection to {host}: {cause}"));
                if was_running {
                    self.stop(LOST_CONNECTION, Signal::TERM);
                }
            }
        }
        // Until now, a server that one host's command left behind may have been in use.
        if self.running.is_empty() {
            self.stop(0, Signal::TERM);
        }
    }

    /// Only the first reason counts.
    fn stop(&mut self, code: u8, signal: Signal) {
        if self.code.is_none() {
            self.code = Some(code);
            self.round.stop(signal);
        }
    }

    fn interrupt(&mut self, signal: Signal) {
        if self.deadline.is_some() && signal == Signal::INT {
            self.round.stop(Signal::KILL);
            self.deadline = self.deadline.min(Some(Instant::now() + TIME_TO_CONFIRM));
            return;
        }
        self.deadline.get_or_insert(Instant::now() + GRACE + TIME_TO_CONFIRM);
        self.stop(code_of(signal), signal);
        if signal == Signal::INT {
            let note = Output::Note("stopping the job; Ctrl-C again kills it".into());
            let _ = self.output.try_send(note);
        }
    }
}

fn code_of(signal: Signal) -> u8 {
    128 + signal.as_raw() as u8
}

async fn until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}

/// The signals that ask for an end, but for those that are ignored, as under `nohup`.
pub(super) struct Interrupts(Vec<(Signal, unix::Signal)>);

impl Interrupts {
    pub(super) fn new() -> std::io::Result<Self> {
        let heeded = [Signal::INT, Signal::TERM, Signal::HUP]
            .into_iter()
            .filter(|signal| *signal == Signal::TERM || !signals::was_ignored(signal.as_raw()));
        let listen =
            |signal: Signal| Ok((signal, unix::signal(SignalKind::from(signal.as_raw()))?));
        heeded.map(listen).collect::<Result<_, _>>().map(Self)
    }

    pub(super) async fn next(&mut self) -> Signal {
        let (_, which, _) = select_all(self.0.iter_mut().map(|(_, on)| Box::pin(on.recv()))).await;
        self.0[which].0
    }
}

//! The command and all that it starts. Orphans are adopted, so a new session hides no process.

use std::{collections::HashMap, fs, io, os::unix::process::CommandExt, process, time::Duration};

use rustix::process::{
    Pid, Signal, WaitOptions, getpid, kill_process, kill_process_group, set_child_subreaper, wait,
};
use tokio::{
    signal::unix::{self, SignalKind},
    time::{Instant, sleep_until},
};

/// From the first signal until SIGKILL.
pub(crate) const GRACE: Duration = Duration::from_secs(10);
/// A process may be another user's, or stuck in a driver.
const TIME_TO_DIE: Duration = Duration::from_secs(2);
/// Catches what was forked during a round of SIGKILL.
const KILL_INTERVAL: Duration = Duration::from_millis(50);

pub(super) struct Processes {
    child_ended: unix::Signal,
    /// Until it has exited. It leads a process group.
    command: Option<Pid>,
    stopping: Option<Stopping>,
}

struct Stopping {
    kill_at: Instant,
    has_warned_orphans: bool,
}

pub(super) enum Change {
    /// With the code as a shell gives it.
    CommandExited(u8),
    /// After a stop, with the processes that outlived it.
    Stopped(Vec<i32>),
}

impl Processes {
    pub(super) fn new() -> io::Result<Self> {
        set_child_subreaper(Some(getpid()))?;
        Ok(Self { child_ended: unix::signal(SignalKind::child())?, command: None, stopping: None })
    }

    pub(super) fn start(&mut self, mut command: process::Command) -> io::Result<()> {
        self.command = Pid::from_raw(command.process_group(0).spawn()?.id() as i32);
        Ok(())
    }

    /// The signal goes to the command's group, as a terminal's would. A launcher such as torchrun
    /// passes it on, and a second one would cut its workers' clean-up short.
    pub(super) fn stop(&mut self, signal: Signal) {
        let kill_at = Instant::now() + if signal == Signal::KILL { Duration::ZERO } else { GRACE };
        if let Some(stopping) = &mut self.stopping {
            stopping.kill_at = stopping.kill_at.min(kill_at);
            return;
        }
        self.stopping = Some(Stopping { kill_at, has_warned_orphans: false });
        self.command.map(|leader| kill_process_group(leader, signal));
    }

    /// Safe to cancel.
    pub(super) async fn next_change(&mut self) -> Change {
        loop {
            let has_children = match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if Some(pid) == self.command => {
                    self.command = None;
                    let by_signal = status.terminating_signal().map(|signal| 128 + signal);
                    return Change::CommandExited(
                        by_signal.or(status.exit_status()).unwrap_or(1) as u8
                    );
                }
                Ok(Some(_)) => continue,
                Ok(None) => true,
                Err(_) => false,
            };
            let Some(stopping) = &mut self.stopping else {
                self.child_ended.recv().await;
                continue;
            };
            let now = Instant::now();
            if !has_children {
                return Change::Stopped(Vec::new());
            } else if now >= stopping.kill_at + TIME_TO_DIE {
                return Change::Stopped(descendants());
            } else if now >= stopping.kill_at {
                signal_all(Signal::KILL);
            } else if self.command.is_none() && !stopping.has_warned_orphans {
                stopping.has_warned_orphans = true;
                signal_all(Signal::TERM);
            }
            tokio::select! {
                _ = self.child_ended.recv() => {}
                () = sleep_until(stopping.kill_at.max(now + KILL_INTERVAL)) => {}
            }
        }
    }
}

fn signal_all(signal: Signal) {
    for pid in descendants().into_iter().filter_map(Pid::from_raw) {
        let _ = kill_process(pid, signal);
    }
}

fn descendants() -> Vec<i32> {
    let mut children = HashMap::<i32, Vec<i32>>::new();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let pid = entry.file_name().to_str().and_then(|name| name.parse().ok());
        if let Some((pid, parent)) = pid.zip(pid.and_then(parent_of)) {
            children.entry(parent).or_default().push(pid);
        }
    }
    let mut found = children.remove(&(process::id() as i32)).unwrap_or_default();
    let mut next = 0;
    while let Some(pid) = found.get(next) {
        found.extend(children.remove(pid).unwrap_or_default());
        next += 1;
    }
    found
}

fn parent_of(pid: i32) -> Option<i32> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The program's name comes before, in brackets, and may hold anything.
    let stat = String::from_utf8_lossy(&stat);
    stat.rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok()
}

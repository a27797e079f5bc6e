//! The command and all that it starts. Orphans are adopted, so a new session hides no process.

use std::{
    collections::{HashMap, HashSet},
    fs, io,
    os::unix::process::CommandExt,
    process,
    time::Duration,
};

use rustix::process::{
    Pid, Signal, WaitOptions, getpid, kill_process, kill_process_group, set_child_subreaper, wait,
};
use tokio::{
    signal::unix::{self, SignalKind},
    time::{Instant, timeout},
};

/// From the first signal until SIGKILL.
pub(crate) const GRACE: Duration = Duration::from_secs(10);
/// A process may be another user's, or stuck in a driver.
const TIME_TO_DIE: Duration = Duration::from_secs(2);
/// Nothing announces a process that is forked or adopted during a stop.
const LOOK_AGAIN: Duration = Duration::from_millis(200);

pub(super) struct Processes {
    child_ended: unix::Signal,
    /// Until it has exited. It leads a process group.
    command: Option<Pid>,
    kill_at: Option<Instant>,
    /// The signal that each process group was last sent.
    signalled: HashMap<Pid, Signal>,
    /// Sent SIGTERM one by one, since they ignored what their group was sent.
    terminated: HashSet<Pid>,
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
        let child_ended = unix::signal(SignalKind::child())?;
        Ok(Self {
            child_ended,
            command: None,
            kill_at: None,
            signalled: HashMap::new(),
            terminated: HashSet::new(),
        })
    }

    pub(super) fn start(&mut self, mut command: process::Command) -> io::Result<()> {
        self.command = Pid::from_raw(command.process_group(0).spawn()?.id() as i32);
        Ok(())
    }

    /// The signal goes to the command's group, as a terminal's would. A launcher such as torchrun
    /// passes it on, and a second one would cut its workers' clean-up short.
    pub(super) fn stop(&mut self, signal: Signal) {
        if let Some(leader) = self.command.filter(|_| self.kill_at.is_none()) {
            self.signal_group(leader, signal);
        }
        let kill_at = Instant::now() + if signal == Signal::KILL { Duration::ZERO } else { GRACE };
        self.kill_at = Some(self.kill_at.map_or(kill_at, |earlier| earlier.min(kill_at)));
    }

    /// Safe to cancel.
    pub(super) async fn next_change(&mut self) -> Change {
        loop {
            let has_children = match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if Some(pid) == self.command => {
                    self.command = None;
                    let by_signal = status.terminating_signal().map(|signal| 128 + signal);
                    let code = by_signal.or(status.exit_status()).unwrap_or(1);
                    return Change::CommandExited(code as u8);
                }
                Ok(Some(_)) => continue,
                Ok(None) => true,
                Err(_) => false,
            };
            let Some(kill_at) = self.kill_at else {
                self.child_ended.recv().await;
                continue;
            };
            let pids = || descendants().into_iter().map(|process| process.pid);
            if !has_children {
                return Change::Stopped(Vec::new());
            } else if Instant::now() >= kill_at + TIME_TO_DIE {
                return Change::Stopped(pids().map(Pid::as_raw_pid).collect());
            } else if Instant::now() >= kill_at {
                pids().for_each(|pid| _ = kill_process(pid, Signal::KILL));
            } else if self.command.is_none() {
                self.signal_orphans();
            }
            let _ = timeout(LOOK_AGAIN, self.child_ended.recv()).await;
        }
    }

    /// Those that have heeded no signal yet. A shell's background jobs ignore SIGINT.
    fn signal_orphans(&mut self) {
        for orphan in descendants().into_iter().filter(|process| process.parent == getpid()) {
            match self.signalled.get(&orphan.group) {
                None => self.signal_group(orphan.group, Signal::TERM),
                Some(&sent) if orphan.ignores(sent) && !self.terminated.contains(&orphan.pid) => {
                    self.terminated.insert(orphan.pid);
                    let _ = kill_process(orphan.pid, Signal::TERM);
                }
                Some(_) => {}
            }
        }
    }

    fn signal_group(&mut self, group: Pid, signal: Signal) {
        self.signalled.insert(group, signal);
        let _ = kill_process_group(group, signal);
    }
}

struct Process {
    pid: Pid,
    parent: Pid,
    group: Pid,
    /// A bit for each, from signal 1.
    ignored_signals: u64,
}

impl Process {
    fn read(pid: &str) -> Option<Self> {
        let parse = |pid: &str| Pid::from_raw(pid.parse().ok()?);
        let (pid, stat) = (parse(pid)?, fs::read(format!("/proc/{pid}/stat")).ok()?);
        // The program's name comes before, in brackets, and may hold anything.
        let stat = String::from_utf8_lossy(&stat);
        let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
        let ignored_signals = fields.get(30)?.parse().ok()?;
        Some(Self { pid, parent: parse(fields[1])?, group: parse(fields[2])?, ignored_signals })
    }

    fn ignores(&self, signal: Signal) -> bool {
        self.ignored_signals >> (signal.as_raw() - 1) & 1 == 1
    }
}

fn descendants() -> Vec<Process> {
    let mut children = HashMap::<Pid, Vec<Process>>::new();
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    for process in entries.filter_map(|entry| Process::read(entry.file_name().to_str()?)) {
        children.entry(process.parent).or_default().push(process);
    }
    let mut found = children.remove(&getpid()).unwrap_or_default();
    let mut next = 0;
    while let Some(process) = found.get(next) {
        found.extend(children.remove(&process.pid).unwrap_or_default());
        next += 1;
    }
    found
}

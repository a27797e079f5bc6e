//! Lets `run` be stopped while it waits, and hands its command the signals that it was given.

#![allow(unsafe_code, reason = "only code that runs before main sees how SIGPIPE was set")]

use std::{
    os::unix::process::CommandExt,
    process::Command,
    sync::atomic::{AtomicU32, Ordering},
};

use nix::libc::{self, SIG_IGN, SIGCHLD, SIGHUP, SIGINT, SIGPIPE, SIGTERM, c_int};

/// Those that Rust's runtime, tokio or this module may change.
const CHANGED: [c_int; 5] = [SIGPIPE, SIGCHLD, SIGTERM, SIGINT, SIGHUP];

/// A bit for each signal that was ignored when the process started.
static IGNORED: AtomicU32 = AtomicU32::new(0);

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = note_ignored;

extern "C" fn note_ignored() {
    for signal in CHANGED {
        // SAFETY: zeroes are a valid `sigaction`, and with no new action the call only fills it in.
        let action = unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &raw mut action);
            action
        };
        IGNORED.fetch_or(u32::from(action.sa_sigaction == SIG_IGN) << signal, Ordering::Relaxed);
    }
}

pub(crate) fn was_ignored(signal: c_int) -> bool {
    IGNORED.load(Ordering::Relaxed) & 1 << signal != 0
}

/// The kernel gives a container's first process only the signals that it handles.
pub(crate) fn obey_as_pid_1() {
    extern "C" fn exit(signal: c_int) {
        // SAFETY: a signal handler may call `_exit`.
        unsafe { libc::_exit(128 + signal) }
    }
    for signal in [SIGTERM, SIGINT, SIGHUP] {
        if std::process::id() == 1 && !was_ignored(signal) {
            // SAFETY: the handler has the signature that `signal` calls, and touches no state.
            unsafe { libc::signal(signal, exit as *const () as libc::sighandler_t) };
        }
    }
}

/// `exec` resets every other signal by itself.
pub(crate) fn restore_for(command: &mut Command) {
    let ignore_again = || {
        for signal in CHANGED.into_iter().filter(|&signal| was_ignored(signal)) {
            // SAFETY: to ignore a signal installs no code.
            unsafe { libc::signal(signal, SIG_IGN) };
        }
        Ok(())
    };
    // SAFETY: the closure neither allocates nor locks.
    unsafe { command.pre_exec(ignore_again) };
}

/// Keeps Ctrl-C from a child such as ssh, which must outlast it, and has the kernel end that child
/// when this thread ends. A child that `needs_terminal` stays in this session.
pub(crate) fn end_with_this_process(command: &mut Command, needs_terminal: bool) {
    let prepare = move || {
        if needs_terminal {
            // SAFETY: to ignore a signal installs no code.
            unsafe { libc::signal(SIGINT, SIG_IGN) };
        } else {
            rustix::process::setsid()?;
        }
        Ok(rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::TERM))?)
    };
    // SAFETY: the closure neither allocates nor locks.
    unsafe { command.pre_exec(prepare) };
}

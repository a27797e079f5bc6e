//! What the two services share: logs, systemd's notifications, and a clean end.

pub(crate) mod counters;
mod log;

use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};

pub(crate) use self::log::{LogArgs, is_journal};
use crate::exit::{Exit, Failure};

/// Runs `work` until it fails, or until SIGTERM or SIGINT.
pub(crate) async fn until_stopped(work: impl Future<Output = Failure>) -> Result<Exit, Failure> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let _ = sd_notify::notify(&[NotifyState::Ready]);
    tokio::spawn(feed_watchdog());
    tokio::select! {
        failure = work => return Err(failure),
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("stopping");
    Ok(Exit::Success)
}

async fn feed_watchdog() {
    let Some(period) = sd_notify::watchdog_enabled() else { return };
    loop {
        let _ = sd_notify::notify(&[NotifyState::Watchdog]);
        tokio::time::sleep(period / 3).await;
    }
}

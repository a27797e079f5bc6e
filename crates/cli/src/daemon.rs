//! What the two services share: logs, systemd's notifications, and a clean end.

use std::io;

use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};

use crate::exit::{Exit, Failure};

#[derive(clap::Args)]
pub(crate) struct LogArgs {
    /// error, warn, info or debug
    #[arg(long, default_value = "info", value_name = "LEVEL")]
    log_level: tracing::Level,
}

impl LogArgs {
    pub(crate) fn start_logging(&self) {
        use tracing_subscriber::{filter::Targets, prelude::*};
        // Other crates' debug lines may hold headers, and headers hold credentials.
        let ours = Targets::new().with_target("railcheck", self.log_level);
        let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false);
        // The journal keeps the time itself.
        let lines = match std::env::var_os("JOURNAL_STREAM") {
            Some(_) => lines.without_time().boxed(),
            None => lines.boxed(),
        };
        tracing_subscriber::registry().with(lines.with_filter(ours)).init();
    }
}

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

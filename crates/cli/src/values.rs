//! Parsers for the values of flags that several commands have.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use railcheck_api::protocol::{self, limits};
use railcheck_model::{Text, validate_node_name};

pub(crate) fn node_name(text: &str) -> Result<Text> {
    Ok(validate_node_name(text).map(|()| text.into())?)
}

pub(crate) fn job_id(text: &str) -> Result<Text> {
    Ok(protocol::validate_job(text).map(|()| text.into())?)
}

/// `90s`, `5m`, `1h 30m`, `500ms`, or a number of seconds.
pub(crate) fn duration(text: &str) -> Result<Duration> {
    let text = text.trim().to_lowercase();
    let time = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&text).ok(),
    };
    let time = time.context("write a time such as 500ms, 30s or 5m")?;
    ensure!(!time.is_zero(), "must be more than zero");
    Ok(time)
}

pub(crate) fn timeout(text: &str) -> Result<Duration> {
    at_most(duration(text)?, limits::TIMEOUT)
}

pub(crate) fn probe_timeout(text: &str) -> Result<Duration> {
    at_most(duration(text)?, limits::PROBE_TIMEOUT)
}

fn at_most(time: Duration, limit: Duration) -> Result<Duration> {
    ensure!(time <= limit, "is over the limit of {}", humantime::format_duration(limit));
    Ok(time)
}

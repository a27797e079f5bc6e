//! Exit codes, and errors that know theirs.

use std::process::ExitCode;

use anyhow::anyhow;
use railcheck_api::client;
use railcheck_model::Verdict;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Exit {
    Success = 0,
    Other = 1,
    BadInput = 2,
    Refused = 3,
    NoVerdict = 4,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

impl From<Verdict> for Exit {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Agreed => Self::Success,
            Verdict::Refused => Self::Refused,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) exit: Exit,
    pub(crate) error: anyhow::Error,
}

impl Failure {
    pub(crate) fn bad_input(error: impl Into<anyhow::Error>) -> Self {
        Self { exit: Exit::BadInput, error: error.into() }
    }

    pub(crate) fn no_verdict(error: impl Into<anyhow::Error>) -> Self {
        Self { exit: Exit::NoVerdict, error: error.into().context("no verdict") }
    }

    /// `whom` is what was called, such as "the coordinator".
    pub(crate) fn of_call(whom: &str, error: client::Error) -> Self {
        match error {
            _ if error.is_bad_input() => Self::bad_input(error),
            client::Error::Unreachable(_) => {
                Self::no_verdict(anyhow!("cannot reach {whom}: {error}"))
            }
            client::Error::Rejected(_) => {
                Self::no_verdict(anyhow!("turned away by {whom}: {error}"))
            }
        }
    }

    /// Nothing was checked, and the user has been told.
    pub(crate) fn lets_the_job_start(&self) -> bool {
        self.exit == Exit::Success
    }

    /// The chain of causes. It may quote a file or a peer, so it cannot steer a terminal.
    pub(crate) fn message(&self) -> String {
        let text = format!("{:#}", self.error);
        let lines = text.lines().map(|line| railcheck_report::printable(line).to_string());
        lines.collect::<Vec<_>>().join("\n")
    }

    pub(crate) fn report(&self) -> Exit {
        let priority = if crate::daemon::is_journal() { "<3>" } else { "" };
        crate::output::tell(&format!("{priority}railcheck: {}\n", self.message().trim_end()));
        self.exit
    }
}

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self { exit: Exit::Other, error: error.into() }
    }
}

//! Exit codes, and errors that know theirs.

use std::{io::Write, process::ExitCode};

use railcheck_model::Verdict;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exit {
    Success = 0,
    Other = 1,
    BadInput = 2,
    Refused = 3,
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

    /// The chain of causes. It may quote a file or a peer, so it cannot steer a terminal.
    pub(crate) fn message(&self) -> String {
        format!("{:#}", self.error).replace(|c: char| c.is_control() && c != '\n', "\u{fffd}")
    }

    pub(crate) fn report(&self) -> Exit {
        // With stderr closed there is nobody left to tell.
        let _ = writeln!(std::io::stderr(), "railcheck: {}", self.message());
        self.exit
    }
}

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self { exit: Exit::Other, error: error.into() }
    }
}

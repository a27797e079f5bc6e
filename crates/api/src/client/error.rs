//! Why a call had no answer.

use std::error::Error as StdError;

use railcheck_model::Invalid;
use tonic::{Code, Status};

use crate::Address;

pub(super) const NO_ANSWER: &str = "no answer";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Time ran out. Holds what each address last said.
    #[error("{0}")]
    Unreachable(String),
    #[error("{}", .0.message())]
    Rejected(Status),
}

impl Error {
    pub(super) fn unreachable<'a>(
        causes: impl Iterator<Item = (&'a Address, Option<String>)>,
    ) -> Self {
        let mut distinct: Vec<(&Address, String)> = Vec::new();
        for (address, cause) in causes {
            let cause = cause.unwrap_or_else(|| NO_ANSWER.into());
            if !distinct.iter().any(|(seen, said)| seen.host == address.host && *said == cause) {
                distinct.push((address, cause));
            }
        }
        let lines: Vec<_> = distinct.iter().map(|(at, cause)| format!("{at}: {cause}")).collect();
        Self::Unreachable(lines.join("; "))
    }

    /// Whether the caller's own input is at fault.
    pub fn is_bad_input(&self) -> bool {
        matches!(self, Self::Rejected(status)
            if matches!(status.code(), Code::InvalidArgument | Code::OutOfRange | Code::NotFound))
    }
}

/// Why one attempt failed.
#[derive(Debug)]
pub enum Fault {
    /// Worth trying again.
    Passing(String),
    Final(Status),
}

impl Fault {
    /// The layers above the root cause say only "transport error" and the like.
    pub(super) fn passing(error: &(dyn StdError + 'static)) -> Self {
        let root = std::iter::successors(Some(error), |&error| error.source()).last();
        Self::Passing(root.unwrap_or(error).to_string())
    }
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Passing(cause) => cause,
            Self::Final(status) => status.message(),
        })
    }
}

impl From<Status> for Fault {
    fn from(status: Status) -> Self {
        match (status.source(), status.code()) {
            (Some(transport), _) => Self::passing(transport),
            (
                None,
                Code::InvalidArgument
                | Code::OutOfRange
                | Code::Unauthenticated
                | Code::PermissionDenied
                | Code::ResourceExhausted
                | Code::NotFound
                | Code::AlreadyExists
                | Code::Aborted,
            ) => Self::Final(status),
            (None, code) if status.message().is_empty() => Self::Passing(code.to_string()),
            (None, _) => Self::Passing(status.message().into()),
        }
    }
}

impl From<Invalid> for Fault {
    fn from(invalid: Invalid) -> Self {
        Self::Final(Status::data_loss(format!("the coordinator's answer is broken: {invalid}")))
    }
}

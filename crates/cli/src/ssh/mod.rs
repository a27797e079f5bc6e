//! Reaches hosts that have nothing but ssh.
//!
//! The launcher logs in to each (`login`), sees that this railcheck is there (`install`), and
//! starts a supervisor (`remote`). That starts a node as `run` would, whose gRPC connection rides
//! on the ssh session (`frames`) to a coordinator in the launcher (`round`).

mod flags;
mod frames;
pub(crate) mod hosts;
mod install;
mod launch;
mod lines;
mod login;
pub(crate) mod remote;
mod round;
mod session;
mod waiting;
mod workplace;

use railcheck_api::history::PastRound;

use self::round::Round;
pub(crate) use self::{
    flags::{HostfileArgs, SshArgs},
    launch::launch,
    round::Request,
    workplace::Workplace,
};
use crate::exit::Failure;

/// The whole verdict, with every host's part of the plan and what it rests on. It starts nothing.
pub(crate) async fn check(request: &Request<'_>) -> Result<PastRound, Failure> {
    Ok(check_and_locate(request).await?.0)
}

/// The same, and the path of railcheck on each host that was reached.
pub(crate) async fn check_and_locate(
    request: &Request<'_>,
) -> Result<(PastRound, Vec<String>), Failure> {
    let (mut round, _, mut outputs) = Round::connect(request).await?;
    let binaries = round.sessions.iter().map(|session| session.prepared.binary.clone()).collect();
    let decided = round.decide(request, false, &mut outputs).await?;
    round.close().await;
    Ok((decided, binaries))
}

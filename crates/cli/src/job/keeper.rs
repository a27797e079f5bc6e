//! The process that keeps a node's part of the plan for as long as the node's command runs.
//!
//! It tells that part to the site's coordinator and to the job's own, and answers their probes, so
//! that a node which comes later can be checked. On the first node it also keeps the job's own
//! coordinator running. Its stdin is a pidfd of the command.

use std::{convert::Infallible, future::pending, io, os::fd::AsFd, sync::Arc, time::Duration};

use anyhow::anyhow;
use railcheck_agent::{Source, join};
use railcheck_api::{
    Protobuf,
    client::Client,
    protocol::{FromMember, Joining, limits},
};
use railcheck_model::{Inventory, Outcome};
use rustix::process::{PidfdFlags, getpid, pidfd_open};
use serde::{Deserialize, Serialize};
use tokio::{net::unix::pipe, time::sleep};

use super::{
    detached,
    rendezvous::{Destination, Dialer},
};
use crate::{
    connection::{ConnectionArgs, TokenArgs},
    exit::Failure,
};

const PAUSE_AFTER_REJECTION: Duration = Duration::from_secs(5);

/// A latecomer may reach either coordinator, whichever this node met at.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Settings {
    pub(super) site: Option<(ConnectionArgs, TokenArgs, Running)>,
    pub(super) rendezvous: Option<(Destination, Running)>,
}

/// The first message of a running node's stream.
#[derive(Serialize, Deserialize)]
pub(super) struct Running(Vec<u8>);

impl Running {
    pub(super) fn new(joining: Joining, outcome: &Outcome) -> Self {
        let runs_under = Some(Arc::new(outcome.clone()));
        let joining = Joining { runs_under, timeout: limits::TIMEOUT, ..joining };
        Self(FromMember::Join(Box::new(joining)).to_protobuf())
    }

    async fn tell(self, client: Client) -> Result<Infallible, Failure> {
        let FromMember::Join(joining) = FromMember::from_protobuf(&self.0)? else {
            return Err(anyhow!("no plan to keep").into());
        };
        // The command's libraries chose their devices as it started, so nothing is read again.
        let inventory = Inventory::clone(&joining.inventory);
        let source = match joining.abilities.saved {
            true => Source::saved(inventory),
            false => Source::live(move || inventory.clone()),
        };
        loop {
            // It reconnects by itself, and ends only when it is rejected or a day has passed.
            let _ = join(&client, &source, (*joining).clone(), None, drop).await;
            client.hang_up();
            sleep(PAUSE_AFTER_REJECTION).await;
        }
    }
}

/// For this process, which is about to become the command.
pub(super) fn start(settings: &Settings) -> io::Result<()> {
    let command = pidfd_open(getpid(), PidfdFlags::empty())?;
    detached::start(detached::KEEPER, command, settings).map(drop)
}

pub(super) async fn serve() -> Result<(), Failure> {
    // Like a pipe, a pidfd becomes readable when its other end has gone.
    let command =
        pipe::Receiver::from_owned_fd_unchecked(io::stdin().as_fd().try_clone_to_owned()?)?;
    let (Settings { site, rendezvous }, _) = detached::settings().await?;
    let at_site = async {
        let Some((connection, token, running)) = site else { return pending().await };
        running.tell(connection.user_client(&token)?).await
    };
    let at_rendezvous = async {
        let Some((destination, running)) = rendezvous else { return pending().await };
        running.tell(Dialer::to(destination, "").client().await).await
    };
    tokio::select! {
        biased;
        _ = command.readable() => {}
        _ = async { tokio::join!(at_site, at_rendezvous) } => {}
    }
    Ok(())
}

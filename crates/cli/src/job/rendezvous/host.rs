//! The embedded coordinator's [detached] process. It gets its listener as stdin, and its socket
//! closes when the hosting process execs or dies.

use std::{io, net::IpAddr, os::fd::AsFd, sync::Arc, time::Duration};

use railcheck_api::Io;
use railcheck_coordinator::Embedded;
use railcheck_model::Text;
use rustix::process::{WaitOptions, wait};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{Instant, sleep, sleep_until, timeout},
};

use super::handshake::{Admitted, Claim, Secrets, Verifier};
use crate::{exit::Failure, job::detached};

const TIME_TO_SHAKE_HANDS: Duration = Duration::from_secs(15);
/// For nodes that are still connected to take their verdict.
const TIME_TO_DELIVER: Duration = Duration::from_secs(10);
/// Long enough for waiting nodes to be told that the round has lost its host.
const TIME_TO_ABANDON: Duration = Duration::from_millis(1200);
/// How long the hosting node waits for the process to end.
const TIME_TO_END: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
pub(super) struct Settings {
    pub(super) claim: Claim,
    pub(super) listed: Option<Vec<Text>>,
    pub(super) secrets: Secrets,
    pub(super) timeout: Duration,
}

pub(super) struct Hosting {
    pub(super) port: u16,
    lifeline: tokio::net::UnixStream,
}

impl Hosting {
    pub(super) async fn close(mut self, waits: bool) {
        // An orphan becomes the child of PID 1, which is about to be the job's command.
        let is_parent = std::process::id() == 1;
        let ended = async {
            let _ = self.lifeline.shutdown().await;
            let _ = self.lifeline.read_u8().await;
            while is_parent && matches!(wait(WaitOptions::NOHANG), Ok(None)) {
                sleep(Duration::from_millis(1)).await;
            }
        };
        if waits || is_parent {
            let _ = timeout(TIME_TO_END, ended).await;
        }
    }
}

/// Listens on `only`, or on every address.
pub(super) fn bind(only: Option<IpAddr>, port: u16) -> io::Result<TcpListener> {
    match only {
        Some(address) => railcheck_coordinator::bind((address, port).into()),
        None => railcheck_coordinator::bind_everywhere(port),
    }
}

pub(super) fn start(listener: TcpListener, settings: &Settings) -> io::Result<Hosting> {
    let port = listener.local_addr()?.port();
    let lifeline = detached::start(detached::COORDINATOR, listener.into_std()?.into(), settings)?;
    lifeline.set_nonblocking(true)?;
    Ok(Hosting { port, lifeline: tokio::net::UnixStream::from_std(lifeline)? })
}

/// Gives up its port as the verdict is sent, so that neither the job's command nor a rerun finds
/// it taken. It does so too when the hosting node dies, or it would catch the job's next attempt.
pub(in crate::job) async fn serve() -> Result<(), Failure> {
    railcheck_coordinator::raise_descriptor_limit();
    let listener = TcpListener::from_std(io::stdin().as_fd().try_clone_to_owned()?.into())?;
    rustix::stdio::dup2_stdin(io::stderr())?;
    let (Settings { claim, listed, secrets, timeout: wait_of_host }, mut lifeline) =
        detached::settings().await?;
    let deadline = Instant::now() + wait_of_host + TIME_TO_ABANDON;
    let coordinator = Embedded::new(secrets.job.clone()).await;
    let verifier = Verifier::new(claim, listed, secrets, listener.local_addr()?.port()).await?;
    let verifier = Arc::new(verifier);
    let (mut handshakes, mut members) = (JoinSet::new(), JoinSet::new());
    let time_left = loop {
        tokio::select! {
            biased;
            () = coordinator.closed() => break TIME_TO_DELIVER,
            _ = lifeline.read_u8() => break TIME_TO_ABANDON,
            () = sleep_until(deadline) => break Duration::ZERO,
            Some(shaken) = handshakes.join_next() => {
                if let Ok(Some((stream, claim))) = shaken {
                    members.spawn(serve_member(coordinator.clone(), verifier.clone(), stream, claim));
                }
            }
            Some(_) = members.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => _ = handshakes.spawn(shake_hands(verifier.clone(), stream)),
                Err(_) => sleep(Duration::from_millis(100)).await,
            },
        }
    };
    drop((listener, handshakes));
    let _ = timeout(time_left, async { while members.join_next().await.is_some() {} }).await;
    Ok(())
}

async fn shake_hands(verifier: Arc<Verifier>, stream: TcpStream) -> Option<Admitted> {
    stream.set_nodelay(true).ok()?;
    // A connection that lingered after its close would keep the port from being bound.
    rustix::net::sockopt::set_socket_linger(&stream, Some(Duration::ZERO)).ok()?;
    timeout(TIME_TO_SHAKE_HANDS, verifier.verify(stream)).await.ok()?.ok()?
}

async fn serve_member(
    coordinator: Embedded,
    verifier: Arc<Verifier>,
    stream: Box<dyn Io>,
    claim: Claim,
) {
    tokio::select! {
        () = coordinator.serve(stream) => {}
        () = verifier.superseded(&claim) => {}
    }
}

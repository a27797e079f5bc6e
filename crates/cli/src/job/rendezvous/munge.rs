//! Gives a job's nodes one secret through MUNGE.
//!
//! The host seals it once, so that only its own user can open it, and each node checks that its own
//! user sealed it. The host then runs no program for each node.

use std::{path::PathBuf, process::Stdio, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::Command,
    time::timeout,
};

const PREFIX: &str = "railcheck rendezvous ";
const TIME_FOR_MUNGED: Duration = Duration::from_secs(5);

pub(super) struct Munge {
    socket: Option<PathBuf>,
    /// As munged sees it, which is not what a user namespace shows.
    uid: String,
}

impl Munge {
    /// None where MUNGE cannot be used, as in most containers.
    pub(super) async fn connect(socket: Option<PathBuf>) -> Option<Self> {
        let munge = Self { socket, uid: String::new() };
        let (uid, _) = munge.decode(&munge.output("munge", &[], PREFIX).await?).await?;
        Some(Self { uid, ..munge })
    }

    pub(super) async fn seal(&self, secret: &str) -> Option<String> {
        self.output("munge", &["--restrict-uid", &self.uid], &format!("{PREFIX}{secret}")).await
    }

    pub(super) async fn open(&self, sealed: &str) -> Option<String> {
        let (uid, payload) = self.decode(sealed).await?;
        payload.strip_prefix(PREFIX).filter(|_| uid == self.uid).map(Into::into)
    }

    /// `unmunge` prints a genuine credential even if it is old or has been opened before. Neither
    /// matters, since a proof is good only for its own connection.
    async fn decode(&self, credential: &str) -> Option<(String, String)> {
        let decoded = self.output("unmunge", &["--keys=UID"], credential).await?;
        let (header, payload) = decoded.split_once("\n\n")?;
        Some((header.strip_suffix(')')?.rsplit_once('(')?.1.into(), payload.into()))
    }

    async fn output(&self, program: &str, arguments: &[&str], input: &str) -> Option<String> {
        let mut command = Command::new(program);
        if let Some(socket) = &self.socket {
            command.arg("--socket").arg(socket);
        }
        command.args(arguments).stderr(Stdio::null()).kill_on_drop(true);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().ok()?;
        let exchange = async {
            let mut text = String::new();
            child.stdin.take()?.write_all(input.as_bytes()).await.ok()?;
            child.stdout.take()?.read_to_string(&mut text).await.ok()?;
            let _ = child.wait().await;
            Some(text).filter(|text| !text.is_empty())
        };
        timeout(TIME_FOR_MUNGED, exchange).await.ok()?
    }
}

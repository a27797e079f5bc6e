//! The launcher's side of `install.sh`, which leaves this railcheck serving on a host.

use std::{env::consts::ARCH, fs, io, time::Duration};

use anyhow::{Context, Result, anyhow};
use tokio::{
    io::AsyncWriteExt,
    sync::{OnceCell, Semaphore},
    time::timeout,
};

use super::login::Connection;

const SCRIPT: &str = include_str!("install.sh");
/// The number after the release changes with the messages in `frames.rs`.
pub(super) const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "/1");
/// More would share the launcher's uplink so thinly that each seemed to stall.
const COPIES_AT_ONCE: usize = 8;
/// ssh may still hold megabytes of a copy when its last byte has been written.
const TIME_TO_FINISH_A_COPY: Duration = Duration::from_secs(120);

pub(super) struct Binary {
    bytes: Vec<u8>,
    pub(super) digest: String,
}

impl Binary {
    pub(super) fn of_this_process() -> io::Result<Self> {
        let bytes = fs::read("/proc/self/exe")?;
        Ok(Self { digest: blake3::hash(&bytes).to_hex()[..32].into(), bytes })
    }
}

pub(super) struct Installer {
    binary: OnceCell<Binary>,
    first_copy: OnceCell<()>,
    copies: Semaphore,
    patience: Duration,
    max_silence: Duration,
}

impl Installer {
    pub(super) fn new(patience: Duration, max_silence: Duration) -> Self {
        let (binary, first_copy) = (OnceCell::new(), OnceCell::new());
        Self { binary, first_copy, copies: Semaphore::new(COPIES_AT_ONCE), patience, max_silence }
    }

    pub(super) async fn binary(&self) -> Result<&Binary> {
        let read = async || tokio::task::spawn_blocking(Binary::of_this_process).await?;
        self.binary.get_or_try_init(read).await.context("cannot read railcheck's own file")
    }

    /// `connection` leads to a shell. `on_copy` is called if the host needs a copy.
    pub(super) async fn start(
        &self,
        connection: &mut Connection,
        on_copy: impl Fn(),
    ) -> Result<()> {
        let binary = self.binary().await?;
        let script = format!(
            "mark={} system='Linux {}' version={VERSION} digest={} size={} max_silence={}\n{SCRIPT}",
            connection.mark,
            ARCH.replace("powerpc64", "ppc64le"),
            binary.digest,
            binary.bytes.len(),
            self.max_silence.as_millis(),
        );
        self.send(connection, script.as_bytes()).await?;
        if self.follow(connection, binary).await? == Step::Serving {
            return Ok(());
        }
        on_copy();
        let mut first = None;
        let copy_first = async || first = Some(self.copy(connection, binary).await);
        self.first_copy.get_or_init(copy_first).await;
        match first {
            Some(copied) => copied,
            None => self.copy(connection, binary).await,
        }
    }

    async fn copy(&self, connection: &mut Connection, binary: &Binary) -> Result<()> {
        let _turn = self.copies.acquire().await?;
        self.send(connection, b"\n").await?;
        self.follow(connection, binary).await.map(drop)
    }

    async fn follow(&self, connection: &mut Connection, binary: &Binary) -> Result<Step> {
        let (mut faults, mut patience) = (Vec::new(), self.patience);
        loop {
            let said = timeout(patience, connection.next_marked_line()).await;
            let said = said.ok().context("it stopped answering after the login")??;
            match said.split_once(' ').unwrap_or((&said, "")) {
                ("serving", _) => return Ok(Step::Serving),
                ("lacking", _) => return Ok(Step::Lacking),
                ("send", _) => {
                    self.send(connection, &binary.bytes).await?;
                    patience = self.patience.max(TIME_TO_FINISH_A_COPY);
                }
                ("fault", fault) => faults.push(fault.to_owned()),
                _ => {
                    let (faults, release) = (faults.join("; "), env!("CARGO_PKG_VERSION"));
                    return Err(anyhow!("{faults}; install railcheck {release} there"));
                }
            }
        }
    }

    async fn send(&self, connection: &mut Connection, bytes: &[u8]) -> Result<()> {
        for chunk in bytes.chunks(1 << 16) {
            let sent = timeout(self.patience, connection.input.write_all(chunk)).await;
            if sent.ok().context("the copy of railcheck stalled")?.is_err() {
                return Err(connection.process.last_words().await);
            }
        }
        Ok(())
    }
}

#[derive(PartialEq)]
enum Step {
    Lacking,
    Serving,
}

//! Lets one ssh session carry the gRPC connection, the command's output, and a few messages about
//! processes. Both ends are one release of railcheck, so nothing here is a stable format.

use std::{convert::Infallible, io, time::Duration};

use railcheck_model::Text;
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    sync::mpsc,
    time::timeout,
};

use super::workplace::Workplace;
use crate::job::launched::Place;

/// Above the longest command line and the longest line of output.
const LARGEST_FRAME: u32 = 32 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stream {
    Stdout,
    Stderr,
}

pub(super) enum Frame {
    Grpc(Vec<u8>),
    Output(Stream, Vec<u8>),
    Message(Message),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Message {
    /// The launcher's first.
    Prepare(Workplace),
    Prepared(Prepared),
    Join(Box<Place>),
    /// The command's exit code, as a shell gives it.
    Exited(u8),
    /// Sends the command this signal, and ends the session once all its processes have ended.
    Stop(i32),
    /// The host's last, with the processes that it could not end.
    Closed(Vec<i32>),
    Heartbeat,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Prepared {
    pub(super) machine: Option<Text>,
    /// Where railcheck is on the host.
    pub(super) binary: String,
    /// On which the job's own processes can meet, if this host is the head.
    pub(super) port: u16,
    /// The launcher's variables that the host's login sets otherwise.
    pub(super) own_variables: Vec<String>,
    /// Why the command cannot start there.
    pub(super) obstacle: Option<String>,
}

/// The error says why the connection is lost. Not safe to cancel.
pub(super) async fn read(
    from: &mut (impl AsyncRead + Unpin),
    max_silence: Duration,
) -> Result<Frame, String> {
    let frame = async {
        let (kind, length) = (from.read_u8().await?, from.read_u32().await?);
        if kind > 3 || length > LARGEST_FRAME {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut bytes = vec![0; length as usize];
        from.read_exact(&mut bytes).await?;
        io::Result::Ok(match kind {
            0 => Frame::Grpc(bytes),
            1 => Frame::Output(Stream::Stdout, bytes),
            2 => Frame::Output(Stream::Stderr, bytes),
            _ => Frame::Message(serde_json::from_slice(&bytes)?),
        })
    };
    match timeout(max_silence, frame).await {
        Ok(Ok(frame)) => Ok(frame),
        Ok(Err(error)) if error.kind() == io::ErrorKind::InvalidData => {
            Err("another program wrote to it, such as one that the login started".into())
        }
        Ok(Err(_)) => Err("it was closed".into()),
        Err(_) => Err(format!("it was silent for {}", humantime::format_duration(max_silence))),
    }
}

/// Until the last sender is dropped. A pause is filled with heartbeats.
pub(super) async fn write_all(
    mut frames: mpsc::Receiver<Frame>,
    mut to: impl AsyncWrite + Unpin,
    max_silence: Duration,
) -> io::Result<()> {
    let pause = (max_silence / 8).min(Duration::from_secs(5));
    let heartbeat = |_| Some(Frame::Message(Message::Heartbeat));
    while let Some(frame) = timeout(pause, frames.recv()).await.unwrap_or_else(heartbeat) {
        let (kind, bytes) = match frame {
            Frame::Grpc(bytes) => (0, bytes),
            Frame::Output(Stream::Stdout, bytes) => (1, bytes),
            Frame::Output(Stream::Stderr, bytes) => (2, bytes),
            Frame::Message(message) => (3, serde_json::to_vec(&message)?),
        };
        let length = (bytes.len() as u32).to_be_bytes();
        to.write_all(&[&[kind][..], &length, &bytes].concat()).await?;
    }
    Ok(())
}

/// Joins one end of the gRPC connection to the session.
pub(super) async fn carry_grpc(
    connection: impl AsyncRead + AsyncWrite,
    mut incoming: mpsc::UnboundedReceiver<Vec<u8>>,
    outgoing: mpsc::Sender<Frame>,
) -> Option<Infallible> {
    let (mut reader, mut writer) = tokio::io::split(connection);
    let inward = async {
        loop {
            writer.write_all(&incoming.recv().await?).await.ok()?;
        }
    };
    let outward = async {
        loop {
            let mut bytes = Vec::with_capacity(1 << 16);
            reader.read_buf(&mut bytes).await.ok().filter(|&count| count > 0)?;
            outgoing.send(Frame::Grpc(bytes)).await.ok()?;
        }
    };
    tokio::select! {
        ended = inward => ended,
        ended = outward => ended,
    }
}

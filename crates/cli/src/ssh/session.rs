//! The launcher's end of the session with one host.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use railcheck_coordinator::Embedded;
use railcheck_model::Text;
use tokio::{sync::mpsc, task::JoinSet};

use super::{
    frames::{self, Frame, Message, Prepared},
    lines::Output,
    login::Connection,
    workplace::Workplace,
};

const FRAMES_QUEUED: usize = 64;

pub(super) struct Session {
    pub(super) host: Text,
    pub(super) prepared: Prepared,
    outgoing: mpsc::Sender<Frame>,
    /// Dropping them hangs up, at which the host ends its processes.
    _tasks: JoinSet<()>,
}

pub(super) enum Event {
    Exited(u8),
    /// With the processes that the host could not end.
    Closed(Vec<i32>),
    /// With the cause.
    Lost(String),
}

/// Where what the hosts send goes.
#[derive(Clone)]
pub(super) struct Recipients {
    pub(super) coordinator: Embedded,
    pub(super) output: mpsc::Sender<Output>,
    pub(super) events: mpsc::UnboundedSender<(Text, Event)>,
}

impl Session {
    /// `connection` leads to railcheck.
    pub(super) async fn open(
        host: Text,
        connection: Connection,
        workplace: Workplace,
        max_silence: Duration,
        Recipients { coordinator, output, events }: Recipients,
    ) -> Result<Self> {
        let Connection { input, output: mut incoming, mut process, .. } = connection;
        let (mut tasks, (outgoing, queued)) = (JoinSet::new(), mpsc::channel(FRAMES_QUEUED));
        tasks.spawn(async move { _ = frames::write_all(queued, input, max_silence).await });
        let _ = outgoing.send(Frame::Message(Message::Prepare(workplace))).await;
        let prepared = loop {
            match frames::read(&mut incoming, max_silence).await {
                Ok(Frame::Message(Message::Prepared(prepared))) => break prepared,
                Ok(_) => {}
                Err(_) if process.wait().await.is_some() => bail!(process.last_words().await),
                Err(cause) => return Err(anyhow!(cause).context("the connection was lost")),
            }
        };
        process.forget_stderr();

        let (grpc, received) = mpsc::unbounded_channel();
        tasks.spawn(serve_node(coordinator, received, outgoing.clone()));
        let name = host.clone();
        tasks.spawn(async move {
            let last = loop {
                match frames::read(&mut incoming, max_silence).await {
                    Ok(Frame::Grpc(bytes)) => _ = grpc.send(bytes),
                    Ok(Frame::Output(stream, bytes)) => {
                        _ = output.send(Output::Host(name.clone(), stream, bytes)).await;
                    }
                    Ok(Frame::Message(Message::Exited(code))) => {
                        _ = events.send((name.clone(), Event::Exited(code)));
                    }
                    Ok(Frame::Message(Message::Closed(left))) => {
                        process.wait().await;
                        break Event::Closed(left);
                    }
                    Ok(Frame::Message(_)) => {}
                    Err(_) if process.wait().await.is_some() => {
                        break Event::Lost(process.last_words().await.to_string());
                    }
                    Err(cause) => break Event::Lost(cause),
                }
            };
            let _ = events.send((name, last));
        });
        Ok(Self { host, prepared, outgoing, _tasks: tasks })
    }

    /// Only a lost connection fills the queue, and that is an event of its own.
    pub(super) fn send(&self, message: Message) {
        let _ = self.outgoing.try_send(Frame::Message(message));
    }
}

async fn serve_node(
    coordinator: Embedded,
    mut received: mpsc::UnboundedReceiver<Vec<u8>>,
    outgoing: mpsc::Sender<Frame>,
) {
    // A coordinator drops a connection that stays unused, and other hosts may be slow to come.
    let Some(first) = received.recv().await else { return };
    let (mut near, far) = tokio::io::duplex(1 << 16);
    let carry = async {
        let _ = tokio::io::AsyncWriteExt::write_all(&mut near, &first).await;
        frames::carry_grpc(near, received, outgoing).await
    };
    tokio::join!(coordinator.serve(far), carry);
}

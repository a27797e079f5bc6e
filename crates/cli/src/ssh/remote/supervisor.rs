//! The host's end of the session. However that ends, the command's processes end too.

use std::{
    env,
    ffi::OsStr,
    io,
    net::TcpListener,
    ops::Range,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
    time::Duration,
};

use anyhow::{Context, Result};
use rustix::process::Signal;
use tokio::{
    io::{AsyncWriteExt, BufReader},
    net::unix::pipe,
    sync::{mpsc, watch},
    task::JoinSet,
};

use super::{
    output,
    processes::{Change, Processes},
};
use crate::{
    exit::Failure,
    job::{launched::Place, this_node},
    ssh::{
        frames::{self, Frame, Message, Prepared, Stream},
        launch::Interrupts,
        workplace::{Fitted, Workplace},
    },
};

const FRAMES_QUEUED: usize = 16;
/// Below the ephemeral ports, so that no outgoing connection takes it meanwhile.
const PORTS: Range<u16> = 15_000..20_000;

struct Supervisor {
    /// For output and gRPC, which wait when it is full.
    outgoing: mpsc::Sender<Frame>,
    /// Messages on their way to `outgoing`, in order. A slow launcher must not delay a stop.
    messages: mpsc::UnboundedSender<Message>,
    processes: Processes,
    fitted: Option<Fitted>,
    grpc: Option<mpsc::UnboundedSender<Vec<u8>>>,
    /// Whatever has more to send before the session's last message.
    senders: JoinSet<()>,
    has_ended: watch::Sender<bool>,
}

pub(super) async fn serve(max_silence: Duration) -> Result<(), Failure> {
    close_fds::set_fds_cloexec(3, &[]);
    let stdin = pipe::Receiver::from_owned_fd_unchecked(non_blocking(io::stdin())?)?;
    let stdout = pipe::Sender::from_owned_fd_unchecked(non_blocking(io::stdout())?)?;
    let (outgoing, queued) = mpsc::channel(FRAMES_QUEUED);
    let mut writer = tokio::spawn(frames::write_all(queued, stdout, max_silence));
    let (received, mut incoming) = mpsc::unbounded_channel();
    let stop_writing = writer.abort_handle();
    tokio::spawn(async move {
        let mut stdin = BufReader::new(stdin);
        while let Ok(frame) = frames::read(&mut stdin, max_silence).await {
            let _ = received.send(frame);
        }
        stop_writing.abort();
        let _ = received.send(Frame::Message(Message::Stop(Signal::TERM.as_raw())));
    });

    let (mut supervisor, mut interrupts) = (Supervisor::new(outgoing)?, Interrupts::new()?);
    let left = loop {
        tokio::select! {
            Some(frame) = incoming.recv() => supervisor.obey(frame).await?,
            _ = interrupts.next() => supervisor.processes.stop(Signal::TERM),
            change = supervisor.processes.next_change() => match change {
                Change::CommandExited(code) => _ = supervisor.messages.send(Message::Exited(code)),
                Change::Stopped(left) => break left,
            },
        }
    };
    let Supervisor { outgoing, messages, grpc, senders, has_ended, .. } = supervisor;
    has_ended.send_replace(true);
    drop((messages, grpc));
    senders.join_all().await;
    let _ = outgoing.send(Frame::Message(Message::Closed(left))).await;
    drop(outgoing);
    let _ = (&mut writer).await;
    Ok(())
}

/// sshd gives pipes or sockets.
fn non_blocking(stream: impl AsFd) -> io::Result<OwnedFd> {
    rustix::io::ioctl_fionbio(&stream, true)?;
    stream.as_fd().try_clone_to_owned()
}

impl Supervisor {
    fn new(outgoing: mpsc::Sender<Frame>) -> io::Result<Self> {
        let (mut senders, (messages, mut queued)) = (JoinSet::new(), mpsc::unbounded_channel());
        let frames = outgoing.clone();
        senders.spawn(async move {
            while let Some(message) = queued.recv().await {
                let _ = frames.send(Frame::Message(message)).await;
            }
        });
        let (processes, has_ended) = (Processes::new()?, watch::Sender::new(false));
        Ok(Self { outgoing, messages, processes, fitted: None, grpc: None, senders, has_ended })
    }

    async fn obey(&mut self, frame: Frame) -> Result<()> {
        match frame {
            Frame::Grpc(bytes) => _ = self.grpc.as_ref().map(|grpc| grpc.send(bytes)),
            Frame::Message(Message::Prepare(workplace)) => self.prepare(&workplace),
            Frame::Message(Message::Join(place)) => self.start_node(&place).await?,
            Frame::Message(Message::Stop(signal)) => {
                self.processes.stop(Signal::from_named_raw(signal).unwrap_or(Signal::TERM));
            }
            _ => {}
        }
        Ok(())
    }

    fn prepare(&mut self, workplace: &Workplace) {
        let fitted = workplace.fit(env::vars_os().collect());
        let mut ports = std::iter::repeat_with(|| fastrand::u16(PORTS)).take(100);
        let named = fitted.iter().find_map(|fitted| {
            fitted.variables.get(OsStr::new("MASTER_PORT"))?.to_str()?.trim().parse().ok()
        });
        let port =
            named.or_else(|| ports.find(|&port| TcpListener::bind(("0.0.0.0", port)).is_ok()));
        let _ = self.messages.send(Message::Prepared(Prepared {
            machine: this_node::machine(),
            binary: env::current_exe().unwrap_or_default().display().to_string(),
            port: port.unwrap_or(PORTS.start),
            own_variables: fitted.iter().flat_map(|fitted| fitted.own_variables.clone()).collect(),
            obstacle: fitted.as_ref().err().map(ToString::to_string),
        }));
        self.fitted = fitted.ok();
    }

    /// It is a process of its own, so that it looks at the host with the command's variables.
    async fn start_node(&mut self, place: &Place) -> Result<()> {
        let Fitted { folder, variables, .. } = self.fitted.take().context("nothing is prepared")?;
        let mut command = super::own_command("node");
        command.current_dir(folder).env_clear().envs(variables).envs(place.variables());
        let (near, far) = UnixStream::pair()?;
        let ((stdout, stdouts_end), (stderr, stderrs_end)) = (io::pipe()?, io::pipe()?);
        command.stdin(OwnedFd::from(far)).stdout(stdouts_end).stderr(stderrs_end);
        self.processes.start(command).context("cannot start railcheck")?;

        for (stream, end) in [(Stream::Stdout, stdout), (Stream::Stderr, stderr)] {
            let (end, has_ended) =
                (pipe::Receiver::from_owned_fd(end.into())?, self.has_ended.subscribe());
            self.senders.spawn(output::forward(end, stream, self.outgoing.clone(), has_ended));
        }
        near.set_nonblocking(true)?;
        let mut near = tokio::net::UnixStream::from_std(near)?;
        // If the node has died, its exit code and stderr will say why.
        let _ = near.write_all((serde_json::to_string(place)? + "\n").as_bytes()).await;
        let (grpc, received) = mpsc::unbounded_channel();
        let carry = frames::carry_grpc(near, received, self.outgoing.clone());
        self.senders.spawn(async { _ = carry.await });
        self.grpc = Some(grpc);
        Ok(())
    }
}

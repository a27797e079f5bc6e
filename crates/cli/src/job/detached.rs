//! The processes that outlive the `exec` of the node that starts them.
//!
//! Each is a grandchild, so that the job's command never finds a child that it did not start. It
//! gets as stdout a socket that brings its settings, since anyone can read arguments. It holds none
//! of the job's descriptors.

use std::{
    env,
    io::{self, Write},
    os::{
        fd::{AsFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    process::{Command, Stdio},
};

use serde::{Serialize, de::DeserializeOwned};
use tokio::io::{AsyncBufReadExt, BufReader};

use super::{keeper, rendezvous::host};
use crate::{
    exit::{Exit, Failure},
    runtime,
};

const DETACH: &str = "detach-from-the-job";
pub(super) const COORDINATOR: &str = "embedded-coordinator";
pub(super) const KEEPER: &str = "plan-keeper";

/// Gives this end of the socket.
pub(super) fn start(
    role: &str,
    stdin: OwnedFd,
    settings: &impl Serialize,
) -> io::Result<UnixStream> {
    let (mut socket, far_end) = UnixStream::pair()?;
    let mut child = own_command(DETACH)
        .arg(role)
        .stdin(stdin)
        .stdout(OwnedFd::from(far_end))
        .stderr(Stdio::null())
        .spawn()?;
    // Fails only if SIGCHLD is ignored, and then there is nothing to reap.
    let _ = child.wait();
    writeln!(socket, "{}", serde_json::to_string(settings)?)?;
    Ok(socket)
}

/// What [`start`] has sent this process, and the socket, which closes when the starter lets go.
pub(super) async fn settings<T: DeserializeOwned>()
-> io::Result<(T, BufReader<tokio::net::UnixStream>)> {
    let socket = UnixStream::from(io::stdout().as_fd().try_clone_to_owned()?);
    socket.set_nonblocking(true)?;
    let (mut socket, mut line) =
        (BufReader::new(tokio::net::UnixStream::from_std(socket)?), String::new());
    socket.read_line(&mut line).await?;
    Ok((serde_json::from_str(&line)?, socket))
}

fn own_command(role: &str) -> Command {
    // The link still works if an upgrade has replaced the file.
    let mut command = Command::new("/proc/self/exe");
    command.arg0("railcheck").arg(role);
    command
}

/// Plays the part, if this process was started by [`start`].
pub(crate) fn take_over() -> Option<Result<Exit, Failure>> {
    let done = match env::args_os().nth(1)?.to_str()? {
        DETACH => detach(&env::args().nth(2)?),
        COORDINATOR => runtime::block_on(host::serve()),
        KEEPER => runtime::block_on(keeper::serve()),
        _ => return None,
    };
    Some(done.map(|()| Exit::Success))
}

fn detach(role: &str) -> Result<(), Failure> {
    close_fds::set_fds_cloexec(3, &[]);
    rustix::process::setsid()?;
    Ok(own_command(role).spawn().map(drop)?)
}

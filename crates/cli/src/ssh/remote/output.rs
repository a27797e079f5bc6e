//! Sends on what the command prints, in whole lines where it can.

use std::time::Duration;

use tokio::{
    io::AsyncReadExt,
    net::unix::pipe,
    sync::{mpsc, watch},
    time::sleep,
};

use crate::ssh::frames::{Frame, Stream};

const LONGEST_WHOLE_LINE: usize = 1 << 20;
/// A progress bar or a question may never end its line.
const TIME_TO_END_A_LINE: Duration = Duration::from_millis(200);
/// The most that a pipe holds. A process that could not be ended may go on writing.
const READ_AFTER_THE_END: usize = 1 << 20;

/// Keeps reading when the launcher has gone, so that a command that is saving its work neither
/// blocks nor gets SIGPIPE.
pub(super) async fn forward(
    mut pipe: pipe::Receiver,
    stream: Stream,
    outgoing: mpsc::Sender<Frame>,
    mut has_ended: watch::Receiver<bool>,
) {
    let (mut held, mut read_after_end) = (Vec::new(), 0);
    let mut line_deadline = std::pin::pin!(sleep(Duration::ZERO));
    while read_after_end <= READ_AFTER_THE_END {
        let (before, is_after_end) = (held.len(), *has_ended.borrow_and_update());
        held.reserve(1 << 16);
        let ready = tokio::select! {
            biased;
            read = pipe.read_buf(&mut held) => {
                let Ok(count @ 1..) = read else { break };
                read_after_end += if is_after_end { count } else { 0 };
                let line_end = held[before..].iter().rposition(|&byte| byte == b'\n');
                let too_long = if held.len() > LONGEST_WHOLE_LINE { held.len() } else { 0 };
                line_end.map_or(too_long, |at| before + at + 1)
            }
            () = &mut line_deadline, if before > 0 => before,
            () = sleep(TIME_TO_END_A_LINE), if is_after_end => break,
            Ok(()) = has_ended.changed() => 0,
        };
        if ready > 0 {
            let rest = held.split_off(ready);
            let _ = outgoing.send(Frame::Output(stream, std::mem::replace(&mut held, rest))).await;
        }
        if ready > 0 || before == 0 {
            line_deadline.set(sleep(TIME_TO_END_A_LINE));
        }
    }
    if !held.is_empty() {
        let _ = outgoing.send(Frame::Output(stream, held)).await;
    }
}

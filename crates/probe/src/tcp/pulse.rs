//! Whether both ends of a stream were running.
//!
//! The kernel blames the network for all the time that data goes unacknowledged. But a process that
//! is kept off its core holds up acknowledgements too, by its socket's lock or its full buffer. So
//! the receiver sends beats, and the sender counts those that it reads one by one.

use std::{net::TcpStream, time::Duration};

use rustix::net::RecvFlags;
use tokio::{
    io::{self, AsyncWriteExt},
    net::tcp::WriteHalf,
    time::{MissedTickBehavior, interval},
};

/// The sender looks more than twice as often.
const BEAT: Duration = Duration::from_millis(5);

/// Until the connection fails.
pub(super) async fn beat(mut back: WriteHalf<'_>) -> io::Result<()> {
    back.as_ref().set_nodelay(true)?;
    let mut ticks = interval(BEAT);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        ticks.tick().await;
        back.write_u8(0).await?;
    }
}

#[derive(Default)]
pub(super) struct Pulse {
    beats: u32,
}

impl Pulse {
    pub(super) fn feel(&mut self, stream: &TcpStream) {
        let read = rustix::net::recv(stream, &mut [0; 1024], RecvFlags::DONTWAIT);
        self.beats += u32::from(read.is_ok_and(|(bytes, _)| bytes > 0));
    }

    pub(super) fn has_both_running_for_half_of(&self, time: Duration) -> bool {
        BEAT * self.beats >= time / 2
    }
}

#[cfg(test)]
mod tests {
    use std::{io::Write, net::TcpListener};

    use super::*;

    #[test]
    fn beats_that_pile_up_count_once() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let sender = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (mut receiver, _) = listener.accept().unwrap();
        let mut pulse = Pulse::default();
        for beats in [&[0][..], &[0; 20], &[0]] {
            pulse.feel(&sender);
            receiver.write_all(beats).unwrap();
            sender.peek(&mut [0]).unwrap();
            pulse.feel(&sender);
        }
        assert!(pulse.has_both_running_for_half_of(BEAT * 6));
        assert!(!pulse.has_both_running_for_half_of(BEAT * 7));
    }
}

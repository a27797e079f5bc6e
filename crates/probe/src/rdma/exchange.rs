//! What the two ends of a queue pair say, and what that shows.
//!
//! Both send a small greeting. An end whose greeting is acknowledged, and that has the other's,
//! sends a payload. The acknowledgement shows that it arrived, and the receiver checks it.

use railcheck_model::probe::{Observation, ProbeId};
use railcheck_verbs::Completion;

use crate::message::{CALLER, DAMAGED, STRANGER, greeting, payload};

pub(super) const GREETING: usize = 0;
pub(super) const PAYLOAD: usize = 1;
/// Two packets of the largest MTU.
const PAYLOAD_BYTES: usize = 2 * 4096;

pub(super) struct Exchange {
    messages: [Vec<u8>; 2],
    sent: [bool; 2],
    received: [bool; 2],
    ended: Option<Observation>,
}

impl Exchange {
    pub(super) fn new(nonce: u128, id: ProbeId) -> Self {
        let messages = [greeting(CALLER, nonce, id), payload(nonce, PAYLOAD_BYTES)];
        Self { messages, sent: [false; 2], received: [false; 2], ended: None }
    }

    pub(super) fn messages(&self) -> &[Vec<u8>] {
        &self.messages
    }

    /// Returns whether the payload is now to be sent.
    pub(super) fn take(&mut self, completion: Completion) -> bool {
        let had_greeted = self.have_greeted();
        match completion {
            Completion::Sent(message) => self.sent[message] = true,
            Completion::Received(message, bytes) if bytes == self.messages[message] => {
                self.received[message] = true;
            }
            Completion::Received(GREETING, _) => self.fail(STRANGER),
            Completion::Received(..) => self.fail(DAMAGED),
            Completion::Written => {}
            Completion::Unacknowledged => self.ended = Some(self.observation()),
            Completion::Failed(why) => self.fail(&why),
        }
        self.have_greeted() && !had_greeted
    }

    /// Its card has acknowledged the greeting, and its process has sent none.
    pub(super) fn peer_is_behind(&self) -> bool {
        self.sent[GREETING] && !self.received[GREETING]
    }

    pub(super) fn is_over(&self) -> bool {
        self.ended.is_some() || (self.sent[PAYLOAD] && self.received[PAYLOAD])
    }

    pub(super) fn observation(&self) -> Observation {
        match self {
            Self { ended: Some(seen), .. } => seen.clone(),
            Self { sent: [_, true], .. } => Observation::Passed,
            _ if self.have_greeted() => Observation::LargePacketsLost,
            _ => Observation::TimedOut,
        }
    }

    fn have_greeted(&self) -> bool {
        self.sent[GREETING] && self.received[GREETING]
    }

    fn fail(&mut self, why: &str) {
        self.ended = Some(Observation::Failed(why.into()));
    }
}

#[cfg(test)]
mod tests {
    use Completion::{Received, Sent, Unacknowledged};

    use super::*;

    /// What is seen, and after which completion the payload was sent.
    fn after(completions: Vec<Completion>) -> (Observation, Option<usize>) {
        let mut exchange = Exchange::new(5, 1);
        let due: Vec<bool> =
            completions.into_iter().map(|completion| exchange.take(completion)).collect();
        (exchange.observation(), due.iter().position(|is_due| *is_due))
    }

    fn greeted(nonce: u128) -> Vec<Completion> {
        vec![Sent(GREETING), Received(GREETING, greeting(CALLER, nonce, 1))]
    }

    #[test]
    fn a_payload_goes_only_to_a_peer_that_has_shown_the_nonce() {
        assert_eq!(after(vec![Sent(GREETING)]), (Observation::TimedOut, None));
        assert_eq!(after(greeted(6)), (Observation::Failed(STRANGER.into()), None));
        let whole = [greeted(5), vec![Sent(PAYLOAD), Received(PAYLOAD, payload(5, PAYLOAD_BYTES))]];
        assert_eq!(after(whole.concat()), (Observation::Passed, Some(1)));
    }

    #[test]
    fn a_damaged_payload_fails_though_this_end_got_its_own_through() {
        let damaged = [greeted(5), vec![Sent(PAYLOAD), Received(PAYLOAD, vec![0; PAYLOAD_BYTES])]];
        assert_eq!(after(damaged.concat()).0, Observation::Failed(DAMAGED.into()));
    }

    #[test]
    fn large_packets_are_lost_only_if_small_ones_passed() {
        assert_eq!(after(vec![Unacknowledged]).0, Observation::TimedOut);
        assert_eq!(after(greeted(5)).0, Observation::LargePacketsLost);
    }
}

//! The bytes that probes carry.

use railcheck_model::probe::ProbeId;

/// The first bytes of a greeting. They differ by role, so that an echo service cannot pass.
pub(crate) type Role = [u8; 8];
pub(crate) const CALLER: Role = *b"railchk?";
pub(crate) const ANSWERER: Role = *b"railchk!";

pub(crate) const GREETING_BYTES: usize = 28;

/// Shows that its sender is an end of this probe in this round.
pub(crate) fn greeting(role: Role, nonce: u128, id: ProbeId) -> Vec<u8> {
    [&role[..], &nonce.to_be_bytes(), &id.to_be_bytes()].concat()
}

/// Its period divides no packet size, so a packet that is repeated or out of place shows.
pub(crate) fn payload(nonce: u128, length: usize) -> Vec<u8> {
    let key = nonce.to_be_bytes().into_iter().cycle();
    let period: Vec<u8> = (0..251).zip(key).map(|(count, key)| count ^ key).collect();
    let mut bytes = period.repeat(length.div_ceil(period.len()));
    bytes.truncate(length);
    bytes
}

pub(crate) const STRANGER: &str = "something other than the intended peer answered";
pub(crate) const DAMAGED: &str = "the payload arrived damaged";

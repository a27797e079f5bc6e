//! Picks values out of a line.

use std::{
    net::{IpAddr, SocketAddr},
    str::FromStr,
};

use memchr::memchr_iter;
use railcheck_model::{Text, limits};

/// What stands before and after the first `label`. On a line, `split_once` takes longer to prepare
/// its search than this takes to finish.
pub(crate) fn around<'a>(text: &'a str, label: &str) -> Option<(&'a str, &'a str)> {
    let skipped = usize::from(label.len() > 1 && label.starts_with(' '));
    let candidates = memchr_iter(*label.as_bytes().get(skipped)?, text.as_bytes().get(skipped..)?);
    candidates
        .filter_map(|at| text.split_at_checked(at))
        .find_map(|(before, rest)| Some((before, rest.strip_prefix(label)?)))
}

pub(crate) fn after<'a>(text: &'a str, label: &str) -> Option<&'a str> {
    Some(around(text, label)?.1)
}

fn leading(text: &str, belongs: impl Fn(u8) -> bool) -> &str {
    &text[..text.bytes().take_while(|byte| belongs(*byte)).count()]
}

pub(crate) fn number<T: FromStr>(text: &str) -> Option<T> {
    leading(text.trim_ascii_start(), |byte| byte.is_ascii_digit()).parse().ok()
}

pub(crate) fn is_in_name(byte: u8) -> bool {
    // A table has no branch to mispredict, and every line's host passes through here.
    static TABLE: [bool; 256] = {
        let (mut table, mut byte) = ([false; 256], 0_u8);
        while byte.is_ascii() {
            table[byte as usize] =
                byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b'.');
            byte += 1;
        }
        table
    };
    TABLE[usize::from(byte)]
}

/// The name of a device, an interface or the like, with which the text starts.
pub(crate) fn name(text: &str) -> Option<Text> {
    let name = leading(text.trim_ascii_start(), is_in_name);
    (1..=64).contains(&name.len()).then(|| name.into())
}

/// Without its domain, as NCCL and UCX write it. It is safe in a shell command.
pub(crate) fn host_name(text: &str) -> Option<&str> {
    let is_name = text.len() <= limits::NAME_BYTES
        && text.bytes().next()?.is_ascii_alphanumeric()
        && text.bytes().all(is_in_name);
    match text.split_once('.') {
        _ if !is_name => None,
        Some((short, _)) if text.parse::<IpAddr>().is_err() => Some(short),
        _ => Some(text),
    }
}

/// The address with which the text starts, in brackets or not, and with a port or not.
pub(crate) fn address(text: &str) -> Option<IpAddr> {
    let text = text.trim_start_matches([' ', '[', '(']);
    if text.starts_with("localhost") {
        return Some([127, 0, 0, 1].into());
    }
    let word = leading(text, |byte| byte.is_ascii_hexdigit() || matches!(byte, b'.' | b':'));
    let word = word.trim_end_matches('.');
    let address = word.parse().or_else(|_| word.parse().map(|socket: SocketAddr| socket.ip()));
    address.ok().map(|address| address.to_canonical())
}

/// At most `bytes` of the text's start.
pub(crate) fn clipped(text: &str, bytes: usize) -> &str {
    let end = (0..=bytes.min(text.len())).rfind(|&end| text.is_char_boundary(end));
    &text[..end.unwrap_or(0)]
}

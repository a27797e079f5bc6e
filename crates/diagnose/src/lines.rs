//! A stream of bytes as plain lines, in a fixed amount of memory.

use std::io::{self, ErrorKind, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::{memchr, memchr2_iter};

/// A longer line is read from this far before its end, where a library's message would be.
pub(crate) const LONGEST_LINE: usize = 64 << 10;
const BUFFER: usize = 8 * LONGEST_LINE;

const PACKED: [(&[u8], &str); 5] = [
    (b"\x1f\x8b", "zcat"),
    (b"\x28\xb5\x2f\xfd", "zstdcat"),
    (b"\xfd7zXZ", "xzcat"),
    (b"BZh91AY", "bzcat"),
    (b"PK\x03\x04", "unzip -p"),
];

/// Gives each line with its number, and returns how many were cut. A carriage return ends a line
/// too, as progress bars use it, but does not count as one.
pub(crate) fn read(mut input: impl Read, mut each: impl FnMut(u64, &str)) -> io::Result<u64> {
    let mut start = Vec::new();
    input.by_ref().take(8).read_to_end(&mut start)?;
    if let Some((_, tool)) = PACKED.iter().find(|(magic, _)| start.starts_with(magic)) {
        let advice = format!("is compressed; use `{tool} FILE | railcheck diagnose -`");
        return Err(io::Error::new(ErrorKind::InvalidData, advice));
    }
    // PowerShell saves a command's output as UTF-16.
    let mut input = DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(start.as_slice().chain(input));

    let (mut buffer, mut plain) = (vec![0; BUFFER], Vec::new());
    let (mut held, mut number, mut cut) = (0, 1, 0);
    let mut give = |number: u64, line: &[u8]| {
        cut += u64::from(line.len() > LONGEST_LINE);
        let line = without_styles(&line[line.len().saturating_sub(LONGEST_LINE)..], &mut plain);
        match str::from_utf8(line) {
            Ok(text) => each(number, text),
            Err(_) => each(number, &String::from_utf8_lossy(line)),
        }
    };
    loop {
        let filled = match input.read(&mut buffer[held..]) {
            Ok(0) => break,
            Ok(count) => held + count,
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            Err(error) => return Err(error),
        };
        let mut from = 0;
        for end in memchr2_iter(b'\n', b'\r', &buffer[held..filled]).map(|at| held + at) {
            if end > from {
                give(number, &buffer[from..end]);
            }
            number += u64::from(buffer[end] == b'\n');
            from = end + 1;
        }
        if from == 0 && filled > BUFFER / 2 {
            from = filled - (LONGEST_LINE + 1);
        }
        if from > 0 {
            buffer.copy_within(from..filled, 0);
        }
        held = filled - from;
    }
    give(number, &buffer[..held]);
    Ok(cut)
}

/// Takes out colours, cursor movements and window titles.
fn without_styles<'a>(line: &'a [u8], plain: &'a mut Vec<u8>) -> &'a [u8] {
    const ESCAPE: u8 = 0x1b;
    let mut rest = line;
    plain.clear();
    while let Some(at) = memchr(ESCAPE, rest) {
        plain.extend_from_slice(&rest[..at]);
        let (kind, body) = rest[at + 1..].split_first().unwrap_or((&0, &[]));
        let length = match kind {
            b'[' | b'(' => body.iter().position(|byte| *byte >= b'@').map(|last| last + 1),
            b']' => (body.iter().position(|byte| matches!(*byte, 7 | ESCAPE)))
                .map(|end| end + usize::from(body[end] == 7)),
            _ => Some(0),
        };
        rest = &body[length.unwrap_or(body.len())..];
    }
    if rest.len() == line.len() {
        return line;
    }
    plain.extend_from_slice(rest);
    plain
}

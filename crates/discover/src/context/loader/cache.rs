//! glibc's /etc/ld.so.cache.

use std::{
    ffi::{CStr, OsStr},
    os::unix::ffi::OsStrExt,
    path::Path,
};

const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
const HEADER_BYTES: usize = 48;
const ENTRY_BYTES: usize = 24;

/// The files that the cache lists for a name, best first.
pub(super) fn lookup<'a>(cache: &'a [u8], name: &'a str) -> impl Iterator<Item = &'a Path> {
    // Before glibc 2.32, a table in an older format comes first.
    let cache = memchr::memmem::find(cache, MAGIC).map_or(&[][..], |start| &cache[start..]);
    let count = number(cache, MAGIC.len()).unwrap_or(0);
    let entries = cache.get(HEADER_BYTES..).unwrap_or_default().chunks(ENTRY_BYTES).take(count);
    entries.filter_map(move |entry| {
        let string = |field| CStr::from_bytes_until_nul(cache.get(number(entry, field)?..)?).ok();
        (string(4)?.to_bytes() == name.as_bytes()).then_some(())?;
        Some(Path::new(OsStr::from_bytes(string(8)?.to_bytes())))
    })
}

fn number(bytes: &[u8], at: usize) -> Option<usize> {
    u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?).try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn libc_is_found_in_this_machines_cache_and_any_part_of_it_is_survived() {
        let cache = std::fs::read("/etc/ld.so.cache").unwrap();
        assert!(lookup(&cache, "libc.so.6").next().unwrap().is_file());
        let after_an_older_table = [b"ld.so-1.7.0\0", &cache[..]].concat();
        assert!(lookup(&after_an_older_table, "libc.so.6").eq(lookup(&cache, "libc.so.6")));
        for length in (0..cache.len()).step_by(97) {
            assert_eq!(lookup(&cache[..length], "libabsent.so").count(), 0);
        }
    }
}

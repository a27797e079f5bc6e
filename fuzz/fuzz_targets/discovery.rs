//! Libraries' config files and version strings, the loader's cache, and sysfs values.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| railcheck_discover::fuzz(bytes));

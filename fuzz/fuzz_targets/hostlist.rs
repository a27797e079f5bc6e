//! Whatever expands, folds into a list of the same names. No hostfile gives ssh more than a name.

#![no_main]

#[path = "../../crates/cli/src/ssh/hosts.rs"]
#[allow(dead_code)]
mod hosts;

use std::collections::BTreeSet;

use railcheck_model::hostlist::{brief, expand, fold};

libfuzzer_sys::fuzz_target!(|text: &str| {
    for host in
        [hosts::parse_hostfile(text), hosts::parse_list(text)].into_iter().flatten().flatten()
    {
        assert!(!host.name.starts_with('-') && !host.name.contains([' ', '$', '`', ';', '\'']));
    }
    // Folding the longest lists would take all of the fuzzer's time.
    let Some(names) = expand(text).ok().filter(|names| names.len() < 2000) else { return };
    let each = || names.iter().map(|name| name.as_str());
    brief(each());
    let again = expand(&fold(each())).unwrap();
    assert_eq!(BTreeSet::from_iter(&again), BTreeSet::from_iter(&names));
});

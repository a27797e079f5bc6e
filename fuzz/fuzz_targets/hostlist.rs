//! Whatever expands, folds into a list of the same names.

#![no_main]

use std::collections::BTreeSet;

use railcheck_model::hostlist::{brief, expand, fold};

libfuzzer_sys::fuzz_target!(|text: &str| {
    // Folding the longest lists would take all of the fuzzer's time.
    let Some(names) = expand(text).ok().filter(|names| names.len() < 2000) else { return };
    let each = || names.iter().map(|name| name.as_str());
    brief(each());
    let again = expand(&fold(each())).unwrap();
    assert_eq!(BTreeSet::from_iter(&again), BTreeSet::from_iter(&names));
});

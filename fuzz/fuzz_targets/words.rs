//! The small notations of flags and files. What is read is written in a form that reads the same.

#![no_main]

#[path = "../../crates/cli/src/values.rs"]
#[allow(dead_code)]
mod values;

use std::{fmt::Debug, str::FromStr};

use railcheck_api::Address;
use railcheck_model::{Deny, Library, PartitionKey, Selector, Version, variables};

fn reads_back<T: FromStr<Err: Debug> + ToString>(text: &str) {
    if let Ok(written) = text.parse::<T>().map(|value| value.to_string()) {
        assert_eq!(written.parse::<T>().unwrap().to_string(), written);
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    reads_back::<Address>(text);
    reads_back::<Deny>(text);
    reads_back::<Library>(text);
    reads_back::<PartitionKey>(text);
    reads_back::<railcheck_model::PcieLink>(text);
    reads_back::<Selector>(text);
    reads_back::<Version>(text);
    let _ = (values::job_id(text), values::token(text), values::lib_version(text));
    let _ = (values::port_or_address(text), values::etcd_member(text), values::rendezvous(text));
    // A timeout is added to the present, which must not overflow.
    let _ = values::timeout(text).map(|timeout| std::time::Instant::now() + timeout);
    let _ = text.parse::<railcheck_health::Layout>();
    let _ = railcheck_coordinator::parse_tokens(text);
    let _ = railcheck_coordinator::munge_user(text);
    // No value that a plan may give can start another line of a TaskProlog's output.
    assert!(
        !text.contains('\n')
            || variables::settable().all(|name| variables::check(name, text).is_err())
    );
});

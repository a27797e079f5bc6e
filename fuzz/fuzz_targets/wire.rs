//! Every message that a peer or the store can send.

#![no_main]

use railcheck_api::stored;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    railcheck_api::fuzz(bytes);
    let _ = (stored::read_summary(bytes), stored::read_inventories(bytes));
    if let Ok((outcome, _)) = stored::read_verdict(bytes) {
        railcheck_report::report_with_settings(&outcome);
        railcheck_report::one_line(&outcome);
    }
});

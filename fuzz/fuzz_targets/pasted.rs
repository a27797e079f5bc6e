//! The tools' output, on through the planner. Findings name only hosts that were shown.

#![no_main]

use railcheck_diagnose::Reader;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut reader = Reader::default();
    if reader.read("pasted.txt", text.as_bytes()).is_err() {
        return;
    }
    let diagnosis = reader.diagnose();
    for name in diagnosis.findings.iter().flat_map(|cause| &cause.finding.nodes) {
        assert!(diagnosis.hosts.iter().any(|host| host.name == name));
    }
    railcheck_report::diagnosis(&diagnosis);
});

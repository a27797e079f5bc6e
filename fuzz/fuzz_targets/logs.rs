//! Any bytes, as a log and as one message. What is printed cannot steer a terminal or a shell.

#![no_main]

use railcheck_diagnose::{Reader, explain};
use railcheck_model::{Conclusion, validate_node_name};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    railcheck_report::likely_causes(&explain(&String::from_utf8_lossy(bytes)));
    let mut reader = Reader::default();
    if reader.read("job.out", bytes).is_err() {
        return;
    }
    let diagnosis = reader.diagnose();
    assert_eq!(diagnosis.conclusion == Conclusion::Fault, !diagnosis.findings.is_empty());
    for host in &diagnosis.hosts {
        validate_node_name(&host.name).unwrap();
        assert!(!host.name.starts_with('-') && !host.name.contains(['$', ';', '`', '\'', '"']));
    }
    let text = railcheck_report::diagnosis(&diagnosis);
    assert!(text.chars().all(|c| !c.is_control() || matches!(c, '\n' | '\x1b')));
});

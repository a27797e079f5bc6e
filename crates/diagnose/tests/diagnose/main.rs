#![allow(clippy::unwrap_used)]

mod logs;
mod messages;
mod pasted;
mod printing;
mod streams;

use std::fs;

use railcheck_diagnose::Reader;
use railcheck_model::Diagnosis;

fn sample(name: &str) -> String {
    fs::read_to_string(format!("{}/tests/samples/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn of_files<T: AsRef<[u8]>>(files: &[(impl AsRef<str>, T)]) -> Diagnosis {
    let mut reader = Reader::default();
    for (name, text) in files {
        reader.read(name.as_ref(), text.as_ref()).unwrap();
    }
    reader.diagnose()
}

fn of_log(text: impl AsRef<[u8]>) -> Diagnosis {
    of_files(&[("job.out", text)])
}

/// Each finding's code and hosts, or else the conclusion.
fn summary(diagnosis: &Diagnosis) -> String {
    let findings = diagnosis.findings.iter().map(|cause| &cause.finding);
    let each: Vec<_> =
        findings.map(|own| format!("{} {}", own.code, own.nodes.join(","))).collect();
    if each.is_empty() { diagnosis.conclusion.to_string() } else { each.join("; ").trim().into() }
}

fn report(diagnosis: &Diagnosis) -> String {
    anstream::adapter::strip_str(&railcheck_report::diagnosis(diagnosis)).to_string()
}

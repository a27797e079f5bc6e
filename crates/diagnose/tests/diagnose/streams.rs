//! Logs as launchers, terminals and editors leave them, and input past the limits.

use std::io::{self, Read};

use fastrand::Rng;
use itertools::Itertools;
use railcheck_diagnose::Reader;

use crate::{logs::SAMPLES, of_log, report, sample, summary};

const PREFIXES: [&str; 12] = [
    "",
    " 12: ",
    "[rank3]: ",
    "[default0]:",
    "[1,0]<stdout>:",
    "gpu-7.example: ",
    "2031-01-02T03:04:05.678Z stdout F ",
    "[pod/train-0/main] ",
    "\x1b[36m(Worker pid=71, ip=10.0.0.9)\x1b[0m ",
    "\x1b]0;me@login: ~\x07\x1b[1m",
    "\r 10%|█▌   | 1/10 [00:01<00:09]\r 20%|███  | 2/10 [00:02<00:08,  1.0it/s]",
    "\0\0\0",
];
const ENDINGS: [&[u8]; 5] = [b"\n", b"\r\n", b"\x1b[0m\n", b"\n\xff\xfe\xc3 loss 0.5\n", b" \n\n"];

/// Gives a few bytes at a time, as a pipe may.
struct Trickle<'a>(&'a [u8], Rng);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = buffer.len().min(self.1.usize(1..300));
        self.0.read(&mut buffer[..most])
    }
}

fn of_stream(input: impl Read) -> railcheck_model::Diagnosis {
    let mut reader = Reader::default();
    reader.read("job.out", input).unwrap();
    reader.diagnose()
}

#[test]
fn prefixes_colours_and_line_ends_change_nothing() {
    for (seed, (name, expected)) in (0..4).cartesian_product(SAMPLES) {
        let (mut rng, log) = (Rng::with_seed(seed), sample(name));
        let mut messy = Vec::new();
        for line in log.lines() {
            let (prefix, ending) = (rng.choice(PREFIXES).unwrap(), rng.choice(ENDINGS).unwrap());
            messy.extend([prefix.as_bytes(), line.as_bytes(), ending].concat());
        }
        let diagnosis = of_stream(Trickle(&messy, rng));
        assert_eq!(summary(&diagnosis), expected, "{name}, seed {seed}");
        assert_eq!(diagnosis.hosts, of_log(log).hosts, "{name}, seed {seed}");
    }
}

#[test]
fn other_ways_of_saving_a_log_change_nothing() {
    let as_docker = |line: &str| serde_json::json!({"log": format!("{line}\n")}).to_string();
    for (name, expected) in SAMPLES {
        let log = sample(name);
        let utf16 = "\u{feff}".encode_utf16().chain(log.encode_utf16()).flat_map(u16::to_le_bytes);
        let forms: [Vec<u8>; 4] = [
            utf16.collect(),
            format!("\u{feff}{log}").into(),
            log.lines().map(as_docker).join("\n").into(),
            log.replace('\n', " ").into(),
        ];
        for (form, bytes) in forms.iter().enumerate() {
            assert_eq!(summary(&of_log(bytes)), expected, "{name}, form {form}");
        }
    }
}

#[test]
fn output_without_a_newline_before_a_line_makes_no_new_host() {
    let log = sample("healthy-roce-2.21.log");
    let glued = log.replace(
        "\nhost1:21:21 [0] NCCL INFO NET/IB :",
        "\nloss=0.5host1:21:21 [0] NCCL INFO NET/IB :",
    );
    assert_ne!(glued, log);
    assert_eq!(of_log(glued), of_log(log));
}

#[test]
fn a_message_at_the_end_of_an_endless_line_is_found() {
    let message = b" n1:70:70 [0] a.cc:1 NCCL WARN socketFinalizeAccept: wrong type 3 != 4";
    for length in [100 << 10, (512 << 10) - 30, 20 << 20] {
        let diagnosis = of_stream(io::repeat(b'.').take(length).chain(&message[..]));
        assert_eq!(summary(&diagnosis), "mixed-fabric n1");
        assert!(diagnosis.notes[0].contains("only the end was read"));
    }
}

#[test]
fn quotes_give_the_line_that_an_editor_shows() {
    let diagnosis = of_log("one\r\ntwo\rstill two\n\nunsupported van type: 1\n");
    assert_eq!(diagnosis.findings[0].finding.evidence, ["job.out:4: unsupported van type: 1"]);
}

#[test]
fn past_the_limit_of_hosts_an_error_is_still_found_and_nothing_is_called_healthy() {
    let host = |number| {
        format!(
            "n{number}:7:7 [0] NCCL INFO Using network IB n{number}:7:7 [0] NCCL INFO comm 0 - Init COMPLETE\n"
        )
    };
    let log: String = (0..16_385).map(host).collect();
    let diagnosis = of_log(&log);
    assert_eq!((diagnosis.hosts.len(), summary(&diagnosis).as_str()), (16_384, "unclear"));
    assert!(report(&diagnosis).lines().count() < 10);
    let error = "late:7:7 [0] a.cc:1 NCCL WARN socketFinalizeAccept: wrong type 3 != 4";
    assert_eq!(summary(&of_log(log + error)), "mixed-fabric");
}

#[test]
fn a_log_cannot_steer_the_terminal_or_the_suggested_command() {
    let log = "[1.2] [$(reboot):7 :0] a.c:1 UCX  ERROR unable to find specified pkey \u{202e}\x07\n\
        -oProxy:7:7 [0] a.cc:1 NCCL WARN socketFinalizeAccept: wrong type 3 != 4\n";
    let diagnosis = of_log(log);
    assert_eq!((diagnosis.findings.len(), diagnosis.hosts.len()), (2, 0));
    assert!(report(&diagnosis).contains(r"pkey \u{202e}\u{7}"));
}

#[test]
fn a_compressed_log_is_refused_with_the_command_that_reads_it() {
    let error =
        Reader::default().read("job.out.gz", &b"\x1f\x8b\x08\0\0\0\0\0\0\x03"[..]).unwrap_err();
    assert!(error.to_string().contains("zcat FILE | railcheck diagnose -"));
}

//! Launchers' variables and command lines. The input is lines of `NAME=VALUE`, then after a `%`
//! each: the command, the parent's command, a node file, slurm.conf, a script and a
//! launcher's config file.

#![no_main]

use railcheck_launcher::{Addresses, Files, Flags, Surroundings, allocation, identify, settle};
use railcheck_model::Plan;

const PLAN: &str = r#"{"transport": "tcp", "evidence": "inferred", "digest": "", "libraries": {},
    "head": {"node": "n1", "address": "10.0.0.1"},
    "nodes": [{"name": "n1", "control": {"interface": "eth0", "address": "10.0.0.1"},
               "rails": [], "env": {}}]}"#;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut parts = text.split('%');
    let mut part = || parts.next().unwrap_or("");
    let words = |line: &str| line.split(' ').map(String::from).collect();
    let variables = part().lines().filter_map(|line| line.split_once('='));
    let around = Surroundings {
        variables: variables.map(|(name, value)| (name.into(), value.into())).collect(),
        hostname: "n1".into(),
        // What follows `-c` is one word.
        command: match part() {
            line if line.starts_with("-c") => vec!["sh".into(), "-c".into(), line[2..].into()],
            line => words(line),
        },
        ancestors: vec![words(part())],
        node_file: Some(part().into()),
        slurm_conf: Some(part().into()),
        files: Files::Given([("s".into(), part().into()), ("f".into(), part().into())].into()),
        ..Surroundings::default()
    };
    let _ = allocation(&around);
    let flags = Flags { has_coordinator: text.len() % 2 == 0, ..Flags::default() };
    if let Ok(identity) = identify(&around, &flags) {
        assert!(
            identity.node_rank.zip(identity.node_count).is_none_or(|(rank, count)| rank < count)
        );
        let plan: Plan = serde_json::from_str(PLAN).unwrap();
        let addresses = Addresses { of_hostname: Some(Vec::new()), ..Addresses::default() };
        let command: Vec<_> = around.command.iter().map(Into::into).collect();
        settle(&around, &identity, &plan, &addresses).rewrite(&command);
        around.overruled(&plan.nodes[0]);
    }
});

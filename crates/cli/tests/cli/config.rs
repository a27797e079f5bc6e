//! Flags, variables and the config file.

use crate::support::Site;

#[test]
fn a_flag_beats_a_variable_beats_a_commands_table_beats_the_top_of_the_file() {
    let site = Site::new();
    let probe = |variables: &str, flags: &str| {
        let policy =
            site.run(&format!("{variables} railcheck plan n0.json {flags}"), 0).json()["policy"]
                .take();
        assert_eq!(policy["exclude"], serde_json::json!(["docker*", "10.9.0.0/16"]));
        policy["probe"].clone()
    };
    let top = "\u{feff}Probe = 'FULL'\r\n\r\nexclude = ['docker*', '10.9.0.0/16']\r\ninsecure = true\r\n\
               min_rails = 0\r\n[Command.Plan]\r\nformat = 'json'\r\n";
    site.write("config.toml", top);
    assert_eq!(probe("", ""), "full");
    site.write("config.toml", format!("{top}probe = 'off'"));
    assert_eq!(probe("RAILCHECK_PROBE=", ""), "off");
    assert_eq!(probe("RAILCHECK_PROBE=auto", ""), "auto");
    assert_eq!(probe("RAILCHECK_PROBE=auto", "--probe full"), "full");
}

#[test]
fn a_switch_can_be_set_in_the_file_and_taken_back_by_a_variable() {
    let site = Site::new();
    site.write("config.toml", "report-only = true");
    let run = "railcheck run --inventory n0.json --nnodes 2 -- true";
    site.run(run, 0).said("--rendezvous");
    site.run(&format!("RAILCHECK_REPORT_ONLY=0 {run}"), 2);
}

#[test]
fn a_broken_file_is_named_with_the_key_and_the_cause() {
    let site = Site::new();
    for (text, expected) in [
        ("trasport = 'tcp'", "config.toml: trasport: unknown key"),
        ("transport = 'fast'", "config.toml: transport: \"fast\" is not one of auto,"),
        ("timeout = ['1s']", "config.toml: timeout: takes one value"),
        ("[command.plan]\nlisten = 'x'", "config.toml: command.plan.listen: unknown key"),
        ("[command.paln]", "config.toml: command.paln: is not the table of one of run,"),
        ("min-rails = 1\nMin_Rails = 2", "config.toml: min-rails: is given in two spellings"),
        ("[agent]", "[command.NAME]"),
        ("min-rails = ", "line 1"),
    ] {
        site.write("config.toml", text);
        site.run("railcheck plan n0.json", 2).said(expected);
    }
    site.run("railcheck plan n0.json --config absent.toml", 2).said("absent.toml: No such file");
}

#[test]
fn a_bad_value_is_blamed_on_its_variable_or_its_flag() {
    let site = Site::new();
    site.run("RAILCHECK_MIN_RAILS=x railcheck plan n0.json", 2).said("for 'RAILCHECK_MIN_RAILS'");
    site.run("RAILCHECK_LIB=nccl,x railcheck plan n0.json", 2).said("for 'RAILCHECK_LIB'");
    site.run("RAILCHECK_MIN_RAILS=1 railcheck plan n0.json --min-rails x", 2).said("'--min-rails");
}

#[test]
fn adding_a_node_keeps_the_certificate_of_a_configured_coordinator() {
    let site = Site::new();
    site.run("railcheck certs --coordinator head,10.0.0.1", 0);
    let certificate = || std::fs::read(site.path("certs/coordinator.pem")).unwrap();
    let before = certificate();
    site.write("config.toml", "coordinator = 'head'");
    site.run("RAILCHECK_COORDINATOR=head railcheck certs n9", 0);
    assert!(certificate() == before && site.path("certs/nodes/n9.pem").exists());
}

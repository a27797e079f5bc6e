//! `diagnose`, and `explain` of a message.

use std::fs;

use crate::support::Site;

const ON_SOCKETS: &str = "n2:7:7 [0] NCCL INFO Using network Socket\n";

fn started(host: &str) -> String {
    let prefix = format!("{host}:7:7 [0] NCCL INFO");
    format!("{prefix} Using network IB\n{prefix} comm 0x1 rank 0 nranks 2 - Init COMPLETE\n")
}

#[test]
fn the_exit_code_gives_the_conclusion_in_both_formats() {
    let site = Site::new();
    site.write("healthy.out", started("n1") + &started("n2"));
    site.write("mixed.out", started("n1") + ON_SOCKETS);
    site.write("quiet.out", "step 1 loss 2.5\n");
    for (file, code, headline, conclusion) in [
        ("healthy.out", 0, "no fault seen", "no-fault-seen"),
        ("mixed.out", 3, "fault found", "fault"),
        ("quiet.out", 4, "unclear", "unclear"),
    ] {
        assert!(
            site.run(&format!("railcheck diagnose {file}"), code).stdout().starts_with(headline)
        );
        let result = site.run(&format!("railcheck diagnose --format json <{file}"), code).json();
        assert_eq!((&result["format"], &result["conclusion"]), (&1.into(), &conclusion.into()));
    }
}

#[test]
fn a_folder_gives_all_the_logs_under_it_and_no_pipe_or_loop() {
    let site = Site::new();
    fs::create_dir_all(site.path("logs/attempt_0/1")).unwrap();
    site.write("logs/0.log", started("n1"));
    site.write("logs/attempt_0/1/stdout.log", ON_SOCKETS);
    site.run("mkfifo logs/pipe", 0);
    site.run("ln -s . logs/again", 0);
    let result = site.run("railcheck diagnose --format json logs", 3).json();
    assert_eq!(result["findings"][0]["nodes"][0], "n2");
}

#[test]
fn input_that_cannot_be_read_is_named() {
    let site = Site::new();
    fs::create_dir(site.path("empty")).unwrap();
    site.write("job.gz", b"\x1f\x8b\x08\0\0\0\0\0");
    site.run("railcheck diagnose absent.out", 2).said("absent.out: No such file");
    site.run("railcheck diagnose empty", 2).said("empty: holds no file");
    site.run("railcheck diagnose job.gz", 2).said("job.gz: is compressed");
}

#[test]
fn explain_takes_a_code_or_a_message() {
    let site = Site::new();
    let explain = |words: &str| site.run(&format!("railcheck explain {words}"), 0).stdout();
    let section = explain("gid-unusable");
    let quoted = explain("'ibv_modify_qp failed with error No such device'");
    assert!(quoted.starts_with("error[gid-unusable]") && quoted.ends_with(&section), "{quoted}");
    assert_eq!(explain("ibv_modify_qp failed with error No such device"), quoted);
    assert!(explain("ibv_modify_qp").contains(&section));
    assert!(explain("'Connection closed by remote peer n2<4100>'").contains("when one has ended"));
    site.run("railcheck explain mixed-fabrik", 2).said("mixed-fabric");
    site.run("railcheck explain 'CUDA out of memory'", 4).said("no fault is known by that message");
}

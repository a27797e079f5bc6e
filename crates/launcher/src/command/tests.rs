//! What is read from a command and its scripts.

use itertools::Itertools;

use super::*;
use crate::Files;

fn around(script: &str, files: &[(&str, &str)]) -> Surroundings {
    let variables = [("HOME", "/h"), ("PATH", "/conda/bin:/bin"), ("N", "2"), ("EMPTY", "")];
    Surroundings {
        variables: variables.map(|(name, value)| (name.into(), value.into())).into(),
        command: ["bash", "-euo", "pipefail", "-lc", script, "name", "a b", "c"]
            .map(Into::into)
            .into(),
        files: Files::Given(files.iter().map(|&(path, text)| (path.into(), text.into())).collect()),
        ..Surroundings::default()
    }
}

/// Each call's words with `|` between them. `?` is what is not known, or before a conditional call.
fn seen(script: &str, files: &[(&str, &str)]) -> String {
    let around = around(script, files);
    let shown = |call: &Call| {
        let mark = if call.is_conditional { "? " } else { "" };
        format!("{mark}{}", call.words().join("|")).replace(UNKNOWN, "?")
    };
    around.calls().seen.iter().map(shown).join("; ")
}

#[test]
fn words_are_expanded_as_a_shell_would() {
    for (script, expected) in [
        (
            r#"p 'a  b' "c $N"d\ e '' "$EMPTY" $EMPTY \$N '$N' "\a\"""#,
            r#"p|a  b|c 2d e|||$N|$N|\a""#,
        ),
        ("p ${N:-5} ${M:-${N}0} ${EMPTY-x} ${N:+y} ${M:+z} ~/x", "p|2|20|y|/h/x"),
        ("A='--x 1\n --y'; p $A \"$A\"", "p|--x|1|--y|--x 1\n --y"),
        ("A=(--x 'a b' # no\n $N); A+=(-z); p \"${A[@]}\" \"${B[@]}\"", "p|--x|a b|2|-z"),
        ("p $0 \"$@\" $1; shift; p $1 $2", "p|name|a b|c|a|b; p|c"),
        ("p \\\r\n  a \\\n b#c # d\r\n", "p|a|b#c"),
        ("p 2>&1 >log a <in | tee x &\nwait", "p|a"),
        ("cat >f <<'END'\nq it's\nEND\np é\"é\"", "p|éé"),
        ("p $(q ')' | r) `s`x $((N << 1)) ${N%x} <(t)", "p|?|?x|?|?"),
        (": ${M:=3}; N=5 p $N $M; export K=$(q) L=1; p $K $L", "p|2|3; p|?|1"),
        ("C='p $N'; eval $C; sh -c \"q $N\"; exec r; s", "p|2; q|2; r"),
    ] {
        assert_eq!(seen(script, &[]), expected, "{script}");
    }
}

#[test]
fn what_depends_on_a_condition_is_not_taken_for_fact() {
    for (script, expected) in [
        ("if [ $N = 1 ]; then N=1; p; else q; fi; r $N", "? p; ? q; r|?"),
        ("[ -z $N ] && N=3; cd x && p $N || q", "p|?; ? q"),
        ("for N in 1 2; do p $N; done", "? p|?"),
        ("f() { p $1; }\nfunction g { q; }\nr $1", "? p|?; ? q; r|a|b"),
        ("source lost.sh; p $N ${M:-1}", "p|2|?"),
        ("source ~/.bashrc; eval \"$(conda shell.bash hook)\"; p ${M:-1}", "p|1"),
    ] {
        assert_eq!(seen(script, &[]), expected, "{script}");
    }
}

#[test]
fn wrappers_and_script_files_are_looked_through() {
    let files = [
        ("d/run", "\u{feff}#!/usr/bin/env bash\r\n. \"$(dirname \"$0\")/vars\"\r\np $M $1\r\n"),
        ("d/vars", "M=7"),
        ("tool", "#!/bin/python\np"),
        ("loop.sh", "sh loop.sh; . loop.sh"),
    ];
    for (script, expected) in [
        ("env -u X A=1 nice -n 5 timeout 9 python t.py", "python|t.py"),
        ("uv run --extra gpu --no-sync t.py; uv run -m pkg", "python|t.py; python|-m|pkg"),
        ("conda run --no-capture-output -n e bash -c 'p $N'", "p|2"),
        ("nohup bash -x d/run one; ./tool", "p|7|one; ./tool"),
        ("cd d; ./run", "p|7"),
        ("echo torchrun; pip install deepspeed", "pip|install|deepspeed"),
        ("sh loop.sh; p", "p"),
    ] {
        assert_eq!(seen(script, &files), expected, "{script}");
    }
}

#[test]
fn the_environment_that_a_command_names_leads_its_path() {
    let files = [
        "/v/pyvenv.cfg",
        "/w/.venv/pyvenv.cfg",
        "/w/member/pyproject.toml",
        "/conda/bin/conda",
        "/conda/bin/activate",
    ];
    let conda = ["/conda/envs/a", "/conda", "/other/envs/b", "/scratch/c"];
    let conda = conda.map(|prefix| format!("{prefix}/conda-meta/history"));
    let files = files.into_iter().chain(conda.iter().map(String::as_str)).map(|path| (path, ""));
    let files = files.chain([("/h/.conda/environments.txt", "/scratch/c\n")]).collect_vec();
    for (script, expected) in [
        ("cd /; source v/bin/activate; python", "/v/bin"),
        ("conda activate a && python", "/conda/envs/a/bin"),
        ("conda activate; python", "/conda/bin"),
        (". /other/etc/profile.d/conda.sh; conda activate b; python", "/other/envs/b/bin"),
        ("source /conda/bin/activate a; python", "/conda/envs/a/bin"),
        ("conda run -n c python", "/scratch/c/bin"),
        ("micromamba run -p /scratch/c python", "/scratch/c/bin"),
        ("uv run --project /w/member python", "/w/.venv/bin"),
        ("conda activate z; python", "? `conda activate z`"),
        ("uv run --project /w --with torch python", "? `uv run`"),
        ("source $(p)/bin/activate; python", "? `source .../bin/activate`"),
        ("module load nccl/2; python", "/conda/bin `module load nccl/2`"),
    ] {
        let around = around(script, &files);
        let call = around.main_call();
        let first = call.variable("PATH").unwrap().split(':').next().unwrap().replace(UNKNOWN, "?");
        assert_eq!([first].iter().chain(&call.unseen).join(" "), expected, "{script}");
    }
}

#[test]
fn a_script_that_sets_a_planned_variable_overrules_the_plan_unless_it_defers() {
    let plan = railcheck_model::NodePlan {
        env: [("A".into(), "1".into())].into(),
        unset: vec!["B".into()],
        ..Default::default()
    };
    for (script, expected) in [
        ("export A=${A:-2}; p", ""),
        ("A=1 p; export A=2", ""),
        ("A=2; B=3; p", "A"),
        ("export B=$(q); p", "B"),
        ("env -i p", "A"),
    ] {
        assert_eq!(around(script, &[]).overruled(&plan).join(" "), expected, "{script}");
    }
}

#[test]
fn text_that_doubles_itself_stays_small() {
    for doubling in ["A=$A$A;", "A=(\"${A[@]}\" \"${A[@]}\");", "eval 'A=$A$A';"] {
        assert!(seen(&format!("A=x;{} p \"$A\"", doubling.repeat(200)), &[]).len() < 1 << 18);
    }
}

#[test]
fn no_script_makes_the_reader_panic() {
    let pieces = r#"' " ` \ $ ( ) { } ${ $( (( << <( >& # ; && || | = += :- A 1 @ é ~ [@] . -c -m
        if fi for done function return shift set -- eval export env exec sh cd uv conda run activate
        torchrun deepspeed vllm serve --nnodes --config"#;
    let pieces = pieces.split_whitespace().chain([" "; 30]).chain(["\n", "\r"]).collect_vec();
    let mut random = fastrand::Rng::with_seed(14);
    for _ in 0..20_000 {
        let script: String =
            (0..random.usize(..24)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        let identified = crate::identify(&around(&script, &[]), &crate::Flags::default());
        assert!(identified.is_ok(), "{script:?}");
    }
}

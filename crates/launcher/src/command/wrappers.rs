//! Programs that only start another: shells, `env`, `uv run`, `conda run` and their like.

use std::path::PathBuf;

use super::{
    MOST_CALLS, Reader, Word, file_name, is_among, is_python, program, scope::Scope,
    shell::assignment,
};
use crate::launchers::{SHELLS, is_launcher};

/// Each starts a later word on this node, with the variables that it was given.
const PREFIXES: &str = "chrt dumb-init ionice ncu nice nohup nsys numactl setsid stdbuf taskset \
    time timeout tini unbuffer";
/// These run a command in an environment that only they can find.
const OTHER_MANAGERS: [&str; 5] = ["hatch", "pdm", "pipenv", "pixi", "poetry"];
/// What scripts do around their job.
const CHORES: &str = "[ [[ awk cat chmod command cp cut date echo exit false git grep head \
    hostname kill ln ls mkdir mv nvidia-smi popd printenv printf pwd return rm sed set sleep tail \
    tee test touch trap true ulimit wait";
const MOST_WRAPPERS: usize = 16;

impl Reader<'_> {
    /// Records the call that these words come down to, or those of the script that they run.
    pub(super) fn start(&mut self, words: &[Word], mut scope: Scope) {
        let mut words = words.to_vec();
        for _ in 0..MOST_WRAPPERS {
            let Some(inner) = self.unwrap(&words, &mut scope) else { break };
            words = inner;
        }
        let words = &words[..];
        let is_chore = scope.is_in_script && (words.is_empty() || is_among(CHORES, program(words)));
        if !is_chore && !self.shell(words, &mut scope) && self.calls.len() < MOST_CALLS {
            self.calls.push(scope.call(words));
        }
    }

    /// The command that a wrapper starts.
    fn unwrap(&self, words: &[Word], scope: &mut Scope) -> Option<Vec<Word>> {
        let is_run = words.get(1).is_some_and(|word| word.text == "run");
        let inner = match program(words) {
            "exec" => &words[1..],
            "env" => env(&words[1..], scope),
            "uv" if is_run => return Some(self.uv_run(&words[2..], scope)),
            "conda" | "mamba" | "micromamba" if is_run => self.conda_run(words, scope),
            manager if is_run && OTHER_MANAGERS.contains(&manager) => {
                scope.lose_environment(format!("`{manager} run`"));
                next_known(words)?
            }
            "apptainer" | "singularity" => {
                scope.is_in_container = true;
                next_known(words)?
            }
            prefix if is_among(PREFIXES, prefix) => next_known(words)?,
            _ => return None,
        };
        Some(inner.into())
    }

    /// Whether the words run a shell script that could be read.
    fn shell(&mut self, words: &[Word], scope: &mut Scope) -> bool {
        let is_shell = SHELLS.contains(&program(words));
        let (is_inline, words) =
            if is_shell { shell_operands(&words[1..]) } else { (false, words) };
        let Some(first) = words.first() else { return false };
        let (script, argument) = if is_inline {
            let place = first.place.filter(|place| place.byte.is_none());
            (Some(first.text.clone()), place.map(|place| place.argument))
        } else if scope.is_in_container {
            (None, None)
        } else if is_shell {
            (self.around.files.text(&scope.path(&first.text)), None)
        } else {
            (self.executable_script(&first.text, scope), None)
        };
        let Some(script) = script else {
            if is_shell {
                scope.is_in_script = true;
                scope.note_unseen(format!("the script {}", first.text));
            }
            return false;
        };
        let arguments = words.iter().skip(usize::from(is_inline)).map(|word| word.text.clone());
        self.script(&script, argument, &mut scope.clone().for_script(arguments.collect()));
        true
    }

    fn executable_script(&self, name: &str, scope: &Scope) -> Option<String> {
        if is_python(file_name(name)) || is_launcher(file_name(name)) {
            return None;
        }
        let candidates: Vec<PathBuf> = match name.contains('/') {
            true => vec![scope.path(name)],
            false if name.ends_with(".sh") => std::env::split_paths(scope.value("PATH")?)
                .map(|folder| folder.join(name))
                .collect(),
            false => return None,
        };
        let script = candidates.iter().find_map(|path| self.around.files.text(path))?;
        let is_for_a_shell = match script.lines().next()?.strip_prefix("#!") {
            Some(line) => line.split_whitespace().any(|word| SHELLS.contains(&file_name(word))),
            None => name.ends_with(".sh"),
        };
        is_for_a_shell.then_some(script)
    }
}

/// A prefix's own options need not be known, since what matters after them has a known name.
fn next_known(words: &[Word]) -> Option<&[Word]> {
    let is_known = |word: &Word| {
        let name = file_name(&word.text);
        let is_wrapper = ["env", "uv", "conda", "mamba", "micromamba"].contains(&name);
        let is_script = SHELLS.contains(&name) || name.ends_with(".sh");
        is_wrapper || is_script || is_python(name) || is_launcher(name)
    };
    let at = words.iter().skip(1).position(is_known)?;
    Some(&words[1 + at..])
}

/// Whether `-c` is among a shell's options, and the words after them.
fn shell_operands(words: &[Word]) -> (bool, &[Word]) {
    let takes_value = |name: &str| {
        ["--rcfile", "--init-file"].contains(&name)
            || !name.starts_with("--") && name.ends_with(['o', 'O'])
    };
    let (options, operands) = split_options(words, takes_value);
    (options.iter().any(|(name, _)| !name.starts_with("--") && name.contains('c')), operands)
}

fn env<'a>(words: &'a [Word], scope: &mut Scope) -> &'a [Word] {
    let takes_value = |name: &str| ["-u", "--unset", "-C", "--chdir"].contains(&name);
    let (options, mut words) = split_options(words, takes_value);
    for option in options {
        match option {
            ("-u" | "--unset", name) => scope.unset(name),
            ("-C" | "--chdir", folder) => scope.change_folder(folder),
            ("-" | "-i" | "--ignore-environment", _) => scope.unset_all(),
            _ => {}
        }
    }
    while let Some((name, value)) = words.first().and_then(|word| assignment(&word.text)) {
        scope.set(name, value.into());
        words = &words[1..];
    }
    words
}

/// A wrapper's options with their values, and the words that follow them.
pub(super) fn split_options(
    mut words: &[Word],
    takes_value: impl Fn(&str) -> bool,
) -> (Vec<(&str, &str)>, &[Word]) {
    let mut options = Vec::new();
    while let Some((word, rest)) =
        words.split_first().filter(|(word, _)| word.text.starts_with('-'))
    {
        words = rest;
        match (word.text.split_once('='), rest.split_first()) {
            _ if word.text == "--" => break,
            (Some(option), _) => options.push(option),
            (None, Some((value, rest))) if takes_value(&word.text) => {
                options.push((&word.text, &value.text));
                words = rest;
            }
            (None, _) => options.push((&word.text, "")),
        }
    }
    (options, words)
}

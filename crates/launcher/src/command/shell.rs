//! Follows a shell script far enough to tell which programs it starts, and with what variables.
//!
//! No condition is tested. What a branch sets is not known after it, and what it starts is
//! conditional.

use super::{
    MOST_SCRIPTS, Place, Reader, UNKNOWN, Word, expansion, file_name, is_known, program,
    scope::Scope,
    syntax::{self, RawWord},
};

const TESTS: [&str; 7] = ["[", "[[", "test", "grep", "command", "which", "false"];
/// These return at once in a shell that is not interactive, or only set up a login.
const STARTUP_FILES: [&str; 5] = [".bashrc", ".bash_profile", ".profile", ".zshrc", "profile"];

/// The `if`s, loops and braces that are open, and whether each may be skipped.
#[derive(Default)]
struct Blocks {
    open: Vec<bool>,
    /// The arguments of the script, while those of a function hide them.
    outer_arguments: Option<(usize, Vec<String>)>,
}

impl Reader<'_> {
    /// `argument` is the command's argument that holds the script, if one does.
    pub(super) fn script(&mut self, script: &str, argument: Option<usize>, scope: &mut Scope) {
        self.scripts_read += 1;
        if self.scripts_read > MOST_SCRIPTS {
            scope.has_hidden_variables = true;
            return;
        }
        let was_conditional = scope.is_conditional;
        let (mut blocks, mut may_have_returned) = (Blocks::default(), false);
        let (mut follows_test, mut is_function_next) = (false, false);
        for command in syntax::commands(script) {
            let mut words = &command.words[..];
            if command.end == "()" || words[0].1 == "function" {
                is_function_next = true;
                words = words.get(2..).unwrap_or_default();
            }
            let words = blocks.after_keywords(words, follows_test, &mut is_function_next, scope);
            let is_skippable = follows_test || may_have_returned || blocks.open.contains(&true);
            scope.is_conditional = was_conditional || is_skippable;
            let first = words.first().map_or("", |(_, word)| word);
            self.simple_command(words, argument, scope);
            let ends = matches!(first, "exit" | "return") || first == "exec" && words.len() > 1;
            if ends && !is_skippable {
                break;
            }
            may_have_returned |= first == "return" && blocks.outer_arguments.is_none();
            follows_test = match command.end {
                "&&" => follows_test || TESTS.contains(&first),
                end => end == "||",
            };
        }
        scope.is_conditional = was_conditional;
    }

    fn simple_command(&mut self, raw: &[RawWord], argument: Option<usize>, scope: &mut Scope) {
        let assignments = raw.iter().take_while(|(_, word)| assignment(word).is_some()).count();
        let (assignments, raw) = raw.split_at(assignments);
        match raw.first().map(|(_, word)| *word) {
            None => return assignments.iter().for_each(|(_, word)| _ = assign(word, scope)),
            Some(builtin @ ("export" | "declare" | "typeset" | "local" | "readonly")) => {
                let exports = builtin == "export" || raw.iter().any(|(_, word)| *word == "-x");
                for (_, word) in &raw[1..] {
                    scope.has_hidden_variables |= word.starts_with(['$', '`']);
                    let name = assign(word, scope).unwrap_or(word);
                    exports.then(|| scope.export(name));
                }
                return;
            }
            Some(_) => {}
        }
        let mut words = Vec::new();
        for &(byte, word) in raw {
            let mut place = argument.map(|argument| Place { argument, byte: Some(byte) });
            let texts = expansion::arguments(word, scope).into_iter();
            words.extend(texts.map(|text| Word { text, place: place.take() }));
        }
        if !self.builtin(&words, raw, scope) {
            let mut own = scope.clone();
            for (name, value) in assignments.iter().filter_map(|(_, word)| assignment(word)) {
                own.set(name, expansion::value(value, &own));
            }
            self.start(&words, own);
        }
    }

    /// Whether the shell itself runs these words.
    fn builtin(&mut self, words: &[Word], raw: &[RawWord], scope: &mut Scope) -> bool {
        let texts: Vec<_> = words.iter().map(|word| word.text.as_str()).collect();
        let operands = || texts.iter().skip(1).filter(|text| !text.starts_with('-'));
        match (program(words), texts.get(1..).unwrap_or_default()) {
            ("source" | ".", [file, rest @ ..]) => self.source(file, rest, scope),
            ("cd" | "pushd", _) => {
                let folder = operands().next().filter(|_| !scope.is_conditional);
                scope.change_folder(folder.unwrap_or(&UNKNOWN));
            }
            ("unset", _) if !scope.is_conditional => operands().for_each(|name| scope.unset(name)),
            ("unset" | "read" | "mapfile" | "readarray" | "getopts", _) => {
                operands().for_each(|name| scope.assign(name, UNKNOWN.into()));
            }
            ("shift", []) if !scope.is_conditional && scope.arguments.len() > 2 => {
                scope.arguments.remove(1);
            }
            ("shift", _) | ("set", ["--", ..]) => {
                scope.arguments.splice(1.min(scope.arguments.len()).., [UNKNOWN.into()]);
            }
            ("set", [flags, ..]) if flags.contains('a') => {
                scope.exports_all = flags.starts_with('-')
            }
            // What conda's `shell hook` prints only defines its functions.
            ("eval", _) if raw.iter().any(|(_, word)| word.contains("hook")) => {}
            ("eval", rest) => {
                let script = rest.join(" ");
                scope.has_hidden_variables |= script.starts_with(UNKNOWN);
                self.script(&script, None, scope);
            }
            (":", _) => {
                for (_, word) in raw {
                    let default = word.trim_matches('"').strip_prefix("${");
                    if let Some((name, _)) = default.and_then(|rest| rest.split_once(":=")) {
                        scope.assign(name, expansion::value(word, scope));
                    }
                }
            }
            _ => return self.activation(&texts, scope),
        }
        true
    }

    fn source(&mut self, file: &str, arguments: &[&str], scope: &mut Scope) {
        if STARTUP_FILES.contains(&file_name(file)) || self.sourced(file, arguments, scope) {
            return;
        }
        match self.around.files.text(&scope.path(file)).filter(|_| is_known(file)) {
            Some(script) => self.script(&script, None, scope),
            None => {
                scope.has_hidden_variables = true;
                scope.note_unseen(format!("`source {file}`"));
            }
        }
    }
}

impl Blocks {
    /// Opens and closes blocks, and returns what is left of the command.
    fn after_keywords<'a, 'b>(
        &mut self,
        mut words: &'a [RawWord<'b>],
        follows_test: bool,
        is_function_next: &mut bool,
        scope: &mut Scope,
    ) -> &'a [RawWord<'b>] {
        while let Some(((_, keyword), rest)) = words.split_first() {
            match *keyword {
                "if" | "while" | "until" => self.open.push(true),
                "for" | "select" | "case" => {
                    self.open.push(true);
                    if let Some((_, name)) = rest.first().filter(|_| *keyword != "case") {
                        scope.assign(name, UNKNOWN.into());
                    }
                    return &[];
                }
                "{" => {
                    let is_function = std::mem::take(is_function_next);
                    if is_function && self.outer_arguments.is_none() {
                        let outer = std::mem::replace(&mut scope.arguments, vec![UNKNOWN.into()]);
                        self.outer_arguments = Some((self.open.len(), outer));
                    }
                    self.open.push(is_function || follows_test);
                }
                "fi" | "done" | "esac" | "}" => {
                    self.open.pop();
                    let depth = self.open.len();
                    if let Some((_, outer)) = self.outer_arguments.take_if(|(at, _)| *at == depth) {
                        scope.arguments = outer;
                    }
                }
                "then" | "elif" | "else" | "do" | "!" => {}
                _ => break,
            }
            words = rest;
        }
        words
    }
}

/// `NAME=VALUE` or `NAME+=VALUE`. The name keeps its `+`.
pub(super) fn assignment(word: &str) -> Option<(&str, &str)> {
    word.split_once('=').filter(|(name, _)| {
        let name = name.strip_suffix('+').unwrap_or(name);
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    })
}

/// Returns the variable's name, if the word assigns one.
fn assign<'a>(word: &'a str, scope: &mut Scope) -> Option<&'a str> {
    let (name, raw) = assignment(word)?;
    let Some(name) = name.strip_suffix('+') else {
        scope.assign(name, expansion::value(raw, scope));
        return Some(name);
    };
    let joined = match raw.strip_prefix('(') {
        Some(elements) => format!("(\"${{{name}[@]}}\" {elements}"),
        None => format!("${{{name}}}{raw}"),
    };
    scope.assign(name, expansion::value(&joined, scope));
    Some(name)
}

//! Turns a shell's word into arguments. What would take running something becomes [`UNKNOWN`].

use itertools::Itertools;

use super::{
    UNKNOWN, is_known,
    scope::Scope,
    syntax::{self, nested_length},
};

/// Between two arguments, and between an array's elements.
pub(super) const BREAK: &str = "\u{1}";
/// Marks where quotes were, since they keep an empty argument.
const QUOTED: &str = "\u{2}";
const LONGEST: usize = 1 << 16;
const DEEPEST: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Context {
    Argument,
    Assignment,
    DoubleQuotes,
}

pub(super) fn arguments(word: &str, scope: &Scope) -> Vec<String> {
    let is_list = word == "\"$@\"" || word.ends_with("[@]}\"");
    let expanded = expand(word, Context::Argument, scope, 0);
    let fields = expanded.split(BREAK).filter(|field| !field.is_empty());
    let fields = fields.map(|field| field.replace(QUOTED, ""));
    fields.filter(|field| !(is_list && field.is_empty())).collect()
}

/// What follows the `=` of an assignment.
pub(super) fn value(word: &str, scope: &Scope) -> String {
    let Some(elements) = word.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')) else {
        return expand(word, Context::Assignment, scope, 0).replace(QUOTED, "").replace(BREAK, " ");
    };
    let words = syntax::commands(elements).into_iter().flat_map(|line| line.words);
    let mut elements = String::new();
    for element in words.flat_map(|(_, word)| arguments(word, scope)) {
        if elements.len() > LONGEST {
            return UNKNOWN.into();
        }
        elements += &(element + BREAK);
    }
    elements.trim_end_matches(BREAK).into()
}

fn expand(word: &str, context: Context, scope: &Scope, depth: usize) -> String {
    let is_quoted = context == Context::DoubleQuotes;
    let (mut rest, mut text) = (word, String::new());
    if !is_quoted && (word == "~" || word.starts_with("~/")) {
        (rest, text) = (&word[1..], scope.value("HOME").unwrap_or(UNKNOWN).into());
    }
    while let Some(first) = rest.chars().next() {
        if depth > DEEPEST || text.len() > LONGEST {
            return UNKNOWN.into();
        }
        let length = match first {
            '\'' | '"' if is_quoted => 1,
            '\'' | '"' | '`' | '\\' => nested_length(rest, 0),
            '$' if rest[1..].starts_with(['(', '{']) => nested_length(rest, 0),
            '$' => 1 + name_length(&rest[1..]),
            _ => first.len_utf8(),
        };
        let piece = &rest[..length];
        rest = &rest[length..];
        let inside = || piece[1..].strip_suffix(first).unwrap_or(&piece[1..]);
        match first {
            _ if length == first.len_utf8() => text.push(first),
            '\'' => text.extend([QUOTED, inside()]),
            '"' => text.extend([QUOTED, &expand(inside(), Context::DoubleQuotes, scope, depth)]),
            '\\' if piece.ends_with(['\n', '\r']) => {}
            '\\' if is_quoted && !piece.ends_with(['$', '`', '"', '\\']) => text += piece,
            '\\' => text += &piece[1..],
            '`' => text += UNKNOWN,
            _ => {
                let value = substitute(&piece[1..], scope, depth + 1);
                text += &match context {
                    Context::Argument => value.replace([' ', '\t', '\n'], BREAK),
                    _ => value,
                };
            }
        }
    }
    text
}

/// Of the parameter with which `text` starts.
fn name_length(text: &str) -> usize {
    match text.chars().next() {
        Some('0'..='9' | '@' | '*' | '#' | '?' | '$' | '!') => 1,
        _ => text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len()),
    }
}

/// What follows a `$`: a name, `{...}` or `(...)`.
fn substitute(form: &str, scope: &Scope, depth: usize) -> String {
    let inner = |word| expand(word, Context::Assignment, scope, depth).replace(QUOTED, "");
    if let Some(command) = form.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')) {
        // The usual way for a script to find the files beside it.
        let path = command.strip_prefix("dirname ").map(inner).filter(|path| is_known(path));
        return path.map_or(UNKNOWN.into(), |path| match path.rsplit_once('/') {
            Some((folder, _)) => folder.into(),
            None => ".".into(),
        });
    }
    let form = form.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or(form);
    let (name, operation) = form.split_at(name_length(form));
    let value = match name {
        "@" | "*" => Some(scope.arguments.iter().skip(1).join(BREAK)),
        _ => scope.value(name).map(String::from),
    };
    let (value, operation) = match operation.strip_prefix(':') {
        Some(operation) => (value.filter(|value| !value.is_empty()), operation),
        None => (value, operation),
    };
    match (operation.split_at_checked(1), value) {
        _ if name.is_empty() => UNKNOWN.into(),
        (_, value) if matches!(operation, "" | "[@]" | "[*]") => value.unwrap_or_default(),
        (Some(("-" | "=" | "?", _)), Some(value)) => value,
        (Some(("-" | "=", default)), None) => inner(default),
        (Some(("+", other)), Some(value)) if value != UNKNOWN => inner(other),
        (Some(("+", _)), None) => String::new(),
        _ => UNKNOWN.into(),
    }
}

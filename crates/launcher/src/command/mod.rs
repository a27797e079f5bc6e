//! What a command line would run, seen through its wrappers and shell scripts without running any.

mod environments;
mod expansion;
mod scope;
mod shell;
mod syntax;
#[cfg(test)]
mod tests;
mod wrappers;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use railcheck_model::variables;

use self::scope::Scope;
use crate::Surroundings;

/// Stands for text that only running the script would give. No argument or variable can hold it.
pub(crate) const UNKNOWN: &str = "\0";
const MOST_SCRIPTS: usize = 32;
const MOST_CALLS: usize = 256;

pub(crate) fn is_known(text: &str) -> bool {
    !text.contains(UNKNOWN)
}

/// One program that the command may start.
#[derive(Debug, Clone, Default)]
pub struct Call {
    pub(crate) words: Vec<Word>,
    pub(crate) variables: Arc<BTreeMap<String, String>>,
    /// Where it runs, relative to this process's folder.
    pub(crate) folder: String,
    /// It is in a branch or a function, so it may never run.
    pub(crate) is_conditional: bool,
    /// A shell starts it, and may start more than was seen.
    pub is_in_script: bool,
    /// It runs in another file system, of which nothing can be seen from here.
    pub is_in_container: bool,
    /// The steps before it whose effect on its libraries is not known, such as `module load`.
    pub unseen: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Word {
    pub text: String,
    /// Absent where nothing can be put before it, as in a file.
    pub place: Option<Place>,
}

/// A point in the command at which options can be added.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// The argument before which they go.
    pub argument: usize,
    /// If present, they go inside that argument, which is a shell's script, at this byte.
    pub byte: Option<usize>,
}

impl Call {
    /// The program and its arguments. One that is not known names no file.
    pub fn words(&self) -> impl Iterator<Item = &str> {
        self.words.iter().map(|word| word.text.as_str())
    }

    /// The variables that it gets, as far as their values are known.
    pub fn known_variables(&self) -> impl Iterator<Item = (&String, &String)> {
        self.variables.iter().filter(|(name, value)| is_known(value) || scope::is_list(name))
    }

    pub(crate) fn unknown_setting(&self) -> Option<&String> {
        let mut unknown = self.variables.iter().filter(|(_, value)| !is_known(value));
        unknown.find(|(name, _)| variables::is_relevant(name)).map(|(name, _)| name)
    }

    /// A file as this program would name it.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        Path::new(&self.folder).join(name)
    }

    pub(crate) fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    pub(crate) fn program(&self) -> &str {
        program(&self.words)
    }
}

fn program(words: &[Word]) -> &str {
    words.first().map_or("", |word| file_name(&word.text))
}

pub(crate) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// `names` has a space between each two.
pub(crate) fn is_among(names: &str, name: &str) -> bool {
    names.split(' ').any(|one| one == name)
}

pub(crate) fn is_python(program: &str) -> bool {
    let version = program.strip_prefix("python");
    version.is_some_and(|version| version.chars().all(|c| c.is_ascii_digit() || ".t".contains(c)))
}

/// Collects the calls of one command.
struct Reader<'a> {
    around: &'a Surroundings,
    calls: Vec<Call>,
    scripts_read: usize,
}

#[derive(Debug, Clone)]
pub struct Calls {
    /// The command itself, with no wrapper looked through.
    pub(crate) typed: Call,
    /// In the order in which they would run.
    pub(crate) seen: Vec<Call>,
}

pub(crate) fn read(around: &Surroundings) -> Calls {
    let word = |(argument, text): (usize, &String)| Word {
        text: text.clone(),
        place: Some(Place { argument, byte: None }),
    };
    let words: Vec<_> = around.command.iter().enumerate().map(word).collect();
    let scope = Scope::new(Arc::new(around.variables.clone()));
    let mut reader = Reader { around, calls: Vec::new(), scripts_read: 0 };
    reader.start(&words, scope.clone());
    Calls { typed: scope.call(&words), seen: reader.calls }
}

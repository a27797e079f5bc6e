//! What a shell or a wrapper knows at one point: its variables and its folder.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{Call, UNKNOWN, Word, is_known};

const MOST_UNSEEN: usize = 8;
/// A shell gives these values of its own.
const SET_BY_THE_SHELL: [&str; 10] =
    ["#", "?", "$", "!", "RANDOM", "HOSTNAME", "UID", "PPID", "SECONDS", "OPTARG"];

#[derive(Clone, Default)]
pub(super) struct Scope {
    exported: Arc<BTreeMap<String, String>>,
    unexported: BTreeMap<String, String>,
    /// `$0`, `$1` and so on. After one that is not known, none is.
    pub arguments: Vec<String>,
    folder: String,
    pub is_conditional: bool,
    pub is_in_script: bool,
    pub is_in_container: bool,
    /// `set -a`
    pub exports_all: bool,
    /// Something that was not read may have set any variable.
    pub has_hidden_variables: bool,
    /// The installation whose shell functions the script has loaded.
    pub conda_root: Option<PathBuf>,
    unseen: Vec<String>,
}

/// A list of folders, of which the known entries hold whatever the others are.
pub(super) fn is_list(name: &str) -> bool {
    matches!(name, "PATH" | "LD_LIBRARY_PATH" | "PYTHONPATH")
}

impl Scope {
    pub(super) fn new(exported: Arc<BTreeMap<String, String>>) -> Self {
        Self { exported, ..Self::default() }
    }

    /// That of a new shell.
    pub(super) fn for_script(self, arguments: Vec<String>) -> Self {
        let unexported = [("BASH_SOURCE".into(), arguments.first().cloned().unwrap_or_default())];
        let unexported = unexported.into();
        Self { arguments, unexported, is_in_script: true, exports_all: false, ..self }
    }

    pub(super) fn call(&self, words: &[Word]) -> Call {
        Call {
            words: words.into(),
            variables: self.exported.clone(),
            folder: self.folder.clone(),
            is_conditional: self.is_conditional,
            is_in_script: self.is_in_script,
            is_in_container: self.is_in_container,
            unseen: self.unseen.clone(),
        }
    }

    pub(super) fn value(&self, name: &str) -> Option<&str> {
        if let Ok(position) = name.parse::<usize>() {
            let is_lost = self.arguments.last().is_some_and(|last| last == UNKNOWN);
            return self.arguments.get(position).map(String::as_str).or(is_lost.then_some(UNKNOWN));
        }
        let value = self.exported.get(name).or(self.unexported.get(name));
        let is_hidden = self.has_hidden_variables || SET_BY_THE_SHELL.contains(&name);
        value.map(String::as_str).or(is_hidden.then_some(UNKNOWN))
    }

    /// Unless it is empty or not known.
    pub(super) fn known(&self, name: &str) -> Option<&str> {
        self.value(name).filter(|value| !value.is_empty() && is_known(value))
    }

    /// In a branch, the variable may as well keep its value.
    pub(super) fn assign(&mut self, name: &str, mut value: String) {
        let is_in_doubt = self.is_conditional && self.value(name) != Some(&value);
        if is_list(name) && (is_in_doubt || !is_known(&value)) {
            self.note_unseen(format!("its change to {name}"));
        }
        match is_in_doubt {
            true if is_list(name) => return,
            true => value = UNKNOWN.into(),
            false => {}
        }
        match self.exports_all || self.exported.contains_key(name) {
            true => self.set(name, value),
            false => _ = self.unexported.insert(name.into(), value),
        }
    }

    pub(super) fn export(&mut self, name: &str) {
        if let Some(value) = self.unexported.remove(name) {
            self.set(name, value);
        }
    }

    /// For the programs that follow.
    pub(super) fn set(&mut self, name: &str, value: String) {
        Arc::make_mut(&mut self.exported).insert(name.into(), value);
    }

    pub(super) fn unset(&mut self, name: &str) {
        self.unexported.remove(name);
        Arc::make_mut(&mut self.exported).remove(name);
    }

    pub(super) fn unset_all(&mut self) {
        self.exported = Arc::default();
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        Path::new(&self.folder).join(name)
    }

    pub(super) fn change_folder(&mut self, folder: &str) {
        self.folder = self.path(folder).to_string_lossy().into();
        let absolute = match self.value("PWD") {
            Some(current) => Path::new(current).join(folder).to_string_lossy().into(),
            None => UNKNOWN.into(),
        };
        self.set("PWD", absolute);
    }

    /// After this step, the Python at hand is not the job's.
    pub(super) fn lose_environment(&mut self, step: String) {
        self.set("PATH", UNKNOWN.into());
        self.note_unseen(step);
    }

    pub(super) fn note_unseen(&mut self, step: String) {
        let step = step.replace(UNKNOWN, "...");
        if self.unseen.len() < MOST_UNSEEN && !self.unseen.contains(&step) {
            self.unseen.push(step);
        }
    }
}

//! What a command's program gets: this process's variables, as its wrappers and scripts leave them.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use railcheck_launcher::{Call, Surroundings};
use railcheck_model::{Env, Library, variables};

pub(super) struct JobEnvironment {
    pub(super) around: Surroundings,
    /// The libraries that the user says it uses.
    pub(super) named: Vec<Library>,
    variables: BTreeMap<String, String>,
}

impl JobEnvironment {
    pub(super) fn of_this_process(command: &[OsString], named: &[Library]) -> Self {
        let around = Surroundings::of_this_process(command);
        let known = around.main_call().known_variables();
        let variables = known.map(|(name, value)| (name.clone(), value.clone())).collect();
        Self { around, named: named.into(), variables }
    }

    pub(super) fn call(&self) -> &Call {
        self.around.main_call()
    }

    /// Unless it is unset or empty.
    pub(super) fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub(super) fn path(&self, name: &str) -> Option<&Path> {
        self.variable(name).map(Path::new)
    }

    /// The folders of a list such as `PATH`.
    pub(super) fn folders(&self, name: &str) -> Vec<PathBuf> {
        let folders = self.variable(name).into_iter().flat_map(env::split_paths);
        let folders = folders.map(|folder| self.call().path(folder));
        // A script may have added one that is not known.
        folders.filter(|folder| !folder.as_os_str().as_encoded_bytes().contains(&0)).collect()
    }

    pub(super) fn network_variables(&self) -> Env {
        let relevant = self.variables.iter().filter(|(name, _)| variables::is_relevant(name));
        relevant.map(|(name, value)| (name.into(), value.into())).collect()
    }

    /// The file that `exec` would run for this word.
    pub(super) fn program(&self, word: &Path) -> Option<PathBuf> {
        let is_program = |path: &PathBuf| {
            path.metadata()
                .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
        };
        if word.components().count() > 1 {
            return Some(self.call().path(word)).filter(is_program);
        }
        self.folders("PATH").iter().map(|folder| folder.join(word)).find(is_program)
    }
}

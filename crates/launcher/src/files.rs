//! The files that a command names.

use std::{
    collections::BTreeMap,
    fs,
    path::{Component, Path, PathBuf},
};

const LARGEST: u64 = 1 << 20;

#[derive(Debug, Clone)]
pub enum Files {
    OnDisk,
    /// By path, for tests.
    Given(BTreeMap<PathBuf, String>),
}

impl Default for Files {
    fn default() -> Self {
        Self::Given(BTreeMap::new())
    }
}

impl Files {
    /// Only of a regular file, since what is read from a pipe is lost to the job.
    pub(crate) fn text(&self, path: &Path) -> Option<String> {
        let bytes = match self {
            Self::Given(files) => files.get(&plain(path))?.clone().into_bytes(),
            Self::OnDisk => {
                path.metadata().ok().filter(|file| file.is_file() && file.len() <= LARGEST)?;
                fs::read(path).ok()?
            }
        };
        Some(encoding_rs::UTF_8.decode(&bytes).0.into())
    }

    pub(crate) fn exists(&self, path: &Path) -> bool {
        match self {
            Self::Given(files) => files.keys().any(|file| file.starts_with(plain(path))),
            Self::OnDisk => path.exists(),
        }
    }
}

fn plain(path: &Path) -> PathBuf {
    path.components().filter(|part| *part != Component::CurDir).collect()
}

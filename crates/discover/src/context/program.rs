//! Which program a command line really runs.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use super::{
    job::JobEnvironment,
    loader::{Binary, Loader},
    python::Python,
};

/// How far to look past wrappers of which nothing is known, such as a profiler.
const MOST_WORDS: usize = 32;
const CONTAINER_RUNTIMES: [&str; 8] =
    ["apptainer", "ch-run", "docker", "enroot", "podman", "sarus", "shifter", "singularity"];
const COMMUNICATION_LIBRARIES: [&str; 6] =
    ["libfabric", "libmpi", "libnccl", "libnvshmem_host", "librccl", "libucp"];

pub(super) enum Program {
    /// A program that links a communication library. The loader holds all that it links.
    Linked,
    Python(Python),
    /// It runs in another file system, of which nothing can be seen from here.
    Container,
    /// A shell script, say, with the Python that it starts or else the one at hand.
    Unknown(Option<Python>),
}

impl Program {
    pub(super) fn identify(job: &JobEnvironment, loader: &mut Loader) -> Self {
        if job.call().is_in_container {
            return Self::Container;
        }
        let words = job.call().words().take(MOST_WORDS).map(Path::new);
        let words = words.filter(|word| !word.to_string_lossy().starts_with('-'));
        let mut programs = words.filter_map(|word| job.program(word));
        match programs.find_map(|program| Self::recognise(&program, job, loader)) {
            // The script may start other programs as well.
            Some(Self::Python(python)) if job.call().is_in_script => Self::Unknown(Some(python)),
            Some(program) => program,
            None => {
                let at_hand =
                    ["python", "python3"].iter().find_map(|name| job.program(Path::new(name)));
                Self::Unknown(at_hand.and_then(|interpreter| Python::of(&interpreter, job)))
            }
        }
    }

    fn recognise(program: &Path, job: &JobEnvironment, loader: &mut Loader) -> Option<Self> {
        if CONTAINER_RUNTIMES.iter().any(|runtime| program.ends_with(runtime)) {
            return Some(Self::Container);
        }
        let program = interpreter(program, job).unwrap_or_else(|| program.into());
        if Python::is_interpreter(&program) {
            return Python::of(&program, job).map(Self::Python);
        }
        let linked = |loader: &Loader| {
            COMMUNICATION_LIBRARIES.map(|library| loader.loaded(library).is_some())
        };
        let preloaded = linked(loader);
        // A program's $ORIGIN is where its real file is.
        loader.load(vec![Binary::open(&program.canonicalize().ok()?)?]);
        (linked(loader) != preloaded).then_some(Self::Linked)
    }

    pub(super) fn python(&self) -> Option<&Python> {
        match self {
            Self::Python(python) | Self::Unknown(Some(python)) => Some(python),
            _ => None,
        }
    }
}

/// The Python that a script such as `torchrun` names at its top.
fn interpreter(script: &Path, job: &JobEnvironment) -> Option<PathBuf> {
    let mut top = Vec::new();
    File::open(script).ok()?.take(1024).read_to_end(&mut top).ok()?;
    job.program(&named_interpreter(&top)?)
}

pub(super) fn named_interpreter(top: &[u8]) -> Option<PathBuf> {
    let top = String::from_utf8_lossy(top.strip_prefix(b"#!")?);
    // Where the path is too long for the first line, pip puts a shell's `exec` on the second.
    let lines = top.lines().take(2).enumerate();
    let lines = lines.filter(|(at, line)| *at == 0 || line.starts_with("'''exec'"));
    let words = lines.flat_map(|(_, line)| line.split_whitespace());
    let mut words = words.map(|word| Path::new(word.trim_matches(['"', '\''])));
    words.find(|word| Python::is_interpreter(word)).map(PathBuf::from)
}

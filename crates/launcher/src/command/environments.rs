//! Finds the Python environment that a command names: a virtual one, conda's or uv's.

use std::path::{Path, PathBuf};

use super::{Reader, Word, file_name, is_among, scope::Scope, wrappers::split_options};

/// Those of `uv run` that take a value.
const UV_OPTIONS: &str = "--allow-insecure-host --cache-dir --color --config-file \
    --config-setting --default-index --directory --env-file --exclude-newer --extra \
    --extra-index-url --find-links --group --index --index-strategy --index-url --link-mode \
    --no-build-isolation-package --no-extra --no-group --only-group --package --prerelease \
    --project --python --python-platform --refresh-package --reinstall-package --resolution \
    --upgrade-package --with --with-editable --with-requirements -C -P -f -i -p -w";
/// With these, uv makes an environment only as it runs.
const UV_TEMPORARY: &str = "--isolated --script --with --with-editable --with-requirements -s -w";
const CONDA_OPTIONS: &str = "--cwd --name --prefix --root-prefix -n -p -r";

impl Reader<'_> {
    /// Whether a script's command changes the environment, as `conda activate` does.
    pub(super) fn activation(&self, words: &[&str], scope: &mut Scope) -> bool {
        let Some((program, arguments)) = words.split_first() else { return false };
        let step = || format!("`{}`", words.join(" "));
        match (file_name(program), arguments) {
            ("conda" | "mamba" | "micromamba", ["activate", rest @ ..]) => {
                let name = rest.iter().find(|word| !word.starts_with('-')).unwrap_or(&"base");
                enter(self.conda_prefix(program, name, scope), step(), scope);
            }
            ("module", ["load" | "add" | "restore" | "swap" | "switch" | "try-load", ..])
            | ("ml", [_, ..])
            | ("spack", ["load", ..] | ["env", "activate", ..]) => scope.note_unseen(step()),
            ("module", _) => {}
            ("workon", _) | ("pyenv", ["activate" | "shell", ..]) => scope.lose_environment(step()),
            _ => return false,
        }
        true
    }

    /// Whether the file that a script sources is an environment's own, and so need not be read.
    pub(super) fn sourced(&self, file: &str, arguments: &[&str], scope: &mut Scope) -> bool {
        let path = scope.path(file);
        if ["conda.sh", "mamba.sh"].iter().any(|name| path.ends_with(format!("profile.d/{name}"))) {
            scope.conda_root = path.ancestors().nth(3).map(Into::into);
            return true;
        }
        if file_name(file) != "activate" {
            return false;
        }
        let own = path.ancestors().nth(2).filter(|_| file.contains('/'));
        let prefix = match arguments.first() {
            Some(name) => self.conda_prefix(file, name, scope),
            None => own.filter(|prefix| self.is_environment(prefix)).map(Into::into),
        };
        enter(prefix, format!("`source {}`", [&[file], arguments].concat().join(" ")), scope);
        true
    }

    /// `words` start with the program and `run`. Returns the command.
    pub(super) fn conda_run<'a>(&self, words: &'a [Word], scope: &mut Scope) -> &'a [Word] {
        let (options, command) = split_options(&words[2..], |name| is_among(CONDA_OPTIONS, name));
        let mut wanted = None;
        for option in options {
            match option {
                ("--cwd", folder) => scope.change_folder(folder),
                ("-r" | "--root-prefix", root) => scope.conda_root = Some(scope.path(root)),
                ("-n" | "--name", name) => wanted = Some(name.to_owned()),
                ("-p" | "--prefix", prefix) => wanted = Some(format!("{prefix}/")),
                _ => {}
            }
        }
        if let Some(name) = wanted {
            let step = format!("`{} run` in {name}", file_name(&words[0].text));
            enter(self.conda_prefix(&words[0].text, &name, scope), step, scope);
        }
        command
    }

    /// `words` follow `uv run`. Returns the command.
    pub(super) fn uv_run(&self, words: &[Word], scope: &mut Scope) -> Vec<Word> {
        let (options, command) = split_options(words, |name| is_among(UV_OPTIONS, name));
        let option = |wanted: &str| options.iter().rfind(|(name, _)| is_among(wanted, name));
        if let Some((_, folder)) = option("--directory") {
            scope.change_folder(folder);
        }
        let start = scope.path(option("--project").map_or(".", |(_, folder)| folder));
        let start = std::path::absolute(&start).unwrap_or(start);
        let project = start.ancestors().find(|folder| self.has(folder, "pyproject.toml"));
        let project = project.filter(|_| option("--no-project").is_none());
        let active = scope.known("VIRTUAL_ENV").or(scope.known("CONDA_PREFIX"));
        let active = active.filter(|_| project.is_none() || option("--active").is_some());
        let name = scope.known("UV_PROJECT_ENVIRONMENT").unwrap_or(".venv");
        // A workspace's members share the environment at its root.
        let above = project.unwrap_or(&start).ancestors().map(|folder| folder.join(name));
        let mut prefixes = active.map(PathBuf::from).into_iter().chain(above);
        let prefix = prefixes.find(|prefix| self.is_environment(prefix));
        enter(prefix.filter(|_| option(UV_TEMPORARY).is_none()), "`uv run`".into(), scope);

        let is_script = command.first().is_some_and(|word| word.text.ends_with(".py"));
        let python: &[&str] = match option("-m --module") {
            Some(_) => &["python", "-m"],
            None if is_script => &["python"],
            None => &[],
        };
        let python = python.iter().map(|&text| Word { text: text.into(), place: None });
        python.chain(command.iter().cloned()).collect()
    }

    /// `program` is conda as the command names it.
    fn conda_prefix(&self, program: &str, name: &str, scope: &Scope) -> Option<PathBuf> {
        if name.contains('/') {
            return Some(scope.path(name)).filter(|prefix| self.is_environment(prefix));
        }
        let list = |name| scope.known(name).into_iter().flat_map(std::env::split_paths);
        let on_path = list("PATH").map(|folder| folder.join(file_name(program)));
        let programs = [scope.path(program)].into_iter().filter(|_| program.contains('/'));
        let programs = programs.chain(list("CONDA_EXE")).chain(on_path);
        let installed = programs.filter(|program| self.around.files.exists(program));
        let installed = installed.filter_map(|program| Some(program.ancestors().nth(2)?.into()));
        let home = Path::new(scope.known("HOME").unwrap_or("/"));
        let own = [".conda", "micromamba", ".local/share/mamba"].map(|root| home.join(root));
        let roots = scope.conda_root.iter().cloned().chain(list("MAMBA_ROOT_PREFIX"));
        let roots = roots.chain(installed).chain(own);
        let in_roots =
            roots.map(|root| if name == "base" { root } else { root.join("envs").join(name) });
        let named = list("CONDA_ENVS_PATH").chain(list("CONDA_ENVS_DIRS"));
        // conda lists there each environment that it has made, in whatever folder.
        let made =
            self.around.files.text(&home.join(".conda/environments.txt")).unwrap_or_default();
        let made = made.lines().map(|line| PathBuf::from(line.trim()));
        let prefixes = named.map(|folder| folder.join(name)).chain(in_roots);
        let mut prefixes = prefixes.chain(made.filter(|prefix| prefix.ends_with(name)));
        prefixes.find(|prefix| self.has(prefix, "conda-meta"))
    }

    fn is_environment(&self, prefix: &Path) -> bool {
        self.has(prefix, "pyvenv.cfg") || self.has(prefix, "conda-meta")
    }

    fn has(&self, folder: &Path, name: &str) -> bool {
        self.around.files.exists(&folder.join(name))
    }
}

/// An activation in a branch is taken to happen, since it is usually a test that the folder exists.
fn enter(prefix: Option<PathBuf>, step: String, scope: &mut Scope) {
    // It must still hold after a `cd`.
    let prefix = prefix.and_then(|prefix| std::path::absolute(prefix).ok());
    let Some(prefix) = prefix else { return scope.lose_environment(step) };
    let rest = scope.value("PATH").unwrap_or_default();
    scope.set("PATH", format!("{}:{rest}", prefix.join("bin").display()));
    scope.set("VIRTUAL_ENV", prefix.display().to_string());
}

//! `railcheck diagnose`

use std::{
    fs::{self, File},
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use railcheck_diagnose::Reader;
use railcheck_model::Conclusion;

use crate::{
    exit::{Exit, Failure},
    output::{self, Format},
};

const MOST_FILES: usize = 131_072;

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Args {
    /// The logs of one run of a job, or the output of ibstat, ibv_devinfo, show_gids, ibdev2netdev,
    /// rdma link or ip addr: files, folders, or - for stdin
    #[arg(default_value = "-", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// How to print the result
    #[arg(long, default_value = "text", ignore_case = true)]
    format: Format,
}

const AFTER_HELP: &str =
    "Exit codes: 0 no fault seen, 3 a fault was found, 4 the input shows too little, 2 bad input.";

pub(crate) fn main(args: Args) -> Result<Exit, Failure> {
    let diagnosis = read(&args.files).map_err(Failure::bad_input)?.diagnose();
    match args.format {
        Format::Text => output::print(&railcheck_report::diagnosis(&diagnosis))?,
        Format::Json => output::print_json(&diagnosis)?,
    }
    Ok(match diagnosis.conclusion {
        Conclusion::NoFaultSeen => Exit::Success,
        Conclusion::Fault => Exit::Refused,
        Conclusion::Unclear => Exit::NoVerdict,
    })
}

fn read(paths: &[PathBuf]) -> Result<Reader> {
    let mut files = Vec::new();
    for path in paths {
        let before = files.len();
        list(path, &mut files)?;
        ensure!(files.len() > before, "{}: holds no file", path.display());
    }
    let mut reader = Reader::default();
    for path in files {
        if path == Path::new("-") {
            if io::stdin().is_terminal() {
                output::note("paste a log or a tool's output, and end it with Ctrl-D");
            }
            reader.read("stdin", io::stdin().lock()).context("standard input")?;
        } else {
            let name = path.to_string_lossy();
            let read = File::open(&path).and_then(|file| reader.read(&name, file));
            read.with_context(|| name.to_string())?;
        }
    }
    Ok(reader)
}

/// In a folder, pipes and links to folders are passed over, since either could last for ever.
fn list(path: &Path, files: &mut Vec<PathBuf>) -> Result<()> {
    if path == Path::new("-") || !path.is_dir() {
        ensure!(files.len() < MOST_FILES, "more than the limit of {MOST_FILES} files");
        files.push(path.into());
        return Ok(());
    }
    let entries = fs::read_dir(path).and_then(|all| all.map(|entry| Ok(entry?.path())).collect());
    let mut entries: Vec<PathBuf> = entries.with_context(|| path.display().to_string())?;
    entries.retain(|entry| {
        let is_hidden = entry.file_name().is_some_and(|name| name.as_encoded_bytes()[0] == b'.');
        !is_hidden && (entry.is_file() || entry.is_dir() && !entry.is_symlink())
    });
    entries.sort();
    entries.iter().try_for_each(|entry| list(entry, files))
}

//! `railcheck manuals`, for packagers.

use std::{fs, path::PathBuf};

use anyhow::Context;
use clap_complete::{Shell, generate_to};

use crate::exit::{Exit, Failure};

const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions"),
    (Shell::Fish, "fish/vendor_completions.d"),
    (Shell::Zsh, "zsh/site-functions"),
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Such as /usr/local/share
    share: PathBuf,
}

pub(crate) fn main(args: Args, mut cli: clap::Command) -> Result<Exit, Failure> {
    let folder = |name: &str| {
        let folder = args.share.join(name);
        let made = fs::create_dir_all(&folder).with_context(|| folder.display().to_string());
        made.map(|()| folder)
    };
    clap_mangen::generate_to(cli.clone(), folder("man/man1")?)?;
    for (shell, name) in COMPLETIONS {
        generate_to(shell, &mut cli, "railcheck", folder(name)?)?;
    }
    Ok(Exit::Success)
}

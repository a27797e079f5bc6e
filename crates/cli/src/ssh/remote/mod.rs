//! What runs on a host: a supervisor that speaks to the launcher on its stdin and stdout, and
//! below it a node that joins the round and becomes the command.

mod output;
mod processes;
mod supervisor;

use std::{env, os::unix::process::CommandExt, process::Command, time::Duration};

use anyhow::anyhow;

pub(super) use self::processes::GRACE;
use super::install::{Binary, VERSION};
use crate::{
    exit::{Exit, Failure},
    job, runtime,
};

/// `install.sh` spells it too.
const ON_HOST: &str = "ssh-host";

fn own_command(role: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("railcheck").args([ON_HOST, role]);
    command
}

pub(super) fn serve_command(max_silence: Duration) -> Command {
    let mut command = own_command("serve");
    command.arg(max_silence.as_millis().to_string());
    command
}

/// Plays the part, if a launcher started this process. The host's own config file and variables
/// have no say, since all nodes need the same policy.
pub(crate) fn take_over() -> Option<Result<Exit, Failure>> {
    env::args_os().nth(1).filter(|command| command == ON_HOST)?;
    let words: Vec<_> = env::args_os().skip(2).map(|word| word.display().to_string()).collect();
    Some(play(&words.iter().map(String::as_str).collect::<Vec<_>>()))
}

fn play(words: &[&str]) -> Result<Exit, Failure> {
    match words {
        ["version"] => crate::output::print(VERSION)?,
        ["digest"] => crate::output::print(&Binary::of_this_process()?.digest)?,
        ["serve", max_silence] => {
            runtime::block_on(supervisor::serve(Duration::from_millis(max_silence.parse()?)))?;
        }
        ["node"] => return job::launched::main(),
        _ => return Err(Failure::bad_input(anyhow!("only `railcheck launch` runs {ON_HOST}"))),
    }
    Ok(Exit::Success)
}

//! Variables as text for another program, in which every value stays a value.

use railcheck_model::{Env, Text};

#[derive(Clone, Copy)]
pub(crate) enum Syntax {
    Shell,
    Dotenv,
    /// One argument a line, for a shell to split.
    Docker,
    SlurmProlog,
}

pub(crate) fn write(env: &Env, unset: &[Text], syntax: Syntax) -> String {
    let unset = unset.iter().map(|name| match syntax {
        Syntax::Dotenv => format!("# unset {name}\n"),
        Syntax::Docker => String::new(),
        _ => format!("unset {name}\n"),
    });
    let set = env.iter().map(|(name, value)| match syntax {
        Syntax::Dotenv => format!("{name}={}\n", quoted(value)),
        // A plan's values are single words. Given only a name, docker passes on the inherited value.
        Syntax::Docker if value.contains(char::is_whitespace) => format!("--env={name}\n"),
        Syntax::Docker => format!("--env={name}={value}\n"),
        // Slurm takes the rest of the line as it stands, quotes included.
        Syntax::SlurmProlog => format!("export {name}={value}\n"),
        Syntax::Shell => format!("export {name}={}\n", always_quoted(value)),
    });
    unset.chain(set).collect()
}

/// Bare where it can be, since `docker --env-file` keeps quotes.
fn quoted(value: &str) -> String {
    let is_plain = value.chars().all(|c| c.is_ascii_alphanumeric() || "=,:._-/^+@".contains(c));
    if is_plain { value.into() } else { always_quoted(value) }
}

pub(crate) fn always_quoted(value: &str) -> String {
    format!("'{}'", value.replace('\'', r"'\''"))
}

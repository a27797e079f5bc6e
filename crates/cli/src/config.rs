//! Gives every flag its `RAILCHECK_<FLAG>` variable and its key in the config file.

use std::{env, path::PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{
    Arg, ArgAction, ArgMatches, Command, FromArgMatches, Parser,
    builder::{BoolishValueParser, OsStringValueParser, TypedValueParser},
    error::{ContextKind, ContextValue},
    parser::ValueSource,
};
use toml::{Table, Value};

use crate::files;

const SITE_CONFIG: &str = "/etc/railcheck/config.toml";
/// Holds a table for each command, whose keys override those at the top.
const PER_COMMAND: &str = "command";

/// Why the arguments could not be parsed. Clap's own errors include a request for help.
pub(crate) enum Malformed {
    Usage(clap::Error),
    File(anyhow::Error),
}

pub(crate) fn parse<Cli: Parser>() -> Result<Cli, Malformed> {
    let mut cli = with_variables(Cli::command()).mut_subcommands(with_variables);
    let mut matches =
        cli.clone().try_get_matches().map_err(blame_variable).map_err(Malformed::Usage)?;
    if let Some(path) = config_path(&matches) {
        cli = files::read_small(&path, |text| with_config(cli, text)).map_err(Malformed::File)?;
        matches = cli.try_get_matches().map_err(Malformed::Usage)?;
    }
    Cli::from_arg_matches(&matches).map_err(Malformed::Usage)
}

/// The arguments as typed, whatever their values and whatever is set elsewhere.
pub(crate) fn unchecked<Cli: Parser>() -> Option<ArgMatches> {
    let any_value = |arg: Arg| match arg.get_action() {
        ArgAction::Set | ArgAction::Append => arg.value_parser(OsStringValueParser::new()),
        _ => arg,
    };
    let cli =
        Cli::command().mut_arg("config", |arg| with_variable("", arg)).args_override_self(true);
    cli.mut_subcommands(|command| command.mut_args(any_value)).try_get_matches().ok()
}

/// Whether a switch of `command` is on by its variable or in the config file, even if other
/// settings there are malformed.
pub(crate) fn is_switched_on(typed: &ArgMatches, command: &str, flag: &str) -> bool {
    let in_file = || {
        let top =
            files::read_small(&config_path(typed)?, |text| spelt_as_flags(text.parse()?)).ok()?;
        let own = top.get(PER_COMMAND).and_then(|tables| tables.get(command)?.get(flag));
        let value = own.or(top.get(flag))?;
        Some(value.as_str().map_or_else(|| (value.as_bool() == Some(true)).to_string(), Into::into))
    };
    let value = env::var(variable(flag)).ok().filter(|value| !value.is_empty()).or_else(in_file);
    let is_on =
        |text: String| BoolishValueParser::new().parse_ref(&Command::new(""), None, text.as_ref());
    value.is_some_and(|text| is_on(text).unwrap_or(false))
}

/// Which of a command's arguments were typed or set by a variable, and so are no mere defaults.
pub(crate) struct Given(Vec<clap::Id>);

impl Given {
    pub(crate) fn has(&self, field: &str) -> bool {
        self.0.iter().any(|id| id == field)
    }
}

/// It must come before the fields that it is asked about, which take their values away.
impl FromArgMatches for Given {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let is_given =
            |id: &&clap::Id| matches.value_source(id.as_str()) > Some(ValueSource::DefaultValue);
        Ok(Self(matches.ids().filter(is_given).cloned().collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|given| *self = given)
    }
}

impl clap::Args for Given {
    fn augment_args(command: Command) -> Command {
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        command
    }
}

fn config_path(matches: &ArgMatches) -> Option<PathBuf> {
    let site = || Some(PathBuf::from(SITE_CONFIG)).filter(|path| path.exists());
    matches.get_one::<PathBuf>("config").cloned().or_else(site)
}

/// These destroy something. A site names its coordinator for everyone, which `certs` would take for
/// an order to replace the coordinator's certificate. The rest would change a command's meaning
/// through a key that is meant for another.
fn is_only_typed(command: &str, flag: &str) -> bool {
    matches!((command, flag), ("certs", "coordinator") | ("check", "export") | ("nodes", "forget"))
        || matches!(
            (command, flag),
            ("health", "node-problem-detector" | "save" | "slurm")
                | ("check", "pick")
                | ("jobs", "node")
                | ("plan", "expect")
        )
}

fn variable(flag: &str) -> String {
    format!("RAILCHECK_{}", flag.to_uppercase().replace('-', "_"))
}

/// Clap would blame a flag that the user never typed.
fn blame_variable(mut error: clap::Error) -> clap::Error {
    let fact = |kind| error.get(kind).map(ToString::to_string);
    let value = fact(ContextKind::InvalidValue).filter(|value| !value.is_empty());
    if let Some((arg, value)) = fact(ContextKind::InvalidArg).zip(value) {
        let name = variable(arg.trim_start_matches('-').split(' ').next().unwrap_or_default());
        if env::var(&name).is_ok_and(|all| all == value || all.split(',').any(|part| part == value))
        {
            error.insert(ContextKind::InvalidArg, ContextValue::String(name));
        }
    }
    error
}

fn with_variables(command: Command) -> Command {
    let title = command.get_name().to_owned();
    command.mut_args(|arg| with_variable(&title, arg))
}

fn with_variable(command: &str, arg: Arg) -> Arg {
    let Some(flag) = arg.get_long().filter(|flag| !is_only_typed(command, flag)) else {
        return arg;
    };
    let name = variable(flag);
    let arg = match arg.get_action() {
        ArgAction::SetTrue => arg.value_parser(BoolishValueParser::new()),
        _ => arg,
    };
    // `RAILCHECK_X= railcheck ...` is how a shell user takes a variable back.
    let is_set = env::var_os(&name).is_some_and(|value| !value.is_empty());
    if is_set { arg.env(name).hide_env(true) } else { arg }
}

fn with_config(mut cli: Command, text: &str) -> Result<Command> {
    let mut top = spelt_as_flags(text.parse()?)?;
    let sections = top.remove(PER_COMMAND).map(Value::try_into::<Table>).transpose();
    let names: Vec<String> =
        cli.get_subcommands().map(|command| command.get_name().into()).collect();
    for (key, value) in &top {
        set_default(&mut cli, &names, key, value).with_context(|| key.clone())?;
    }
    for (name, section) in sections.context(PER_COMMAND)?.unwrap_or_default() {
        let path = format!("{PER_COMMAND}.{name}");
        let Some(section) = section.as_table().filter(|_| names.contains(&name)) else {
            bail!("{path}: is not the table of one of {}", names.join(", "));
        };
        for (key, value) in section {
            set_default(&mut cli, std::slice::from_ref(&name), key, value)
                .with_context(|| format!("{path}.{key}"))?;
        }
    }
    Ok(cli)
}

/// Takes `Min_Rails` for `min-rails`, at every depth.
fn spelt_as_flags(table: Table) -> Result<Table> {
    let mut spelt = Table::new();
    for (key, value) in table {
        let value = match value {
            Value::Table(inner) => spelt_as_flags(inner).with_context(|| key.clone())?.into(),
            other => other,
        };
        let flag = key.to_lowercase().replace('_', "-");
        ensure!(spelt.insert(flag.clone(), value).is_none(), "{flag}: is given in two spellings");
    }
    Ok(spelt)
}

/// Makes `value` the default of `flag` in each of these commands that has it.
fn set_default(cli: &mut Command, commands: &[String], flag: &str, value: &Value) -> Result<()> {
    let mut known = false;
    for command in cli.get_subcommands_mut() {
        let arg = command.get_arguments().find(|arg| arg.get_long() == Some(flag)).cloned();
        let name = command.get_name();
        let applies = commands.iter().any(|known| known == name) && !is_only_typed(name, flag);
        let Some(arg) = arg.filter(|_| applies) else { continue };
        let words = words(value, &arg)?;
        words.iter().try_for_each(|word| check_value(&arg, word))?;
        *command = command.clone().mut_arg(arg.get_id(), |arg| arg.default_values(words));
        known = true;
    }
    match value {
        _ if known => Ok(()),
        Value::Table(_) => bail!("unknown table; one command's keys go in [{PER_COMMAND}.NAME]"),
        _ => bail!("unknown key; keys are the names of flags, as `railcheck help COMMAND` lists"),
    }
}

fn words(value: &Value, arg: &Arg) -> Result<Vec<String>> {
    Ok(match value {
        Value::String(text) if arg.get_value_delimiter().is_some() => {
            text.split(',').map(Into::into).collect()
        }
        Value::String(text) => vec![text.clone()],
        Value::Integer(number) => vec![number.to_string()],
        Value::Float(number) => vec![number.to_string()],
        Value::Boolean(flag) => vec![flag.to_string()],
        Value::Array(items) if matches!(arg.get_action(), ArgAction::Append) => {
            items.iter().map(|item| words(item, arg)).collect::<Result<Vec<_>>>()?.concat()
        }
        Value::Table(_) => bail!("takes a value; one command's keys go in [{PER_COMMAND}.NAME]"),
        other => bail!("takes one value, not this {}", other.type_str()),
    })
}

/// Checked here, since clap would blame a flag that the user never typed.
fn check_value(arg: &Arg, word: &str) -> Result<()> {
    let lone = Arg::new("value").value_parser(arg.get_value_parser().clone()).ignore_case(true);
    let parsed = Command::new("").arg(lone).try_get_matches_from(["", "--", word]);
    parsed.map(drop).map_err(|error| match std::error::Error::source(&error) {
        Some(cause) => anyhow!("{cause}"),
        None => anyhow!("{word:?} is not a value that this flag takes"),
    })
}

//! `ray start`, which tells that a node joins others, and not how many.

use super::{Command, Launch};
use crate::options::Grammar;

pub(super) const COMMAND: Command = Command {
    grammar: &GRAMMAR,
    add_config: |_, _| {},
    read: |options, _| options.typed("address").map(|_| Launch::by("Ray")),
    settle: |_, _| {},
};

pub(super) const GRAMMAR: Grammar =
    Grammar { commands: &["ray start"], switches: None, aliases: &[], abbreviates: false };

//! Reads a launcher's options from a call, and from the launcher's config file.

use std::collections::BTreeMap;

use yaml_rust2::{Yaml, YamlLoader};

use crate::{
    Surroundings,
    command::{Call, Place, UNKNOWN, Word, file_name, is_among, is_known, is_python},
};

/// How a launcher is started, and how it takes options. Names are written with underscores.
pub(crate) struct Grammar {
    /// Such as `torchrun`, `tune run`, or `-m torch.distributed.run` after Python.
    pub commands: &'static [&'static str],
    /// The options that take no value, if options end at a script. Else they may stand anywhere.
    pub switches: Option<&'static str>,
    /// Each with the name that it stands for.
    pub aliases: &'static [(&'static str, &'static str)],
    /// A name may be cut short, as argparse allows.
    pub abbreviates: bool,
}

impl Grammar {
    /// The call's options, if it starts this launcher.
    pub(crate) fn read<'a>(&'static self, call: &'a Call) -> Option<Options<'a>> {
        let length = self.commands.iter().find_map(|command| starts(command, &call.words))?;
        Some(Options::read(self, call, length))
    }

    pub(crate) fn has_program(&self, program: &str) -> bool {
        self.commands.iter().any(|command| command.split(' ').next() == Some(program))
    }

    fn stands_for(&self, typed: &str, name: &str) -> bool {
        typed == name
            || self.aliases.contains(&(typed, name))
            || self.abbreviates && typed.len() > 1 && name.starts_with(typed)
    }
}

/// How many of the words spell this command.
fn starts(command: &str, words: &[Word]) -> Option<usize> {
    let mut rest = words.iter().map(|word| file_name(&word.text)).peekable();
    if command.starts_with("-m") {
        rest.next().filter(|program| is_python(program))?;
        while rest.next_if(|word| word.starts_with('-') && *word != "-m").is_some() {}
    }
    command.split(' ').all(|part| rest.next() == Some(part)).then(|| words.len() - rest.len())
}

#[derive(Clone)]
pub(crate) struct Options<'a> {
    pub call: &'a Call,
    grammar: &'static Grammar,
    typed: Vec<(String, &'a str)>,
    config: BTreeMap<String, String>,
    /// Some options could not be read, so one that was not seen may yet be given.
    is_partial: bool,
    /// The word before which more options can go: the script, if there is one.
    end: usize,
}

impl<'a> Options<'a> {
    /// From word `at` on.
    pub(crate) fn read(grammar: &'static Grammar, call: &'a Call, mut at: usize) -> Self {
        let (words, mut typed, mut is_partial) = (&call.words, Vec::new(), false);
        let first = words.iter().skip(at).position(|word| word.text.starts_with("--"));
        let first = first.map(|offset| at + offset);
        while let Some(word) = words.get(at).map(|word| word.text.as_str()) {
            let next = words.get(at + 1).map(|word| word.text.as_str());
            let is_script = |word: &str| word.ends_with(".py");
            if !word.starts_with('-') || word == "--" {
                let may_be_options = word.starts_with(UNKNOWN) && !is_script(word);
                match grammar.switches {
                    Some(_) if !may_be_options || next.is_none() => break,
                    Some(_) => is_partial = true,
                    None => {}
                }
                at += 1;
                continue;
            }
            let (name, value) = word.split_once('=').map_or((word, None), |(a, b)| (a, Some(b)));
            let name = name.trim_start_matches('-').replace('-', "_");
            let is_switch = grammar.switches.is_some_and(|switches| {
                let has_value_attached = !word.starts_with("--") && word.len() > 2;
                let mut switches = switches.split(' ');
                has_value_attached || switches.any(|switch| grammar.stands_for(&name, switch))
            });
            // A release that is older or newer may have switches of its own.
            let next = next.filter(|next| !next.starts_with("--") && !is_script(next));
            let next = next.filter(|_| value.is_none() && !is_switch);
            let next = next.filter(|next| grammar.switches.is_some() || !next.starts_with('-'));
            at += 1 + usize::from(next.is_some());
            typed.push((name, value.or(next).unwrap_or_default()));
        }
        let end = if grammar.switches.is_some() { at } else { first.unwrap_or(at) };
        Self { call, grammar, typed, config: BTreeMap::new(), is_partial, end }
    }

    /// Takes what is not typed from a YAML or JSON file, whose nested keys count as its own.
    /// Returns whether the file could be read.
    pub(crate) fn add_config(&mut self, file: &str, around: &Surroundings) -> bool {
        let text = around.files.text(&self.call.path(file));
        let documents = text.and_then(|text| YamlLoader::load_from_str(&text).ok());
        let Some(Yaml::Hash(top)) = documents.and_then(|all| all.into_iter().next()) else {
            return false;
        };
        let nested = top.values().filter_map(Yaml::as_hash).flatten();
        for (key, value) in nested.chain(&top) {
            let value = match value {
                Yaml::String(text) | Yaml::Real(text) => text.clone(),
                Yaml::Integer(number) => number.to_string(),
                _ => continue,
            };
            self.config.extend(key.as_str().map(|key| (key.replace('-', "_"), value)));
        }
        true
    }

    /// The same for the file that an option names. It may hold any option, if it cannot be read.
    pub(crate) fn add_config_named_by(&mut self, option: &str, around: &Surroundings) {
        if let Some(file) = self.typed(option) {
            self.is_partial |= !self.add_config(file, around);
        }
    }

    /// The last mention wins. A switch gives an empty text.
    pub(crate) fn typed(&self, name: &str) -> Option<&'a str> {
        let mut typed = self.typed.iter().rev();
        typed.find(|(typed, _)| self.grammar.stands_for(typed, name)).map(|option| option.1)
    }

    /// `names` has a space between each two.
    pub(crate) fn has_any(&self, names: &str) -> bool {
        self.typed.iter().any(|(typed, _)| is_among(names, typed))
    }

    /// What the launcher takes, which may be [`UNKNOWN`].
    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        let value = self.typed(name).or(self.config.get(name).map(String::as_str));
        value.or(self.unseen()).filter(|value| !value.is_empty())
    }

    /// What to take for an option that was not seen.
    pub(crate) fn unseen(&self) -> Option<&'static str> {
        self.is_partial.then_some(UNKNOWN)
    }

    pub(crate) fn known(&self, name: &str) -> Option<&str> {
        self.get(name).filter(|value| is_known(value))
    }

    /// Without one, the launcher only prints its help.
    pub(crate) fn has_script(&self) -> bool {
        self.grammar.switches.is_none() || self.end < self.call.words.len()
    }

    /// Where more options can be added.
    pub(crate) fn place(&self) -> Option<Place> {
        self.call.words.get(self.end)?.place
    }
}

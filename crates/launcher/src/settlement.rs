//! What a node adds to its command and its variables, so that the launcher's own rendezvous works.

use std::{ffi::OsString, net::IpAddr, os::unix::ffi::OsStringExt};

use itertools::Itertools;
use railcheck_model::{Env, Head, Plan, Text};

use crate::{
    Identity, Surroundings,
    command::{Place, is_known},
    launchers::{commands, torchrun},
    options::Options,
    torchrun::Torchrun,
};

/// Below the ephemeral ports, and below the launchers' defaults.
const DERIVED_PORTS: std::ops::Range<u16> = 15_000..20_000;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Settlement {
    pub env: Env,
    /// Options that a variable cannot give, each with its place in the command.
    pub options: Vec<(Place, String)>,
    /// The host that the user typed, if another takes its place.
    pub replaced: Option<String>,
    /// What will stop the job, and cannot be mended from here.
    pub faults: Vec<String>,
}

/// What this node has found out about names.
#[derive(Debug, Clone, Default)]
pub struct Addresses {
    /// Given if [`crate::torchrun_head`] is known to lead to the plan's head: the address from
    /// which this node reaches it.
    pub source: Option<IpAddr>,
    /// The address of [`launchers_head`], if that is this node.
    pub as_head: Option<IpAddr>,
    /// What the hostname resolves to, if that is known.
    pub of_hostname: Option<Vec<IpAddr>>,
}

/// The host at which the command's launcher is told to meet.
pub fn launchers_head(around: &Surroundings) -> Option<Text> {
    commands(around).filter(|(_, _, launch)| !launch.is_one_node()).find_map(|found| found.2.head)
}

/// Empty unless the command starts a launcher of several nodes. `plan` holds this node alone.
pub fn settle(
    around: &Surroundings,
    identity: &Identity,
    plan: &Plan,
    addresses: &Addresses,
) -> Settlement {
    let control = plan.nodes.first().and_then(|node| node.control.as_ref());
    let (Some(control), Some(head)) = (control, &plan.head) else { return Settlement::default() };
    let mut settler = Settler {
        around,
        identity,
        head,
        address: control.address,
        addresses,
        spans_job: true,
        settlement: Settlement::default(),
    };
    let outer = Torchrun::find(around);
    if !outer.as_ref().is_some_and(Torchrun::is_typed) {
        let found = commands(around).collect_vec();
        for (command, options, launch) in found.iter().filter(|found| !found.2.is_one_node()) {
            settler.spans_job =
                launch.node_count.is_some_and(|count| Some(count) == identity.node_count);
            (command.settle)(options, &mut settler);
        }
        if found.is_empty() && outer.is_none() {
            torchrun::settle_unseen(&mut settler);
        }
    }
    outer.inspect(|outer| torchrun::settle_typed(outer, &mut settler));
    settler.settlement
}

pub(crate) struct Settler<'a> {
    pub around: &'a Surroundings,
    pub identity: &'a Identity,
    pub head: &'a Head,
    /// This node's, on the control network.
    pub address: IpAddr,
    pub addresses: &'a Addresses,
    /// The launcher at hand is known to have as many nodes as the plan.
    pub spans_job: bool,
    pub settlement: Settlement,
}

impl Settler<'_> {
    pub(crate) fn is_head(&self) -> bool {
        self.head.node == self.identity.node
    }

    /// So that two jobs with the same first node do not meet in each other's store.
    pub(crate) fn derived_port(&self) -> u16 {
        let [low, high, ..] = *blake3::hash(self.identity.job.as_bytes()).as_bytes();
        DERIVED_PORTS.start
            + u16::from_le_bytes([low, high]) % (DERIVED_PORTS.end - DERIVED_PORTS.start)
    }

    pub(crate) fn set(&mut self, variable: &str, value: impl ToString) {
        self.settlement.env.insert(variable.into(), value.to_string().into());
    }

    /// Returns whether the option could be added.
    pub(crate) fn add(&mut self, options: &Options, name: &str, value: impl ToString) -> bool {
        self.add_word(options, format!("--{name}={}", value.to_string()))
    }

    pub(crate) fn add_word(&mut self, options: &Options, option: String) -> bool {
        let place = options.place().filter(|_| is_known(&option));
        self.settlement.options.extend(place.map(|place| (place, option)));
        place.is_some()
    }

    /// Gives a launcher that was told only its size the head's `address` and this node's rank.
    /// Returns the rank, if it was given.
    pub(crate) fn supply_place(
        &mut self,
        options: &Options,
        [host, rank]: [&str; 2],
        address: String,
    ) -> Option<u32> {
        let is_untyped = |name: &str| options.typed(&name.replace('-', "_")).is_none();
        let lacks_host = options.get(&host.replace('-', "_")).is_none();
        if !self.spans_job || !(lacks_host || self.identity.is_launched) {
            return None;
        }
        if lacks_host || is_untyped(host) {
            self.add(options, host, address);
        }
        // A config file that all nodes share gives them all one rank.
        let own = self.identity.node_rank.filter(|_| is_untyped(rank))?;
        self.add(options, rank, own).then_some(own)
    }
}

impl Settlement {
    /// The command with the options in their places.
    pub fn rewrite(&self, command: &[OsString]) -> Vec<OsString> {
        let mut command = command.to_vec();
        // From the end, so that no place moves before it is used.
        for (place, option) in self.options.iter().sorted_by_key(|(place, _)| *place).rev() {
            match place.byte {
                None => command.insert(place.argument, option.into()),
                // The place was counted in text, so it means nothing in what is not.
                Some(_) if command[place.argument].to_str().is_none() => {}
                Some(byte) => {
                    let mut script = std::mem::take(&mut command[place.argument]).into_vec();
                    let quoted = format!("'{}' ", option.replace('\'', r"'\''"));
                    script.splice(byte..byte, quoted.into_bytes());
                    command[place.argument] = OsString::from_vec(script);
                }
            }
        }
        command
    }
}

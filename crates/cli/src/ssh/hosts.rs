//! Hosts as users name them: in a list, or in a hostfile of MPI's or DeepSpeed's form. A fuzz
//! target includes this file, so it uses no other module.

use std::collections::{HashMap, HashSet, hash_map::Entry};

use anyhow::{Context, Result, bail, ensure};
use railcheck_model::{Text, hostlist};

/// Each takes an ssh process on this machine.
pub(crate) const MOST_HOSTS: usize = 1024;
/// Of Open MPI and MPICH. They say nothing of how a host is reached.
const IGNORED_KEYS: [&str; 6] = ["max_slots", "max_count", "max_cpu", "cpu_max", "ifhn", "binding"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Host {
    /// What ssh is given, and the node's name in the verdict.
    pub(crate) name: Text,
    pub(crate) user: Option<Text>,
    pub(crate) port: Option<u16>,
    /// Summed over a hostfile's lines, of which one that gives no number counts as 1.
    pub(crate) slots: u32,
}

impl Host {
    /// `[USER@]NAME`. ssh hands both to a shell in a ProxyCommand, so they hold nothing special.
    fn new(word: &str) -> Result<Self> {
        let (user, name) = word.rsplit_once('@').map_or((None, word), |(a, b)| (Some(a), b));
        let is_ipv6 =
            name.split('%').next().is_some_and(|ip| ip.parse::<std::net::Ipv6Addr>().is_ok());
        ensure!(
            is_ipv6 || !name.contains(':'),
            "{word:?} is not a host's name; a port goes in ~/.ssh/config or --ssh-command"
        );
        ensure!(is_plain(name, ":%+"), "{word:?} is not a host's name");
        let user = user.map(user_name).transpose()?;
        Ok(Self { name: name.into(), user, port: None, slots: 1 })
    }
}

fn is_plain(word: &str, also: &str) -> bool {
    let is_allowed = |c: char| c.is_alphanumeric() || "._-".contains(c) || also.contains(c);
    !word.is_empty() && !word.starts_with('-') && word.chars().all(is_allowed)
}

fn user_name(word: &str) -> Result<Text> {
    ensure!(is_plain(word, "@"), "{word:?} is not a user's name");
    Ok(word.into())
}

/// Such as `n1,ubuntu@gpu[01-04]`.
pub(crate) fn parse_list(list: &str) -> Result<Vec<Host>> {
    let hosts = expand(list)?;
    let mut names = HashSet::new();
    match hosts.iter().find(|host| !names.insert(&host.name)) {
        Some(host) => bail!("names {} twice", host.name),
        None => Ok(hosts),
    }
}

fn expand(list: &str) -> Result<Vec<Host>> {
    let words = hostlist::expand(list)?;
    ensure!(words.len() <= MOST_HOSTS, "names more than the limit of {MOST_HOSTS} hosts");
    words.iter().map(|word| Host::new(word)).collect()
}

/// Each host once, in the order of its first line. One with no slots is left out.
pub(crate) fn parse_hostfile(text: &str) -> Result<Vec<Host>> {
    let (mut hosts, mut places) = (Vec::<Host>::new(), HashMap::new());
    for (number, line) in (1..).zip(text.replace("\r\n", "\n").split(['\n', '\r'])) {
        for host in parse_line(line).with_context(|| format!("line {number}"))? {
            match places.entry(host.name.clone()) {
                Entry::Vacant(place) => {
                    place.insert(hosts.len());
                    hosts.push(host);
                }
                Entry::Occupied(place) => {
                    let first = &mut hosts[*place.get()];
                    ensure!(
                        (&first.user, first.port) == (&host.user, host.port),
                        "line {number}: names {} again, with another user or port",
                        host.name
                    );
                    first.slots = first.slots.saturating_add(host.slots);
                }
            }
        }
        ensure!(hosts.len() <= MOST_HOSTS, "names more than the limit of {MOST_HOSTS} hosts");
    }
    hosts.retain(|host| host.slots > 0);
    ensure!(!hosts.is_empty(), "names no host");
    Ok(hosts)
}

/// `NAME[:SLOTS] [KEY=VALUE]...`
fn parse_line(line: &str) -> Result<Vec<Host>> {
    let line = line.split('#').next().unwrap_or_default().replace('\u{feff}', "");
    let line = line.split('=').map(str::trim).collect::<Vec<_>>().join("=");
    let mut words = line.split_whitespace();
    let Some(first) = words.next() else { return Ok(Vec::new()) };
    let (names, slots) = match first.split_once(':') {
        Some((names, slots)) if !slots.contains(':') => (names, number("slots", slots)?),
        _ => (first, 1),
    };
    let mut hosts = expand(names)?;
    hosts.iter_mut().for_each(|host| host.slots = slots);
    for word in words {
        let stray = || format!("{word:?} is not KEY=VALUE; write one host a line, as: n1 slots=8");
        let (key, value) = word.split_once('=').with_context(stray)?;
        let key = key.to_lowercase().replace('-', "_");
        for host in &mut hosts {
            match key.as_str() {
                "slots" | "count" | "cpu" => host.slots = number(&key, value)?,
                "port" => host.port = Some(number(&key, value)?),
                "user" | "username" | "user_name" => host.user = Some(user_name(value)?),
                key => ensure!(IGNORED_KEYS.contains(&key), "{key:?} is not a key of a hostfile"),
            }
        }
    }
    Ok(hosts)
}

fn number<T: std::str::FromStr>(key: &str, value: &str) -> Result<T> {
    value.parse().ok().with_context(|| format!("{key} is {value:?}: expected a whole number"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(hostfile: &str) -> String {
        let describe = |Host { name, user, port, slots }: &Host| {
            let user = user.as_ref().map(|user| format!("{user}@")).unwrap_or_default();
            let port = port.map(|port| format!(" port {port}")).unwrap_or_default();
            format!("{user}{name}{port} x{slots}")
        };
        match parse_hostfile(hostfile) {
            Ok(hosts) => hosts.iter().map(describe).collect::<Vec<_>>().join(", "),
            Err(error) => format!("{error:#}"),
        }
    }

    #[test]
    fn every_launchers_hostfile_reads_alike() {
        for hostfile in [
            "b slots=2\na slots=2",
            "b:2\na:2\n",
            "b\na\nb\na\n",
            "\u{feff}# ours\r\n\r\n  b\tslots = 2 max-slots=8 # first\r\nc slots=0\r\na SLOTS=2\r\n",
            "b:2 ifhn=b-ib\ra count=2\r",
        ] {
            assert_eq!(read(hostfile), "b x2, a x2", "{hostfile:?}");
        }
    }

    #[test]
    fn a_hostfile_may_say_how_a_host_is_reached() {
        assert_eq!(
            read("ann@n[1-2]:4\nn3 user=bo port=2222\nfd00::4 slots=8"),
            "ann@n1 x4, ann@n2 x4, bo@n3 port 2222 x1, fd00::4 x8"
        );
    }

    #[test]
    fn a_fault_in_a_hostfile_is_named_with_its_line() {
        for (hostfile, fault) in [
            ("# none\n", "names no host"),
            ("n1\r\nn2 8", "line 2: \"8\" is not KEY=VALUE"),
            ("n1 slots=many", "line 1: slots is \"many\""),
            ("n1 slot=8", "line 1: \"slot\" is not a key"),
            ("ann@n1\nbo@n1", "line 2: names n1 again"),
            ("n[1-1000]\nm[1-25]", "names more than the limit of 1024"),
        ] {
            assert!(read(hostfile).starts_with(fault), "{}", read(hostfile));
        }
    }

    #[test]
    fn a_list_holds_nothing_that_ssh_or_a_shell_would_act_on() {
        for list in ["-V", "a@-V", "-l@a", "a;b", "$(a)", "a'b@c", "@a", "a@", "a:22", "a,me@a"] {
            assert!(parse_list(list).is_err(), "{list}");
        }
        let host = parse_list("ann@lab.example@gpu-1").unwrap().remove(0);
        assert_eq!((host.user.unwrap().as_str(), host.name.as_str()), ("ann@lab.example", "gpu-1"));
    }
}

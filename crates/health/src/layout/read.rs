//! A layout file, as people edit it.

use std::{cmp::Reverse, str::FromStr};

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;
use railcheck_model::{Link, Rate, Text, hostlist, limits};
use toml::{Table, Value};
use wildmatch::WildMatch;

use super::{Declared, Layout, Section};

const MOST_PATTERNS: usize = 1024;
const QUOTES: &str = r#"a name with a dot, a bracket or a * needs quotes, as in ["gpu[01-04]"]"#;

impl FromStr for Layout {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let top: Table = text.parse().map_err(|error| malformed(text, &error))?;
        ensure!(
            !top.is_empty(),
            "declares nothing; `railcheck health --save FILE` writes a layout"
        );
        let (mut layout, mut patterns) = (Self::default(), Vec::new());
        for (place, (hosts, value)) in top.iter().enumerate() {
            let in_section = || format!("[{hosts:?}]");
            let Value::Table(table) = value else {
                bail!(r#"{hosts}: must come under a section's heading, such as ["gpu*"]"#);
            };
            layout.sections.push(section(hosts, table).with_context(in_section)?);
            for name in hostlist::expand(&hosts.to_lowercase()).with_context(in_section)? {
                if name.contains(['*', '?']) {
                    patterns.push((name.clone(), place));
                }
                if let Some(other) = layout.named.insert(name.clone(), place) {
                    let other = &layout.sections[other].hosts;
                    bail!("{name} is in two sections, [{other:?}] and {}", in_section());
                }
            }
            ensure!(layout.named.len() <= limits::NODES, "names over {} nodes", limits::NODES);
            ensure!(patterns.len() <= MOST_PATTERNS, "has over {MOST_PATTERNS} names with a *");
        }
        patterns.sort_by_key(|(pattern, _)| Reverse(pattern.len()));
        let compiled = patterns.iter().map(|(pattern, place)| (WildMatch::new(pattern), *place));
        Ok(Self { patterns: compiled.collect(), ..layout })
    }
}

fn malformed(text: &str, error: &toml::de::Error) -> anyhow::Error {
    let rest = error.span().and_then(|span| text.get(span.start..));
    let is_at_a_name = rest.is_some_and(|rest| rest.starts_with(['[', '*', ',']));
    anyhow!("{}", format!("{error}{}", if is_at_a_name { QUOTES } else { "" }).trim_end())
}

/// Takes `Peer_Memory` for `peer-memory`.
fn entries(table: &Table) -> Result<Vec<(String, &Value)>> {
    let spelt = table.iter().map(|(key, value)| (key.to_lowercase().replace('_', "-"), value));
    let spelt = spelt.collect_vec();
    if let Some(key) = spelt.iter().map(|(key, _)| key).duplicates().next() {
        bail!("{key}: is given in two spellings");
    }
    Ok(spelt)
}

fn section(hosts: &str, table: &Table) -> Result<Section> {
    let mut section = Section { hosts: hosts.into(), ..Section::default() };
    for (key, value) in entries(table)? {
        let read = match key.as_str() {
            "ports" => links(value, true).map(|ports| section.ports = ports),
            "interfaces" => links(value, false).map(|interfaces| section.interfaces = interfaces),
            "peer-memory" => switch(value).map(|is_on| section.needs_peer_memory = is_on),
            _ => Err(anyhow!("is not one of ports, interfaces, peer-memory; {QUOTES}")),
        };
        read.context(key)?;
    }
    Ok(section)
}

fn links(value: &Value, is_port: bool) -> Result<Vec<(Text, Declared)>> {
    let form = "write a line for each, such as interfaces.eth0 = { mtu = 1500 }";
    let most = if is_port { limits::RDMA_PORTS } else { limits::INTERFACES };
    let mut all = Vec::new();
    for (names, value) in value.as_table().context(form)? {
        let table = value.as_table().context(form);
        let declared = table.and_then(|table| declared(table, is_port)).context(names.clone())?;
        ensure!(!names.contains(['*', '?']), "{names}: list them, as in \"mlx5_[0-7]\"");
        let names = hostlist::expand(names).context(names.clone())?;
        ensure!(all.len() + names.len() <= most, "has over {most} entries");
        all.extend(names.into_iter().map(|name| (name, declared.clone())));
    }
    if let Some(name) = all.iter().map(|(name, _)| name).duplicates().next() {
        bail!("{name}: is listed twice");
    }
    all.sort_by(|a, b| hostlist::compare(&a.0, &b.0));
    Ok(all)
}

fn declared(table: &Table, is_port: bool) -> Result<Declared> {
    let mut declared = Declared::default();
    for (key, value) in entries(table)? {
        let mut read = || {
            match key.as_str() {
                "gbps" => declared.rate = Some(rate(value)?),
                "mtu" => declared.mtu = Some(mtu(value, is_port)?),
                "pcie" => declared.pcie = Some(word(value)?.parse()?),
                "address" => declared.is_addressed = switch(value)?,
                "link" if is_port => declared.link = Some(link(value)?),
                "firmware" if is_port => {
                    let version = value.as_str().context("write the version in quotes")?;
                    declared.firmware = Some(version.trim().into());
                }
                "opens" if is_port => declared.opens = switch(value)?,
                _ if value.is_table() => bail!(QUOTES),
                _ if is_port => {
                    bail!("is not one of link, gbps, mtu, pcie, firmware, address, opens")
                }
                _ => bail!("is not one of gbps, mtu, pcie, address"),
            }
            Ok(())
        };
        read().with_context(|| key.clone())?;
    }
    Ok(declared)
}

/// A value in lower case, whether or not it was put in quotes.
fn word(value: &Value) -> Result<String> {
    Ok(match value {
        Value::String(text) => text.trim().to_lowercase(),
        Value::Integer(number) => number.to_string(),
        Value::Float(number) => number.to_string(),
        Value::Boolean(is_on) => is_on.to_string(),
        other => bail!("takes one value, not this {}", other.type_str()),
    })
}

fn switch(value: &Value) -> Result<bool> {
    match word(value)?.as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        other => bail!("{other:?} is not true or false"),
    }
}

fn rate(value: &Value) -> Result<Rate> {
    /// Above this it was meant in Mb/s, as ethtool gives it, and every node would be slow.
    const MOST_GBPS: f64 = 6400.0;
    ensure!(!value.as_str().is_some_and(|text| text.contains("GB")), "GB is bytes: write Gb/s");
    let text = word(value)?;
    let units = ["gb/sec", "gb/s", "gbit/s", "gbps", "gb", "g"];
    let number = units.iter().find_map(|unit| text.strip_suffix(unit)).unwrap_or(&text);
    let gbps = number.trim().parse().ok().filter(|gbps| *gbps <= MOST_GBPS);
    gbps.and_then(Rate::from_gbps).with_context(|| format!("{text:?} is not a rate in Gb/s"))
}

fn mtu(value: &Value, is_port: bool) -> Result<u32> {
    let text = word(value)?;
    let mtu = text.parse().ok().with_context(|| format!("{text:?} is not a number of bytes"))?;
    ensure!(
        !is_port || [256, 512, 1024, 2048, 4096].contains(&mtu),
        "an RDMA port's is 256, 512, 1024, 2048 or 4096, and {mtu} can only be an interface's"
    );
    Ok(mtu)
}

fn link(value: &Value) -> Result<Link> {
    let text = word(value)?.replace('-', "");
    let name = match text.as_str() {
        "ib" => "infiniband",
        "rocev2" | "ethernet" => "roce",
        other => other,
    };
    let link = Link::ALL.iter().copied().find(|link| link.as_str() == name);
    link.with_context(|| format!("{text:?} is not one of {}", Link::ALL.iter().join(", ")))
}

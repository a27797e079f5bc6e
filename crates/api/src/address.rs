//! Where a coordinator listens.

use std::{fmt, net::IpAddr, ops::Range, str::FromStr};

use railcheck_model::Text;
use serde::{Deserialize, Serialize};

pub const DEFAULT_PORT: u16 = 29617;

/// `HOST`, `HOST:PORT`, `[IPV6]:PORT` or a bare IPv6 address.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    pub host: Text,
    pub port: Option<u16>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum BadAddress {
    #[error("the host is not a name or an IP address; write HOST or HOST:PORT")]
    Host,
    #[error("the port is not a number from 0 to 65535")]
    Port,
}

impl Address {
    pub fn port(&self) -> u16 {
        self.port.unwrap_or(DEFAULT_PORT)
    }

    /// Judged by the text alone, since a host's own name often resolves to loopback.
    pub fn is_loopback(&self) -> bool {
        self.host.eq_ignore_ascii_case("localhost")
            || self.host.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback())
    }
}

impl FromStr for Address {
    type Err = BadAddress;

    fn from_str(text: &str) -> Result<Self, BadAddress> {
        let text = text.trim();
        let (host, port) = match text.rsplit_once(':') {
            _ if text.contains("://") => return Err(BadAddress::Host),
            Some((host, port)) if !host.contains(':') || host.ends_with(']') => {
                (host, Some(port.parse().map_err(|_| BadAddress::Port)?))
            }
            _ => (text, None),
        };
        let host = host.strip_prefix('[').and_then(|inner| inner.strip_suffix(']')).unwrap_or(host);
        let is_name = (1..=253).contains(&host.len())
            && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
        if !is_name && host.parse::<IpAddr>().is_err() {
            return Err(BadAddress::Host);
        }
        Ok(Self { host: host.into(), port })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port()),
            false => write!(f, "{}:{}", self.host, self.port()),
        }
    }
}

/// Above the default port, and below Kubernetes' node ports and Linux's ephemeral range.
pub const RENDEZVOUS_PORTS: Range<u16> = DEFAULT_PORT + 1..29_998;

/// The ports that a job's embedded coordinator tries, in order.
pub fn rendezvous_ports(job: &str) -> [u16; 4] {
    const SPAN: u16 = RENDEZVOUS_PORTS.end - RENDEZVOUS_PORTS.start;
    let [low, high, ..] = *blake3::hash(job.as_bytes()).as_bytes();
    let first = u16::from_le_bytes([low, high]) % SPAN;
    [0, 1, 2, 3].map(|step| RENDEZVOUS_PORTS.start + (first + step * 97) % SPAN)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_read_as_people_write_them() {
        for (text, shown) in [
            ("head", "head:29617"),
            (" head.example:1 ", "head.example:1"),
            ("10.0.0.1:80", "10.0.0.1:80"),
            ("fd00::1", "[fd00::1]:29617"),
            ("[fd00::1]", "[fd00::1]:29617"),
            ("[::]:5", "[::]:5"),
        ] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), shown);
        }
        for text in ["", ":80", "head:", "head:65536", "http://head", "a b", "a:b:c", "[x"] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }

    #[test]
    fn nodes_of_different_releases_derive_the_same_ports() {
        assert_eq!(rendezvous_ports("1234.0"), [29642, 29739, 29836, 29933]);
    }
}

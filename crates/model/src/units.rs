//! Small values with a notation of their own.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use crate::{Misspelt, spelling::serde_as_text};

/// A library's release: major, minor, patch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version(pub u32, pub u32, pub u32);

impl FromStr for Version {
    type Err = Misspelt;

    /// Ignores what follows the numbers, as in `2.27.7+cuda12.9` or `5.0.0rc1`.
    fn from_str(text: &str) -> Result<Self, Misspelt> {
        let bare = text.trim().trim_start_matches(['v', 'V']);
        let numbers = bare.split(|c: char| !c.is_ascii_digit() && c != '.').next().unwrap_or("");
        let mut parts = numbers.trim_end_matches('.').split('.').map(str::parse);
        let mut next = || {
            let part = parts.next().unwrap_or(Ok(0));
            part.map_err(|_| Misspelt::new(text, "a version such as 2.27.7"))
        };
        Ok(Self(next()?, next()?, next()?))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}

serde_as_text!(Version);

/// A link's speed. JSON holds it in Gb/s.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rate {
    pub mbps: u32,
}

impl Rate {
    /// `None` for a negative or absurd rate.
    pub fn from_gbps(gbps: f64) -> Option<Self> {
        (0.0..=1e6).contains(&gbps).then(|| Self { mbps: (gbps * 1000.0).round() as u32 })
    }

    pub fn gbps(self) -> f64 {
        f64::from(self.mbps) / 1000.0
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} Gb/s", self.gbps())
    }
}

impl Serialize for Rate {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.mbps % 1000 {
            0 => serializer.serialize_u32(self.mbps / 1000),
            _ => serializer.serialize_f64(self.gbps()),
        }
    }
}

impl<'de> Deserialize<'de> for Rate {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let gbps = f64::deserialize(input)?;
        Self::from_gbps(gbps)
            .ok_or_else(|| D::Error::custom(format!("{gbps} is not a rate in Gb/s")))
    }
}

/// An InfiniBand P_Key: a partition in the low 15 bits, and full membership in the top one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PartitionKey(pub u16);

impl PartitionKey {
    pub fn partition(self) -> u16 {
        self.0 & 0x7fff
    }

    pub fn is_full_member(self) -> bool {
        self.0 & 0x8000 != 0
    }
}

impl FromStr for PartitionKey {
    type Err = Misspelt;

    fn from_str(text: &str) -> Result<Self, Misspelt> {
        let digits = text.trim().trim_start_matches("0x").trim_start_matches("0X");
        let key = u16::from_str_radix(digits, 16);
        key.map(Self).map_err(|_| Misspelt::new(text, "a P_Key such as 0xffff"))
    }
}

impl fmt::Display for PartitionKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#06x}", self.0)
    }
}

serde_as_text!(PartitionKey);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_read_as_libraries_write_them() {
        for (text, version) in [
            ("2.27.7+cuda12.9", Version(2, 27, 7)),
            ("5.0.0rc1", Version(5, 0, 0)),
            ("2021.14", Version(2021, 14, 0)),
            ("v0.2.5.post15", Version(0, 2, 5)),
        ] {
            assert_eq!(text.parse(), Ok(version));
        }
        for text in ["", "latest", "2..1", "99999999999"] {
            assert!(text.parse::<Version>().is_err(), "{text}");
        }
    }

    #[test]
    fn rates_keep_their_fraction() {
        for text in ["2.5", "400"] {
            let rate: Rate = serde_json::from_str(text).unwrap();
            assert_eq!(serde_json::to_string(&rate).unwrap(), text);
        }
        assert!(serde_json::from_str::<Rate>("-1").is_err());
    }
}

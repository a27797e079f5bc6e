//! Numbers, text and collections.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Write,
    net::{IpAddr, Ipv6Addr},
    sync::Arc,
    time::Duration,
};

use ipnet::IpNet;
use railcheck_model::{
    Basis, Code, Coverage, CpuKind, Deny, Flaw, GpuPath, Invalid, Inventory, Library, PartitionKey,
    Purpose, Rate, Selector, Text, Transport, Unused, Version,
};

use super::{Wire, invalid, within};
use crate::pb;

macro_rules! as_number {
    ($($ours:ty as $theirs:ty),+) => {$(
        impl Wire<$theirs> for $ours {
            fn write(&self) -> $theirs {
                (*self).try_into().unwrap_or(<$theirs>::MAX)
            }

            fn read(wire: $theirs) -> Result<Self, Invalid> {
                wire.try_into().map_err(|_| invalid(format!("{wire} is over {}", Self::MAX)))
            }
        }
    )+};
}

as_number!(u8 as u32, u16 as u32, u32 as u32, usize as u32, u64 as u64);

macro_rules! as_text {
    ($($ours:ty),+) => {$(
        impl Wire<String> for $ours {
            fn write(&self) -> String {
                // Room for most addresses, which are written a few bytes at a time.
                let mut text = String::with_capacity(32);
                let _ = write!(text, "{self}");
                text
            }

            fn read(wire: String) -> Result<Self, Invalid> {
                wire.parse().map_err(invalid)
            }
        }
    )+};
}

as_text!(IpAddr, Ipv6Addr, IpNet, Version, Library, Code, Deny, Selector);
as_text!(Basis, CpuKind, Flaw, Purpose, Unused, railcheck_model::PcieLink);

impl Wire<String> for Text {
    fn write(&self) -> String {
        self.as_str().into()
    }

    fn read(wire: String) -> Result<Self, Invalid> {
        Ok(wire.as_str().into())
    }
}

impl Wire<String> for String {
    fn write(&self) -> String {
        self.clone()
    }

    fn read(wire: String) -> Result<Self, Invalid> {
        Ok(wire)
    }
}

/// Proto3 writes an absent scalar as its default.
macro_rules! none_if_default {
    ($($ours:ty as $theirs:ty),+) => {$(
        impl Wire<$theirs> for Option<$ours> {
            fn write(&self) -> $theirs {
                self.as_ref().map(Wire::write).unwrap_or_default()
            }

            fn read(wire: $theirs) -> Result<Self, Invalid> {
                (wire != <$theirs>::default()).then(|| Wire::read(wire)).transpose()
            }
        }
    )+};
}

none_if_default!(Text as String, u32 as u32, u64 as u64, u128 as Vec<u8>);
none_if_default!(Coverage as i32, GpuPath as i32, Transport as i32);

impl Wire<bool> for bool {
    fn write(&self) -> bool {
        *self
    }

    fn read(wire: bool) -> Result<Self, Invalid> {
        Ok(wire)
    }
}

impl Wire<Vec<u8>> for u128 {
    fn write(&self) -> Vec<u8> {
        self.to_be_bytes().into()
    }

    fn read(wire: Vec<u8>) -> Result<Self, Invalid> {
        let bytes = wire.as_slice().try_into();
        let bytes = bytes.map_err(|_| invalid(format!("has {} bytes, not 16", wire.len())))?;
        Ok(Self::from_be_bytes(bytes))
    }
}

/// Milliseconds, rounded up so that a short time never reads as "use the default".
impl Wire<u32> for Duration {
    fn write(&self) -> u32 {
        self.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u32::MAX)
    }

    fn read(wire: u32) -> Result<Self, Invalid> {
        Ok(Self::from_millis(wire.into()))
    }
}

impl Wire<u64> for Duration {
    fn write(&self) -> u64 {
        self.as_millis().try_into().unwrap_or(u64::MAX)
    }

    fn read(wire: u64) -> Result<Self, Invalid> {
        Ok(Self::from_millis(wire))
    }
}

impl Wire<u32> for Rate {
    fn write(&self) -> u32 {
        self.mbps
    }

    fn read(mbps: u32) -> Result<Self, Invalid> {
        Self::from_gbps(Self { mbps }.gbps()).ok_or_else(|| invalid("is not a link's rate"))
    }
}

impl Wire<u32> for PartitionKey {
    fn write(&self) -> u32 {
        self.0.into()
    }

    fn read(wire: u32) -> Result<Self, Invalid> {
        u16::read(wire).map(Self)
    }
}

impl Wire<pb::Inventory> for Arc<Inventory> {
    fn write(&self) -> pb::Inventory {
        Inventory::write(self)
    }

    fn read(wire: pb::Inventory) -> Result<Self, Invalid> {
        Inventory::read(wire).map(Self::new)
    }
}

impl<T: Wire<W>, W> Wire<Option<W>> for Option<T> {
    fn write(&self) -> Option<W> {
        self.as_ref().map(T::write)
    }

    fn read(wire: Option<W>) -> Result<Self, Invalid> {
        wire.map(T::read).transpose()
    }
}

impl<T: Wire<W>, W> Wire<Vec<W>> for Vec<T> {
    fn write(&self) -> Vec<W> {
        self.iter().map(T::write).collect()
    }

    fn read(wire: Vec<W>) -> Result<Self, Invalid> {
        // Of the exact size, since a registry holds these for as long as it runs.
        let mut items = Self::with_capacity(wire.len());
        for (at, item) in wire.into_iter().enumerate() {
            items.push(T::read(item).map_err(|inner| within(&format!("[{at}]"), inner))?);
        }
        Ok(items)
    }
}

impl<T: Wire<W> + Ord, W> Wire<Vec<W>> for BTreeSet<T> {
    fn write(&self) -> Vec<W> {
        self.iter().map(T::write).collect()
    }

    fn read(wire: Vec<W>) -> Result<Self, Invalid> {
        Vec::read(wire).map(Self::from_iter)
    }
}

impl<K: Wire<String> + Ord, T: Wire<W>, W> Wire<BTreeMap<String, W>> for BTreeMap<K, T> {
    fn write(&self) -> BTreeMap<String, W> {
        self.iter().map(|(key, value)| (key.write(), value.write())).collect()
    }

    fn read(wire: BTreeMap<String, W>) -> Result<Self, Invalid> {
        wire.into_iter().map(|(key, value)| Ok((K::read(key)?, T::read(value)?))).collect()
    }
}

//! Between wire types and domain types. Reading validates, and names the field at fault.

mod fleet;
mod health;
mod history;
mod inventory;
mod node_plans;
mod outcome;
mod probe;
mod protobuf;
mod protocol;
mod speed;
mod values;

#[cfg(test)]
mod tests;

use railcheck_model::Invalid;

pub use self::{protobuf::Protobuf, protocol::validate_job};

/// A domain type that travels as `W`.
pub(crate) trait Wire<W>: Sized {
    fn write(&self) -> W;
    fn read(wire: W) -> Result<Self, Invalid>;
}

fn invalid(cause: impl ToString) -> Invalid {
    Invalid { field: String::new(), cause: cause.to_string() }
}

/// Puts `outer` in front of the field's path.
fn within(outer: &str, inner: Invalid) -> Invalid {
    let dot = if inner.field.is_empty() || inner.field.starts_with('[') { "" } else { "." };
    Invalid { field: format!("{outer}{dot}{}", inner.field), cause: inner.cause }
}

pub(crate) fn field<T: Wire<W>, W>(name: &str, wire: W) -> Result<T, Invalid> {
    T::read(wire).map_err(|inner| within(name, inner))
}

fn required<W>(name: &str, wire: Option<W>) -> Result<W, Invalid> {
    wire.ok_or_else(|| within(name, invalid("is missing")))
}

/// A struct and a message with the same fields. `ours = theirs` pairs two names. `and` gives the
/// fields that do not travel, and `then` a function that finishes what was read.
macro_rules! same_fields {
    (
        $ours:ident as $theirs:ty { $($name:ident $(= $wire:ident)?),* $(,)? }
        $(and { $($extra:ident: $value:expr),* })? $(then $finish:expr)?
    ) => {
        impl Wire<$theirs> for $ours {
            #[allow(clippy::field_reassign_with_default)]
            fn write(&self) -> $theirs {
                let mut wire = <$theirs>::default();
                $(same_fields!(@of wire, $name $($wire)?) = Wire::write(&self.$name);)*
                wire
            }

            fn read(wire: $theirs) -> Result<Self, Invalid> {
                let read = Ok(Self {
                    $($name: super::field(
                        same_fields!(@name $name $($wire)?),
                        same_fields!(@of wire, $name $($wire)?),
                    )?,)*
                    $($($extra: $value,)*)?
                });
                read$(.and_then($finish))?
            }
        }
    };
    (@of $wire:ident, $name:ident) => { $wire.$name };
    (@of $wire:ident, $name:ident $other:ident) => { $wire.$other };
    (@name $name:ident) => { stringify!($name) };
    (@name $name:ident $other:ident) => { stringify!($other).trim_start_matches("r#") };
}

/// An enum and a wire enum of the same name and variants. What is unspecified or unknown is an
/// error, unless a pattern for its number gives it a meaning.
macro_rules! same_words {
    ($name:ident { $($variant:ident),+ } $(, $number:pat => $fallback:ident)?) => {
        impl Wire<i32> for $name {
            fn write(&self) -> i32 {
                match self { $(Self::$variant => pb::$name::$variant as i32,)+ }
            }

            #[allow(unreachable_patterns)]
            fn read(wire: i32) -> Result<Self, Invalid> {
                match (pb::$name::try_from(wire), wire) {
                    $((Ok(pb::$name::$variant), _) => Ok(Self::$variant),)+
                    $((_, $number) => Ok(Self::$fallback),)?
                    _ => Err(super::invalid(format!("{wire} is not a {}", stringify!($name)))),
                }
            }
        }
    };
}

/// A message field that reads as empty where it is absent.
macro_rules! empty_if_absent {
    ($($name:ident),+) => {$(
        impl Wire<Option<pb::$name>> for $name {
            fn write(&self) -> Option<pb::$name> {
                Some(Wire::write(self))
            }

            fn read(wire: Option<pb::$name>) -> Result<Self, Invalid> {
                Wire::read(wire.unwrap_or_default())
            }
        }
    )+};
}

/// A message field that must be present.
macro_rules! present {
    ($($ours:ty as $theirs:ty),+) => {$(
        impl Wire<Option<$theirs>> for $ours {
            fn write(&self) -> Option<$theirs> {
                Some(Wire::write(self))
            }

            fn read(wire: Option<$theirs>) -> Result<Self, Invalid> {
                Wire::read(wire.ok_or_else(|| super::invalid("is missing"))?)
            }
        }
    )+};
}

use {empty_if_absent, present, same_fields, same_words};

/// Whatever is accepted from the wire is written in a form that reads the same.
#[cfg(feature = "fuzz")]
pub fn fuzz(bytes: &[u8]) {
    use crate::{history, pb, protocol};
    fn reads_back<T: Wire<W> + PartialEq, W: prost::Message + Default>(bytes: &[u8]) {
        if let Ok(Ok(value)) = W::decode(bytes).map(T::read) {
            assert!(T::read(value.write()).is_ok_and(|again| again == value));
        }
    }
    reads_back::<protocol::Check, pb::CheckRequest>(bytes);
    reads_back::<protocol::FromMember, pb::JoinRequest>(bytes);
    reads_back::<protocol::FromAgent, pb::AttendRequest>(bytes);
    reads_back::<Option<protocol::ToMember>, pb::JoinResponse>(bytes);
    reads_back::<Option<protocol::ToAgent>, pb::AttendResponse>(bytes);
    reads_back::<history::RoundQuery, pb::GetRoundRequest>(bytes);
}

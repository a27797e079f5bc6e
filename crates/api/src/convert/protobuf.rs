//! Domain types as the bytes of their messages.

use prost::Message;
use railcheck_model::{Invalid, Inventory, NodeChange, Outcome};

use super::{Wire, invalid};
use crate::{
    history::{ProbeLog, RoundSummary},
    pb,
    protocol::FromMember,
};

/// The API's messages never change incompatibly, so these bytes are fit to keep.
pub trait Protobuf: Sized {
    fn to_protobuf(&self) -> Vec<u8>;
    fn from_protobuf(bytes: &[u8]) -> Result<Self, Invalid>;
}

/// `through` is the wire type whose conversion is wanted.
macro_rules! protobuf {
    ($ours:ty as $message:ty, through $wire:ty) => {
        impl Protobuf for $ours {
            fn to_protobuf(&self) -> Vec<u8> {
                Wire::<$message>::write(self).encode_to_vec()
            }

            fn from_protobuf(bytes: &[u8]) -> Result<Self, Invalid> {
                Wire::<$wire>::read(<$message>::decode(bytes).map_err(invalid)?.into())
            }
        }
    };
}

protobuf!(Inventory as pb::Inventory, through pb::Inventory);
protobuf!(Outcome as pb::Outcome, through Option<pb::Outcome>);
protobuf!(RoundSummary as pb::RoundSummary, through pb::RoundSummary);
protobuf!(ProbeLog as pb::ProbeLog, through pb::ProbeLog);
protobuf!(NodeChange as pb::NodeChange, through pb::NodeChange);
protobuf!(FromMember as pb::JoinRequest, through pb::JoinRequest);
